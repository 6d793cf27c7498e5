//! An office that lets nothing out but through its HTTP proxy.

use crate::lab::{self, Host, NameServer, Tinyproxy, Tunnel, assert_has, eventually, wire};

const NEEDS: [&str; 4] = ["root", "nft", "tinyproxy", "ss"];

/// The client is wired only to the gateway, which forwards nothing, and alone knows the server's name.
/// The gateway's 172.16.0.1 is beyond the client's own network.
fn office() -> (Tunnel, Host) {
    let (tunnel, gateway) = (Tunnel::default(), Host::new("gateway"));
    let Tunnel { server, client, .. } = &tunnel;
    client.sh("ip link delete server");
    wire(client, "192.168.1.2/24", &gateway, "192.168.1.1/24 172.16.0.1/32");
    wire(server, "198.51.100.1/24", &gateway, "198.51.100.2/24");
    gateway.write("/etc/hosts", "198.51.100.1 vpn.example\n");
    client.sh("ip route add default via 192.168.1.1");
    client.write("/etc/resolv.conf", "");
    let ways = "Endpoint = vpn.example:51820\nFallback = ws://vpn.example/";
    client.edit("wg0", "Endpoint = 192.0.2.1:51820", ways);
    server.add_to_interface("WebSocketListen = 198.51.100.1:80");
    server.sh("pqwg up wg0");
    (tunnel, gateway)
}

fn wait_for_warning(client: &Host, part: &str) {
    eventually(part, || client.peer("wg0").websocket_warning.is_some_and(|it| it.contains(part)));
}

#[test]
fn a_full_tunnel_passes_under_the_kill_switch_and_nothing_else_reaches_the_proxy() {
    lab::run(&NEEDS, || {
        let (Tunnel { server, client, .. }, gateway) = &office();
        let proxy = Tinyproxy::start(gateway);
        client.edit("wg0", "10.7.0.0/24, fd07::/64", "0.0.0.0/0, ::/0");
        let url = Tinyproxy::url("172.16.0.1");
        client.add_to_interface(&format!("KillSwitch = true\nHttpProxy = {url}"));
        assert!(client.syn_arrives(gateway, "172.16.0.1:8888"));
        client.sh("pqwg up wg0");
        client.reach("10.7.0.1");
        client.transfer(server, "10.7.0.1", 1_000_000);
        assert_has(proxy.log(), "CONNECT vpn.example:80 ");
        client.assert_port_blocked(gateway, "172.16.0.1:8888");

        // What `showconf` gives the owner loads again to a working state.
        client.sh("pqwg showconf wg0 >/run/shown.conf; pqwg setconf wg0 /run/shown.conf");
        client.reach("10.7.0.1");
    });
}

#[test]
fn the_variables_short_name_is_found_beside_the_tunnel_also_after_a_reload_without_it() {
    lab::run(&NEEDS, || {
        let ((Tunnel { client, .. }, gateway), local) = (&office(), NameServer::default());
        let _proxy = Tinyproxy::start(gateway);
        local.serve(gateway, "192.168.1.1:53");
        local.answer("172.16.0.1");
        local.refuse_all_but("office");
        client.write("/etc/resolv.conf", "nameserver 192.168.1.1\nsearch office\n");
        client.edit("wg0", "10.7.0.0/24, fd07::/64", "0.0.0.0/0, ::/0");
        client.edit("wg0", "Endpoint = vpn.example:51820", "PersistentKeepalive = 1");
        client.add_to_interface("KillSwitch = true\nDNS = 10.7.0.1");
        client.sh(format!("HTTPS_PROXY={} pqwg up wg0", Tinyproxy::url("proxy")));
        client.reach("10.7.0.1");
        assert_eq!(
            client.try_sh("grep -rs sesame /run/wireguard /run/pqwg* /var/lib/pqwg").stdout,
            ""
        );

        client.sh("pqwg reload wg0");
        gateway.sh("ip address add 172.16.0.2 dev lo; ip address delete 172.16.0.1/32 dev client");
        local.answer("172.16.0.2");
        client.reach("10.7.0.1");
        assert!(local.take_questions().iter().all(|name| name == "proxy"));
    });
}

#[test]
fn each_refusal_is_named_and_the_password_is_shown_nowhere() {
    lab::run(&["root", "tinyproxy", "ss", "curl"], || {
        let (Tunnel { client, .. }, gateway) = &office();
        let right = Tinyproxy::url("192.168.1.1");
        client.append("PersistentKeepalive = 1");
        client.add_to_interface(&format!("MetricsListen = 127.0.0.1:9586\nHttpProxy = {right}"));
        let _daemon = client.daemon("wg0", "--log debug --config /etc/pqwg/wg0.conf 2>/run/log");
        let proxy = "the proxy http://192.168.1.1:8888";
        wait_for_warning(client, &format!("{proxy}: Connection refused"));

        client.sh("pqwg set wg0 http-proxy http://192.168.1.1:8888");
        let _proxy = Tinyproxy::start(gateway);
        wait_for_warning(client, &format!("{proxy} answered 407 Proxy Authentication Required"));
        client.sh("pqwg set wg0 http-proxy http://alice:wrong-sesame@192.168.1.1:8888");
        let mut shown = String::new();
        for (change, answer) in [
            ("peer server fallback ws://vpn.example/a".into(), "check the user and password"),
            (
                format!("http-proxy {right} peer server fallback ws://vpn.example:81/"),
                "answered 403",
            ),
            ("peer server fallback ws://vpn.example:443/".into(), "answered 500"),
        ] {
            client.sh(format!("pqwg set wg0 {change}"));
            wait_for_warning(client, answer);
            let health = client.try_sh("pqwg health wg0 --timeout 0.1").stdout;
            assert_has(&health, answer);
            shown += &(health + &client.sh("WG_HIDE_KEYS=never pqwg show; pqwg show --json"));
        }
        client.sh("pqwg set wg0 peer server fallback ws://vpn.example/");
        eventually("it connects", || client.peer("wg0").session.is_some());

        for misuse in ["set wg0 http-proxy", "set wg0", "show wg0"] {
            shown += &client.fails(format!("pqwg {misuse} https://alice:open-sesame@proxy:1"));
        }
        shown += &client.sh("curl -sf http://127.0.0.1:9586/metrics; pqwg check wg0; cat /run/log");
        assert_has(&shown, "http proxy: http://192.168.1.1:8888");
        assert_has(&shown, "no WebSocket to vpn.example port 81: the proxy");
        // The last is `alice:` in base64.
        assert!(!["sesame", "alice", "YWxpY2U6"].iter().any(|it| shown.contains(it)), "{shown}");
    });
}

#[test]
fn no_proxy_and_off_keep_a_websocket_direct() {
    lab::run(&["root"], || {
        let Tunnel { server, client, .. } = &Tunnel::default();
        server.add_to_interface("WebSocketListen = 192.0.2.1:80");
        let ways = "Fallback = ws://192.0.2.1/\nPersistentKeepalive = 1";
        client.edit("wg0", "Endpoint = 192.0.2.1:51820", ways);
        server.sh("pqwg up wg0");
        for variables in
            ["https_proxy=192.0.2.1:9 NO_PROXY=192.0.2.0/24", "HTTPS_PROXY=socks5://a:1"]
        {
            client.sh(format!("{variables} pqwg up wg0"));
            client.reach("10.7.0.1");
            client.sh("pqwg down wg0");
        }
        client.sh("https_proxy=192.0.2.1:9 pqwg up wg0");
        wait_for_warning(client, "the proxy http://192.0.2.1:9: Connection refused");
        client.add_to_interface("HttpProxy = off");
        client.sh("pqwg reload wg0");
        client.reach("10.7.0.1");
    });
}

#[test]
#[cfg(feature = "proxy")]
fn pqwg_proxy_follows_the_variable_unless_that_names_itself() {
    lab::run(&NEEDS, || {
        let (Tunnel { client, .. }, gateway) = &office();
        let proxy = Tinyproxy::start(gateway);
        client.append("PersistentKeepalive = 1");
        let connects = |variable: &str| {
            let script = format!("HTTPS_PROXY={variable} exec pqwg proxy wg0 --http 3128");
            let mut process = client.spawn(script);
            eventually("it connects", || {
                client.is_running("wg0") && client.peer("wg0").session.is_some()
            });
            process.signal(nix::sys::signal::Signal::SIGTERM);
            process.wait();
        };
        connects(&Tinyproxy::url("192.168.1.1"));
        assert_has(proxy.log(), "CONNECT vpn.example:80 ");

        gateway.forward();
        gateway.sh("nft 'table ip nat { chain out { type nat hook postrouting priority 100; masquerade; }; }'");
        client.edit("wg0", "ws://vpn.example/", "ws://198.51.100.1/");
        connects("http://localhost:3128");
    });
}
