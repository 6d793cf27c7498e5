//! The fleet's guides, run from their own text.

use super::sample;
use crate::guides::{attach, follow};
use crate::lab::{self, Host, assert_has, eventually};

/// Where docs/remote-access.md leaves its reader: a server, a laptop and a desktop.
fn remote_access() -> [Host; 4] {
    let internet = Host::new("internet");
    internet.forward();
    let server = attach("server", &internet, "203.0.113");
    let [laptop, desktop] = [("laptop", "192.168.1"), ("desktop", "192.168.2")]
        .map(|(name, network)| client(name, &internet, network));
    laptop.install_resolvconf();
    for heading in ["Connect", "Add a client"] {
        follow(
            include_str!("../../../docs/remote-access.md"),
            heading,
            &[&server, &laptop, &desktop],
        );
    }
    [internet, server, laptop, desktop]
}

fn client(name: &str, internet: &Host, network: &str) -> Host {
    let host = attach(name, internet, network);
    host.write("/etc/hosts", "203.0.113.2 vpn.example.com\n");
    host
}

#[test]
fn the_access_guide_works_as_written() {
    lab::run(&["nft", "ping"], || {
        let guide = include_str!("../../../docs/access.md");
        let [internet, server, laptop, _desktop] = &remote_access();
        let contractor = &client("contractor", internet, "192.168.3");
        let web = &attach("web", server, "192.168.10");

        follow(guide, "Add a contractor", &[server, contractor]);
        contractor.assert_opens(web, "192.168.10.2:443");
        contractor.assert_port_blocked(web, "192.168.10.2:22");
        eventually("the refusal is shown", || {
            server.sh("pqwg show wg0").contains("192.168.10.2:22/tcp")
        });

        follow(guide, "Allow more", &[server]);
        contractor.assert_opens(web, "192.168.10.2:22");
        contractor.ping("10.7.0.1");
        contractor.assert_blocked(laptop, "10.7.0.2");

        follow(guide, "End it early", &[server]);
        contractor.assert_port_blocked(web, "192.168.10.2:443");
        assert_has(server.sh("pqwg peer list wg0"), "expired");
        assert_has(server.sh("pqwg check wg0 2>&1"), "expired");
    });
}

#[test]
fn the_rotation_guide_works_as_written() {
    lab::run(&["nft", "ping"], || {
        let guide = include_str!("../../../docs/access.md");
        let [_internet, server, laptop, desktop] = &remote_access();
        let hosts = [server, laptop];
        desktop.ping("10.7.0.1");
        follow(guide, "Revoke a device", &hosts);
        desktop.assert_blocked(server, "10.7.0.1");

        let leaked = server.peer("wg0").fingerprint;
        follow(guide, "Replace a client's key", &hosts);
        laptop.reach("10.7.0.1");
        assert_ne!(server.peer("wg0").fingerprint, leaked);

        let (pinger, old) = (laptop.keep_pinging("10.7.0.1"), server.status("wg0").private_key);
        follow(guide, "Rotate the server's key", &hosts);
        pinger.wait_for_more();
        pinger.finish();
        assert!(!server.read("/etc/pqwg/wg0.conf").contains(&*old.unwrap().reveal()));
    });
}

#[test]
fn the_monitoring_guide_works_as_written_and_its_alerts_name_real_metrics() {
    lab::run(&["nft", "ping", "curl"], || {
        let guide = include_str!("../../../docs/operations.md");
        let [_internet, server, laptop, _desktop] = &remote_access();
        follow(guide, "Is it up now?", &[server, laptop]);
        follow(guide, "Serve metrics", &[server]);
        let metrics = server.metrics();
        assert_eq!(sample(&metrics, "pqwg_peer_up"), 1);

        let rules = include_str!("../../../packaging/prometheus/pqwg.rules.yml");
        let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let used: Vec<_> = words.filter(|word| word.starts_with("pqwg_")).collect();
        assert!(used.len() > 5);
        used.iter().for_each(|name| assert_has(&metrics, format!("# TYPE {name} ")));
        for line in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")) {
            assert_has(guide, format!("`{}`", line.split(' ').next().unwrap()));
        }
    });
}
