//! The `peer` commands as scripts use them.

use crate::lab::{self, Host, Tunnel, assert_has, eventually};

#[test]
fn the_script_in_the_guide_can_run_again_and_again() {
    lab::run(&[], || {
        let blocks = include_str!("../../../docs/automation.md").split("```sh\n").skip(1);
        let blocks: Vec<_> = blocks.map(|rest| rest.split_once("```").unwrap().0).collect();
        let server = Host::new("server");
        let run = |script: &str| {
            let outcome = server.try_sh(script);
            assert!(outcome.status.success(), "{outcome:?}");
            (outcome.stdout, outcome.stderr.is_empty())
        };
        assert_eq!(run(blocks[0]).0, "changed\n".repeat(5));
        let file = server.read("/etc/pqwg/vpn.conf");
        assert_eq!(run(blocks[0]), ("unchanged\n".repeat(5), true));

        // The interface is mended where it has drifted from the file.
        server.sh("pqwg set vpn peer shop remove peer guest expires 2100-01-01");
        assert_eq!(run(blocks[0]).0, "unchanged\n".repeat(3) + "changed\nchanged\n");
        assert_eq!(server.read("/etc/pqwg/vpn.conf"), file);
        assert_has(server.sh("pqwg showconf vpn"), "Expires = 2099-01-31");
        assert_has(server.sh("pqwg show vpn allowed-ips"), "192.168.2.0/24");

        assert_eq!(
            run(&blocks[0].replace("2099", "2098")).0,
            "unchanged\n".repeat(4) + "changed\n"
        );
        assert_has(server.sh("pqwg showconf vpn"), "Expires = 2098-01-31");
        assert_eq!([run(blocks[1]).0, run(blocks[1]).0], ["changed\n", "unchanged\n"]);
        assert_eq!(server.status("vpn").peers.len(), 2);
    });
}

#[test]
fn set_reaches_the_interface_its_routes_and_its_log_and_keeps_the_session() {
    lab::run(&[], || {
        let Tunnel { client, server, .. } = &Tunnel::default();
        let _service = server.spawn("exec pqwg up -f wg0 2> log");
        eventually("it is up", || server.exists("log") && server.read("log").contains("is up"));
        client.sh("pqwg up wg0");
        client.ping("10.7.0.1");

        server.sh("pqwg set wg0 peer client persistent-keepalive 17");
        server.sh("pqwg peer set wg0 client --name shop --subnets 192.168.9.0/24 RekeyAfter=300");
        assert_has(server.sh("ip route get 192.168.9.1"), "dev wg0");
        server.sh("pqwg peer set wg0 shop --subnets none --unset RekeyAfter");
        server.fails("ip route get 192.168.9.1");
        client.ping("10.7.0.1");
        let peer = server.peer("wg0");
        assert_eq!(
            (peer.rekey_after.as_secs(), peer.persistent_keepalive, peer.handshakes),
            (120, 17, 1)
        );

        server.sh("pqwg peer remove wg0 shop");
        eventually("the removal is logged", || server.read("log").contains("): removed"));
        for line in ["peer client (", "): added", "): changed AllowedIPs, Name, RekeyAfter"] {
            assert_has(server.read("log"), line);
        }
    });
}

#[test]
fn reissue_cuts_the_old_key_off_and_lets_the_new_one_in() {
    lab::run(&[], || {
        let Tunnel { client, server, .. } = &Tunnel::connected();
        let config = server.sh("pqwg peer reissue wg0 client --endpoint 192.0.2.1");
        client.assert_blocked(server, "10.7.0.1");
        client.sh("pqwg down wg0");
        client.up("wg0", config);
        client.ping("fd07::1");
    });
}

#[test]
fn a_peer_that_was_deleted_by_hand_is_listed_and_can_be_removed() {
    lab::run(&[], || {
        let Tunnel { client, server, .. } = &Tunnel::connected();
        server.sh("sed -i '/Peer/,$d' /etc/pqwg/wg0.conf");
        assert_has(server.sh("pqwg peer list wg0"), "running, but not in the file");
        assert_eq!(server.sh("pqwg peer remove wg0 client --ensure"), "changed");
        client.assert_blocked(server, "10.7.0.1");
    });
}

#[test]
fn a_peer_from_a_peers_file_connects_and_is_never_saved_into_the_config() {
    lab::run(&[], || {
        let tunnel @ Tunnel { client, server, .. } = &Tunnel::default();
        let whole = server.read("/etc/pqwg/wg0.conf");
        let (interface, peer) = whole.split_at(whole.find("[Peer]").unwrap());
        let own = format!("{interface}PeersFile = wg0.peers\nSaveConfig = true\n");
        server.configure("wg0", &own);
        server.write("/etc/pqwg/wg0.peers", peer);
        tunnel.up();
        client.ping("10.7.0.1");
        server.sh("pqwg strip wg0 | pqwg syncconf wg0 /dev/stdin");
        client.ping("10.7.0.1");
        assert_has(server.fails("pqwg peer remove wg0 client"), "comes from the PeersFile");

        server.write("/etc/pqwg/wg0.peers", "# nobody\n");
        server.sh("pqwg down wg0; pqwg up wg0");
        assert_eq!((server.read("/etc/pqwg/wg0.conf"), server.status("wg0").peers), (own, vec![]));
    });
}

#[test]
fn a_name_means_the_file_that_the_interface_runs_from() {
    lab::run(&[], || {
        let Tunnel { server, .. } = &Tunnel::default();
        server.sh("mv /etc/pqwg/wg0.conf .; pqwg up ./wg0.conf; pqwg peer remove wg0 client");
        assert!(!server.read("wg0.conf").contains("[Peer]"));
        assert_eq!(server.status("wg0").peers, []);
    });
}
