//! docs/mesh.md, with each member behind a NAT of its own.

use super::follow;
use crate::lab::{self, assert_has, eventually};
use crate::paths::nat::{Mesh, behind_nat};

#[test]
fn the_mesh_guide_works_as_written() {
    lab::run(&["nft", "ping"], || {
        let guide = include_str!("../../../docs/mesh.md");
        let Mesh { internet, hub, alice, bob, .. } = &Mesh::wired("");
        let (carol, _router) = &behind_nat("carol", internet, "198.18.3", "fully-random");
        for member in [alice, bob, carol] {
            member.write("/etc/hosts", "203.0.113.2 hub.example.com\n");
        }
        let hosts = [hub, alice, bob, carol];
        let alices = |name: &str| {
            let peers = alice.status("mesh").peers;
            peers.into_iter().find(|peer| peer.name.as_deref() == Some(name)).unwrap()
        };

        follow(guide, "Connect", &hosts);
        eventually("alice and bob are direct", || {
            alice.ping("10.7.0.3");
            alices("bob").path.unwrap() == "udp"
        });

        follow(guide, "Add or remove a member", &hosts);
        alice.transfer(carol, "10.7.0.4", 1 << 20);
        assert_has(alice.sh("pqwg show mesh"), "path: relay (");
        eventually("bob is gone", || alice.status("mesh").peers.len() == 2);
        bob.assert_blocked(alice, "10.7.0.2");
    });
}

#[test]
fn a_mesh_with_a_roster_starts_to_follow_as_written() {
    lab::run(&["nft"], || {
        let Mesh { hub, alice, bob, .. } = &Mesh::wired("");
        hub.sh("pqwg init mesh --endpoint 203.0.113.2");
        hub.sh("sed -i /^NetworkKey/d /etc/pqwg/mesh.conf; pqwg up mesh");
        let configs = ["alice", "bob"].map(|it| hub.sh(format!("pqwg peer add mesh {it} --mesh")));
        for (member, config) in [alice, bob].into_iter().zip(configs) {
            member.write("/etc/pqwg/mesh.peers", hub.sh("pqwg peer roster mesh"));
            member.up("mesh", config);
        }
        bob.reach("10.7.0.2");
        let pinger = bob.keep_pinging("10.7.0.2");
        follow(include_str!("../../../docs/mesh.md"), "From a roster", &[hub, alice]);
        eventually("alice follows", || alice.exists("/etc/pqwg/mesh.profile"));
        pinger.wait_for_more();
        pinger.finish();

        hub.sh("pqwg peer remove mesh bob");
        eventually("bob is gone", || alice.status("mesh").peers.len() == 1);
        bob.assert_blocked(alice, "10.7.0.2");
    });
}
