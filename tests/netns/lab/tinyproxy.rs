//! Debian's tinyproxy. A test that starts it needs `tinyproxy` and `ss`.

use super::{Host, Process, eventually};

/// An HTTP proxy on port 8888 that wants a password, and allows CONNECT to ports 80 and 443.
pub struct Tinyproxy<'a> {
    host: &'a Host,
    _process: Process,
}

impl<'a> Tinyproxy<'a> {
    pub const PASSWORD: &'static str = "open-sesame";

    pub fn start(host: &'a Host) -> Self {
        let login = format!("BasicAuth alice {}", Self::PASSWORD);
        let config = format!("Port 8888\nConnectPort 80\nConnectPort 443\n{login}\n");
        host.write("/run/tinyproxy.conf", config);
        let _process = host.spawn("exec tinyproxy -d -c /run/tinyproxy.conf >/run/tinyproxy.log");
        eventually("tinyproxy listens", || !host.sh("ss -Hlnt sport 8888").is_empty());
        Self { host, _process }
    }

    /// For `HttpProxy` or `HTTPS_PROXY`, with the password percent-encoded.
    pub fn url(host: &str) -> String {
        format!("http://alice:open%2Dsesame@{host}:8888")
    }

    pub fn log(&self) -> String {
        self.host.read("/run/tinyproxy.log")
    }
}
