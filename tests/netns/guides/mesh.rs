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

        let handshakes = alices("bob").handshakes;
        follow(guide, "Add a member", &hosts);
        alice.transfer(carol, "10.7.0.4", 1 << 20);
        assert_has(alice.sh("pqwg show mesh"), "path: relay (");
        assert_eq!(alices("bob").handshakes, handshakes);

        // The guide has left bob with the roster that lacks carol.
        eventually("bob is told why carol cannot reach him", || {
            carol.try_sh("ping -c 1 -W 1 10.7.0.3");
            bob.sh("pqwg show mesh").contains("the roster here is out of date")
        });
    });
}
