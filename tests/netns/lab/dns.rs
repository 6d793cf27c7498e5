//! Stand-ins for the programs that own /etc/resolv.conf.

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

    /// Installs a resolvectl that only notes its arguments, in /run/resolvectl.log.
    pub fn install_resolved(&self) {
        self.write("/run/bin/resolvectl", "#!/bin/sh\necho \"$*\" >> /run/resolvectl.log\n");
        self.write("/etc/resolv.conf", "nameserver 127.0.0.53\n");
    }
}
