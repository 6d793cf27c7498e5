//! A full tunnel with the kill switch, on a network that blocks UDP.

use super::{INSIDE, Internet};
use crate::lab::NameServer;
use crate::lab::{self, Host, Tunnel, assert_has, eventually};

fn block_udp(server: &Host) {
    server.sh("nft 'table inet hotel { chain in { type filter hook input priority 0
                    udp dport 51820 drop; }; }'");
}

fn is_on(client: &Host, path: &str) -> bool {
    client.sh("pqwg show wg0 --json").contains(&format!(r#""path": "{path}""#))
}

#[test]
fn it_connects_by_websocket_and_returns_to_udp_without_loss() {
    lab::run(&["nft"], || {
        let internet = Internet::new();
        let Tunnel { server, client, .. } = &internet.tunnel;
        // The server's own switch must let its answers out.
        server.add_to_interface("WebSocketListen = [::]:80\nKillSwitch = true");
        client.add_to_interface("KillSwitch = true");
        client.append("Fallback = ws://198.51.100.1/");
        block_udp(server);
        internet.tunnel.up();
        client.ping("10.7.0.1");
        assert!(is_on(client, "websocket") && is_on(server, "websocket"));
        assert_has(server.sh("pqwg showconf wg0"), "WebSocketListen = [::]:80");

        // A new mark ends the old connection at once.
        server.edit("wg0", "KillSwitch = true", "");
        server.sh("pqwg reload wg0");
        client.reach("10.7.0.1");
        assert_eq!(internet.sources_seen(), INSIDE);
        client.assert_port_blocked(server, "192.0.2.1:80");

        let pinger = client.keep_pinging("10.7.0.1");
        server.sh("nft delete table inet hotel");
        eventually("both are back on UDP", || is_on(client, "udp") && is_on(server, "udp"));
        pinger.finish();
    });
}

#[test]
fn a_fallbacks_name_is_looked_up_beside_the_tunnel_even_if_it_was_unknown_at_up() {
    lab::run(&["nft"], || {
        let (internet, local) = (Internet::new(), NameServer::default());
        let Tunnel { server, client, .. } = &internet.tunnel;
        local.serve(server, "192.0.2.1:53");
        local.answer("");
        server.add_to_interface("WebSocketListen = 198.51.100.1:80");
        client.install_resolvconf();
        client.write("/etc/resolv.conf", "nameserver 192.0.2.1\n");
        client.add_to_interface("KillSwitch = true\nDNS = 10.7.0.1");
        client.append("Fallback = ws://vpn.example/");
        block_udp(server);
        server.sh("pqwg up wg0");
        assert_has(client.sh("pqwg up wg0 2>&1"), "vpn.example does not resolve");

        // The first address leads nowhere.
        local.answer("203.0.113.9 198.51.100.1");
        client.reach("10.7.0.1");
        assert!(is_on(client, "websocket"));
    });
}

#[test]
fn a_reload_leaves_a_tunnel_by_name_on_its_websocket() {
    lab::run(&["nft"], || {
        let (internet, local) = (Internet::new(), NameServer::default());
        let Tunnel { server, client, .. } = &internet.tunnel;
        local.serve(server, "192.0.2.1:53");
        local.answer("198.51.100.1");
        server.add_to_interface("WebSocketListen = 198.51.100.1:80");
        client.write("/etc/resolv.conf", "nameserver 192.0.2.1\n");
        client.sh("sed -i /^Endpoint/d /etc/pqwg/wg0.conf");
        client.append("Endpoint = vpn.example:51820\nFallback = ws://vpn.example/");
        block_udp(server);
        internet.tunnel.up();
        client.reach("10.7.0.1");
        client.sh("pqwg reload wg0");
        assert!(is_on(client, "websocket"));
    });
}
