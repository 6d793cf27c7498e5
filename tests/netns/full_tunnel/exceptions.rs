//! `KillSwitchAllow`.

use super::{INSIDE, Internet, OUTSIDE, WEB};
use crate::lab::{self, Tunnel, assert_has};

#[test]
fn what_is_allowed_stays_reachable_beside_the_tunnel_and_nothing_else_does() {
    lab::run(&["nft"], || {
        let internet = Internet::new();
        let Tunnel { client, .. } = &internet.tunnel;
        let rules = || client.sh("ip -4 rule; ip -6 rule");
        let may_send = |to: &str| client.udp("0.0.0.0:0").send_to(b"hello", to).is_ok();
        client.install_resolvconf();
        client.add_to_interface("KillSwitch = true\nDNS = 10.64.0.1");
        internet.tunnel.up();
        assert_eq!(internet.sources_seen(), INSIDE);
        assert!(!may_send("192.0.2.1:631"));

        let line = format!("KillSwitchAllow = 192.0.2.0/24, 10.0.0.0/8, {}", WEB.join(", "));
        client.add_to_interface(&line);
        client.sh("pqwg reload wg0");
        assert_eq!(internet.sources_seen(), OUTSIDE);
        client.ping("192.0.2.1");
        client.ping("10.7.0.1");
        assert_has(client.sh("ip route get 10.64.0.1"), "dev wg0");
        assert!(!may_send("192.0.2.1:53"));

        client.kill_daemon("wg0");
        let places =
            ["192.0.2.1:631", "10.8.0.1:80", "10.7.0.1:80", "10.64.0.1:53", "198.51.100.3:80"];
        assert_eq!(places.map(may_send), [true, true, false, false, false]);

        client.sh("pqwg up wg0");
        assert_has(rules(), WEB[1]);
        client.edit("wg0", &line, "");
        client.sh("pqwg reload wg0");
        assert_eq!(internet.sources_seen(), INSIDE);
        assert!(!rules().contains(WEB[1]));

        client.add_to_interface(&line);
        client.sh("pqwg reload wg0; pqwg down wg0");
        assert!(!rules().contains(WEB[1]));
    });
}
