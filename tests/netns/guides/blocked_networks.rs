//! The guide for blocked networks, through Debian's nginx.

use std::os::unix::net::UnixDatagram;

use pqwg_config::Mode;
use pqwg_config::config::Config;
use pqwg_daemon::Tunnel;

use super::{attach, follow};
use crate::lab::{self, Host, assert_has, eventually};

const GUIDE: &str = include_str!("../../../docs/paths.md");
const SITE: &str = "/etc/nginx/conf.d/pqwg.conf";

/// Gives the server a running nginx with no site, and a certificate from the CA in ca.pem.
fn install_nginx(server: &Host) {
    server.sh(
        "rm /etc/nginx; mkdir -p /etc/nginx/conf.d; cp /run/etc/nginx/nginx.conf /run/etc/nginx/mime.types /etc/nginx
         mount -t tmpfs none /var/log/nginx; mount -t tmpfs none /var/lib/nginx
         rm -f /etc/letsencrypt; live=/etc/letsencrypt/live/vpn.example.com; mkdir -p $live
         new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
         $new -subj /CN=Test -keyout ca.key -out ca.pem
         $new -subj /CN=vpn -CA ca.pem -CAkey ca.key -keyout $live/privkey.pem -out $live/fullchain.pem \
             -addext subjectAltName=DNS:vpn.example.com -addext basicConstraints=CA:FALSE
         openssl x509 -in ca.pem -outform DER -out ca.der",
    );
    start_nginx(server);
}

fn start_nginx(server: &Host) {
    server.sh("nginx > /dev/null 2>&1");
    eventually("nginx runs", || server.exists("/run/nginx.pid"));
}

fn stop_nginx(server: &Host) {
    server.sh("nginx -s stop");
    eventually("nginx has stopped", || {
        !server.exists("/run/nginx.pid") && server.sh("ss -Hlnt sport 443").is_empty()
    });
}

fn set_system_roots(client: &Host, roots: &str) {
    client.sh("if test -L /etc/ssl; then rm /etc/ssl; fi");
    client.write("/etc/ssl/certs/ca-certificates.crt", roots);
}

fn wait_for_warning(client: &Host, server: &Host, part: &str) {
    eventually(format_args!("show says {part:?}"), || {
        client.assert_blocked(server, "10.7.0.1");
        client.sh("pqwg show").contains(part)
    });
}

/// More clients than one source may have unauthenticated connections, all at once.
fn connect_a_crowd(server: &Host, office: &Host) {
    const CROWD: usize = 80;
    let root = server.enter(|| std::fs::read("ca.der")).unwrap();
    let start = |number| {
        let config = server.sh(format!("pqwg peer add wg0 clerk{number} --keepalive 25"));
        let (device, application) = UnixDatagram::pair().unwrap();
        let builder = Tunnel::over_fd(device.into()).tls_roots(vec![root.clone()]);
        (office.enter(|| builder.start()).unwrap(), Config::parse(config, "").unwrap(), application)
    };
    let crowd: Vec<_> = (0..CROWD).map(start).collect();
    for (tunnel, config, _) in &crowd {
        tunnel.apply(config.to_request(Mode::Sync)).unwrap();
    }
    eventually("all are connected", || {
        server.status("wg0").peers.iter().filter(|peer| peer.session.is_some()).count() > CROWD
    });
}

#[test]
#[ignore = "needs nginx and openssl"]
fn it_works_as_written_and_outlasts_what_nginx_does() {
    lab::run(&["nft", "ping", "nginx", "openssl", "ss", "root"], || {
        let internet = Host::new("internet");
        internet.forward();
        internet.sh("nft 'table inet hotel { chain out { type filter hook forward priority 0
                          meta l4proto udp drop; }; }'");
        let server = attach("server", &internet, "203.0.113");
        let web = attach("web", &internet, "198.51.100");
        let laptop = attach("laptop", &internet, "192.168.1");
        let desktop = attach("desktop", &internet, "192.168.2");
        install_nginx(&server);
        laptop.install_resolvconf();
        set_system_roots(&laptop, &server.read("ca.pem"));
        for client in [&laptop, &desktop] {
            client.write("/etc/hosts", "203.0.113.2 vpn.example.com\n");
        }
        let site = GUIDE.split_once("```nginx\n").unwrap().1.split_once("```").unwrap().0;
        server.write(SITE, site);
        let hosts = [&server, &laptop, &desktop];

        follow(GUIDE, "Behind your web server", &hosts);
        assert_eq!(laptop.transfer(&web, "198.51.100.2", 8 << 20).to_string(), "203.0.113.2");
        server.transfer(&laptop, "10.7.0.2", 8 << 20);
        assert_has(laptop.sh("pqwg show --json"), r#""path": "websocket""#);
        follow(GUIDE, "Without a web server", &hosts);
        connect_a_crowd(&server, &desktop);

        // The laptop sends nothing, so only its own reconnecting lets the server reach it.
        let connections =
            || server.sh("ss -Hnt state established dst 192.168.1.2 | awk '{print $4}'");
        stop_nginx(&server);
        server.write(SITE, site.replace("proxy_pass", "proxy_read_timeout 2s; proxy_pass"));
        start_nginx(&server);
        server.reach("10.7.0.2");
        let before = connections();
        eventually("nginx has timed it out, and it is back", || {
            let now = connections();
            !now.is_empty() && now != before
        });
        server.reach("10.7.0.2");

        laptop.write("ca.pem", server.read("ca.pem"));
        set_system_roots(&laptop, "");
        laptop.sh("pqwg down wg0; pqwg up wg0");
        wait_for_warning(&laptop, &server, "found no root certificate");
        let new = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=Other -keyout /dev/null";
        set_system_roots(&laptop, &server.sh(new));
        wait_for_warning(&laptop, &server, "unknown issuer");
        laptop.edit("wg0", "/tunnel", "/secret");
        laptop.sh("pqwg down wg0; SSL_CERT_FILE=ca.pem pqwg up wg0");
        wait_for_warning(&laptop, &server, "vpn.example.com port 443: it answered 404");
        laptop.edit("wg0", "vpn.example.com/secret", "203.0.113.2/tunnel");
        laptop.sh("pqwg reload wg0");
        wait_for_warning(&laptop, &server, "not valid for name");
        laptop.edit("wg0", "203.0.113.2/tunnel", "vpn.example.com/tunnel");
        laptop.sh("pqwg reload wg0");
        laptop.reach("10.7.0.1");
        assert!(!laptop.sh("pqwg show").contains("warning"));
    });
}
