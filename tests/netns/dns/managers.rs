//! Debian's packages of the programs that manage lookups, set up on one host of the lab.

use std::io::{self, Write};
use std::process::Command;
use std::sync::Mutex;

use crate::lab::{Host, Process, eventually};

/// What a DHCP client has learnt.
const LEASE: &str = "printf 'search lan\\nnameserver 192.0.2.1\\n'";

/// One test fills the cache, and the others find it full.
static FETCHING: Mutex<()> = Mutex::new(());

const BUS: &str = r#"<busconfig>
  <listen>unix:path=/run/dbus/system_bus_socket</listen>
  <policy context="default">
    <allow user="*"/> <allow own="*"/> <allow send_destination="*"/> <allow receive_sender="*"/>
  </policy>
</busconfig>"#;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manager {
    None,
    Openresolv,
    Debian,
    Resolved,
}

impl Manager {
    pub fn needs(self) -> &'static [&'static str] {
        if self == Self::Resolved { &["getent", "root", "dbus-daemon"] } else { &["getent"] }
    }

    /// The folder with its files. Where they cannot be had the test is skipped, unless CI=true.
    pub fn fetch(self) -> Option<String> {
        let packages = match self {
            Self::None => return Some(String::new()),
            Self::Openresolv => "openresolv",
            Self::Debian => "resolvconf",
            Self::Resolved => "systemd systemd-resolved libsystemd-shared",
        };
        let fetcher = concat!(env!("CARGO_MANIFEST_DIR"), "/../../.ci/fetch-debs");
        let script = format!(r#""$0" "$(dpkg --print-architecture)" {packages}"#);
        let _turn = FETCHING.lock();
        let output = Command::new("sh").args(["-c", &script, fetcher]).output().unwrap();
        if !output.status.success() {
            let cause = String::from_utf8_lossy(&output.stderr);
            assert!(std::env::var("CI").as_deref() != Ok("true"), "{cause}");
            let name = std::thread::current().name().unwrap().to_owned();
            let notice = format!("SKIPPED {name}: it needs Debian's {packages}\n");
            io::stderr().write_all(notice.as_bytes()).unwrap();
            return None;
        }
        Some(String::from_utf8(output.stdout).unwrap().trim().to_owned())
    }

    /// Sets it up with the local network's server, and returns what must keep running.
    pub fn install(self, host: &Host, package: &str) -> Vec<Process> {
        // The scripts name their own places, which on this host are under /run.
        let unpack = format!(
            "rm -f /etc/resolvconf* /etc/resolv.conf; cd '{package}'; cp -r etc/resolvconf* /etc
             test -d sbin || cd usr; cp sbin/resolvconf /run/bin; cp -r lib*/resolvconf /run/scripts
             find /run/bin/resolvconf /run/scripts /etc/resolvconf* -type f -exec sed -i -E \
               's,(/usr)?/sbin/resolvconf,/run/bin/resolvconf,g; s,(/usr)?/lib(exec)?/resolvconf,/run/scripts,g' {{}} +"
        );
        match self {
            Self::None => host.sh(format!("{LEASE} > /etc/resolv.conf")),
            Self::Openresolv => host.sh(format!("{unpack}\n{LEASE} | resolvconf -a server.dhcp")),
            Self::Debian => host.sh(format!(
                "{unpack}\nln -s ../run/resolvconf/resolv.conf /etc/resolv.conf
                 resolvconf --enable-updates; {LEASE} | resolvconf -a server.dhcp"
            )),
            Self::Resolved => return start_resolved(host, package),
        };
        Vec::new()
    }
}

fn start_resolved(host: &Host, package: &str) -> Vec<Process> {
    host.write("/run/dbus/bus.conf", BUS);
    host.sh(format!(
        r##"rm -f /etc/systemd /etc/passwd; mkdir -p /etc/systemd /run/systemd/netif/links; chown -R 854:854 /run/systemd/netif
           printf '[Resolve]\nFallbackDNS=\nLLMNR=no\nMulticastDNS=no\nDNSSEC=no\n' > /etc/systemd/resolved.conf
           {{ grep -v ^systemd- /run/etc/passwd
             echo systemd-resolve:x:853:853::/:; echo systemd-network:x:854:854::/:; }} > /etc/passwd
           ln -sf ../run/systemd/resolve/stub-resolv.conf /etc/resolv.conf
           for name in resolvectl systemd-resolved networkctl systemd-networkd; do
             program=$(find '{package}' -type f -perm -1 -name $name)
             echo "#!/bin/sh
                   LD_LIBRARY_PATH='$(echo '{package}'/usr/lib/*/systemd)' exec '$program' \"\$@\"" > /run/bin/$name
             chmod +x /run/bin/$name
           done"##
    ));
    let bus = host.spawn("exec dbus-daemon --config-file /run/dbus/bus.conf --nofork --nopidfile");
    eventually("the bus listens", || host.exists("/run/dbus/system_bus_socket"));
    let resolved = host.spawn("exec systemd-resolved");
    eventually("systemd-resolved listens", || {
        host.try_sh("resolvectl dns server 192.0.2.1").status.success()
    });
    host.sh("resolvectl domain server lan");
    vec![bus, resolved]
}

/// On a host that has systemd-resolved. A read-only /sys tells it not to wait for udev.
pub fn start_networkd(host: &Host) -> Process {
    host.sh("mount -t sysfs -o ro sysfs /sys");
    host.spawn("exec systemd-networkd")
}
