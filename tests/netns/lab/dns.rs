//! A stand-in for resolvconf, without which earlier releases refuse `DNS`.

use super::Host;

const RESOLVCONF: &str = "#!/bin/sh
case $1 in
-a) cat > /run/resolvconf.$2 && cp /run/resolvconf.$2 /etc/resolv.conf ;;
-d) rm -f /run/resolvconf.$2 && echo nameserver 127.0.0.1 > /etc/resolv.conf ;;
*) exit 2 ;;
esac
";

impl Host {
    /// Installs a resolvconf that knows one record at a time.
    pub fn install_resolvconf(&self) {
        self.write("/run/bin/resolvconf", RESOLVCONF);
    }
}
