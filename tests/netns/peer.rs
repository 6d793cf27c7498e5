//! The `peer` commands on a running interface.

mod at_once;
mod automation;
mod in_force;

use crate::lab::{self, Tunnel, assert_has};

const FILE: &str = "/etc/pqwg/wg0.conf";
const ADD: &str = "pqwg peer add wg0 new --endpoint vpn.example.com";

#[test]
fn a_peer_that_claims_the_server_s_network_is_not_added_and_cannot_block_a_revocation() {
    lab::run(&[], || {
        let Tunnel { client, server, .. } = Tunnel::connected();
        server.sh(
            "ip link add lan up type veth peer name port; ip address add 192.168.9.1/24 dev lan",
        );
        let file = server.read(FILE);
        let refusal = server.fails(format!("{ADD} --subnets 192.168.9.0/24 -o new.conf"));
        assert_has(refusal, "a network that this server is on");
        assert_eq!(server.read(FILE), file);
        assert!(!server.exists("new.conf"));

        server.sh(ADD);
        server.append("AllowedIPs = 192.168.9.0/24");
        server.try_sh("pqwg peer remove wg0 client");
        client.assert_blocked(&server, "10.7.0.1");
    });
}

#[test]
fn other_peers_keep_what_was_set_at_run_time() {
    lab::run(&[], || {
        let Tunnel { client, server, .. } = Tunnel::connected();
        server.sh("pqwg set wg0 peer client persistent-keepalive 17");
        for (command, peers) in [(ADD, 2), ("pqwg peer remove wg0 new", 1)] {
            server.sh(command);
            let status = server.status("wg0");
            assert_eq!((status.peers.len(), status.peers[0].persistent_keepalive), (peers, 17));
        }
        client.ping("10.7.0.1");
    });
}

#[test]
fn with_save_config_a_failed_command_saves_nothing_and_a_lost_peer_is_mentioned() {
    lab::run(&[], || {
        let Tunnel { server, .. } = &Tunnel::default();
        server.add_to_interface("SaveConfig = true");
        server.sh("pqwg up wg0; pqwg set wg0 peer client remove");
        let file = server.read(FILE);
        assert_has(&file, "Name = client");
        assert_has(server.fails("pqwg peer remove wg0 nobody"), "nobody");
        assert_eq!(server.read(FILE), file);
        assert_has(server.sh(format!("{ADD} 2>&1")), "leaves out 1 peer");
        assert!(!server.read(FILE).contains("Name = client"));
    });
}
