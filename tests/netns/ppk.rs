//! `pqwg-ppk` against strongSwan, where that is not set up as the guide says.

use crate::lab::{self, Host, Process, Tunnel, assert_has, eventually};

const NEEDS: [&str; 5] = ["root", "charon-systemd", "swanctl", "openssl", "perl"];
const KEY: &str = "echo +/+/ABCDEFGHIJKLMNOPQRSTUVWXYZabcxyz0123498=";
const REQUIRED: &str = "connections {\n site {\n  ppk_id = site\n  ppk_required = yes\n }\n}\n";

/// With the connection `site`, and a socket that only an included file names.
fn start_strongswan(host: &Host, us: usize) -> Process {
    host.sh(format!(
        "rm /etc/swanctl /etc/strongswan.d
         mkdir -p /etc/swanctl/conf.d /etc/swanctl/private /etc/strongswan.d/charon
         ip address add 10.9.{us}.1 dev lo"
    ));
    let plugins = "random nonce openssl pem pkcs1 pkcs8 x509 kdf kernel-libipsec kernel-netlink socket-default vici";
    host.write(
        "/etc/strongswan.d/test.conf",
        format!(
            "charon-systemd {{\n load_modular = no\n load = {plugins}\n plugins {{ vici {{\n socket = unix:///run/own\n }} }}\n}}\n\
             swanctl {{ # a comment\n socket = unix:///run/own\n}}\n"
        ),
    );
    let config = include_str!("exports/site.conf")
        .replace("REMOTE_ADDRESS", &format!("192.0.2.{}", 2 - us))
        .replace("LOCAL_NET", &format!("10.9.{us}.0/24"))
        .replace("REMOTE_NET", &format!("10.9.{}.0/24", 1 - us));
    host.write("/etc/swanctl/swanctl.conf", config);
    host.write("/run/bin/pqwg-ppk", include_str!("../../packaging/pqwg-ppk"));
    let charon = host.spawn("exec charon-systemd");
    eventually("strongSwan runs", || host.exists("/run/own"));
    eventually("it loads", || host.try_sh("swanctl --load-all").stdout.contains("loaded 1"));
    charon
}

#[test]
#[ignore = "needs strongSwan"]
fn it_fails_unless_the_connection_requires_the_key_and_unloads_no_other() {
    lab::run(&NEEDS, || {
        let host = &Host::new("office");
        let _charon = start_strongswan(host, 0);
        // Keys that strongSwan holds and could not read again, as when a passphrase was typed.
        host.write(
            "/etc/swanctl/conf.d/once.conf",
            "secrets {\n private-a {\n file = a.pem\n secret = typed\n }\n}\n",
        );
        host.sh("cd /etc/swanctl; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
                     -passout pass:typed -subj /CN=a -keyout private/a.pem -out a.crt
                 mkdir x509; mv a.crt x509; swanctl --load-creds --noprompt; rm conf.d/once.conf");
        let has_private_key = || host.sh("swanctl --list-certs").contains("has private key");
        assert!(has_private_key());

        let export = format!("{KEY} | pqwg-ppk site");
        let snippet = "/etc/swanctl/conf.d/site-ppk.conf";
        for (change, cause) in [
            ("sed -i /^include/d /etc/swanctl/swanctl.conf".into(), "`include conf.d/*.conf`"),
            (format!("sed -i s/yes/no/ {snippet}"), "without `ppk_required = yes`"),
            (format!("sed -i 's/= site/= other/' {snippet}"), "without `ppk_id = site`"),
            ("sed -i 's/version = 2/version = 1/' /etc/swanctl/swanctl.conf".into(), "is IKEv1"),
        ] {
            host.write(snippet, REQUIRED);
            host.sh(format!(
                "cp /etc/swanctl/swanctl.conf /run/good; {change}; swanctl --load-conns"
            ));
            assert_has(host.fails(&export), cause);
            assert_has(host.fails("pqwg-ppk site --check"), cause);
            host.sh("cp /run/good /etc/swanctl/swanctl.conf");
        }
        host.sh(format!("swanctl --load-conns; {export}; pqwg-ppk site --check"));
        assert_has(host.fails(format!("{KEY} | pqwg-ppk typo")), "no connection typo");
        assert_has(host.fails("echo short | pqwg-ppk site"), "44 characters");
        assert_eq!(host.sh("stat -c %a /etc/swanctl/conf.d/pqwg-site.conf"), "600");
        assert!(has_private_key());
        host.sh("swanctl --load-creds --noprompt");
        assert!(!has_private_key(), "swanctl would have kept it too");
    });
}

#[test]
#[ignore = "needs strongSwan"]
fn a_tunnel_from_before_the_ppk_ends_and_the_saved_key_is_the_loaded_one() {
    lab::run(&NEEDS, || {
        let Tunnel { server, client, .. } = &Tunnel::default();
        let _charons = [start_strongswan(server, 0), start_strongswan(client, 1)];
        client.sh("swanctl --initiate --child site");
        for host in [server, client] {
            host.write("/etc/swanctl/conf.d/site-ppk.conf", REQUIRED);
            host.sh("swanctl --load-conns");
        }
        let tunnels = || server.sh("swanctl --list-sas");
        assert!(tunnels().contains("INSTALLED") && !tunnels().contains("/PPK"));
        // strongSwan itself decodes the key at this end.
        server.sh(format!("{KEY} | pqwg-ppk site; swanctl --load-creds --clear --noprompt"));
        assert_eq!(tunnels(), "");
        client.sh(format!("{KEY} | pqwg-ppk site --initiate"));
        assert_has(tunnels(), "/PPK");

        // A tunnel keeps its PPK through a rekey, and is left alone.
        client.sh("swanctl --rekey --ike site");
        eventually("it is rekeyed", || tunnels().starts_with("site: #3, ESTABLISHED"));
        server.sh(format!("{KEY} | pqwg-ppk site"));
        assert_has(tunnels(), "INSTALLED");
    });
}
