//! What a change means when it comes from a shared file, from stock `wg` or by `SaveConfig`.

use pqwg_config::{EndpointSpec, PskSource};

use crate::lab::{self, Keys, Tunnel, assert_has, eventually};
use crate::paths::nat::Mesh;

const CONFIG: &str = "/etc/pqwg/wg0.conf";

#[test]
fn the_roster_limits_and_drops_a_member_that_has_a_section_of_its_own() {
    lab::run(&["nft"], || {
        let Mesh { hub, alice, bob, .. } = &Mesh::wired("");
        hub.sh("pqwg init mesh --endpoint 203.0.113.2");
        hub.sh("sed -i /^NetworkKey/d /etc/pqwg/mesh.conf; pqwg up mesh");
        let configs = ["alice", "bob"].map(|it| hub.sh(format!("pqwg peer add mesh {it} --mesh")));
        let roster = || hub.sh("pqwg peer roster mesh");
        for (member, config) in [alice, bob].into_iter().zip(configs) {
            member.write("/etc/pqwg/mesh.peers", roster());
            member.up("mesh", config + "\n");
        }
        let copied = roster().rsplit("[Peer]").next().unwrap().to_owned();
        let own = alice.read("/etc/pqwg/mesh.conf");
        alice.configure("mesh", format!("{own}[Peer]{copied}\nPersistentKeepalive = 25\n"));
        let after = |command: &str| {
            hub.sh(command);
            alice.write("/etc/pqwg/mesh.peers", roster());
            alice.sh("pqwg reload mesh 2>&1")
        };

        after("pqwg peer set mesh bob --expires 30d");
        bob.reach("10.7.0.2");
        let merged = alice.status("mesh").peers.remove(1);
        assert!(merged.persistent_keepalive == 25 && merged.expires.is_some());
        after("pqwg peer set mesh bob --may-reach 10.7.0.2:22/tcp");
        bob.assert_blocked(alice, "10.7.0.2");
        assert_has(after("pqwg peer remove mesh bob"), "this peer is left out");
        assert_eq!(alice.status("mesh").peers.len(), 1);
        alice.sh("pqwg down mesh; pqwg up mesh");
        assert_eq!(alice.status("mesh").peers.len(), 1);
    });
}

#[test]
fn a_member_that_came_by_syncconf_is_not_saved_when_it_has_left_the_shared_file() {
    lab::run(&[], || {
        let Tunnel { server, .. } = &Tunnel::default();
        server.add_to_interface("PeersFile = wg0.peers\nSaveConfig = true");
        let own = server.read(CONFIG);
        let member = format!("[Peer]\nPublicKey = {}\nAllowedIPs = ::9\n", Keys::default().public);
        for sync in [
            "pqwg syncconf wg0 /etc/pqwg/wg0.conf",
            "pqwg strip wg0 | pqwg syncconf wg0 /dev/stdin",
            "pqwg addconf wg0 /etc/pqwg/wg0.conf; pqwg showconf wg0 > shown; pqwg setconf wg0 shown",
        ] {
            server.write("/etc/pqwg/wg0.peers", "# nobody\n");
            server.sh("pqwg up wg0");
            server.write("/etc/pqwg/wg0.peers", &member);
            server.sh(sync);
            assert_eq!(server.status("wg0").peers.len(), 2);
            server.write("/etc/pqwg/wg0.peers", "# nobody\n");
            server.sh("pqwg down wg0");
            assert_eq!(server.read(CONFIG), own, "{sync}");
        }
    });
}

#[test]
fn a_classical_file_deletes_no_post_quantum_peer_from_the_config() {
    lab::run(&["wg"], || {
        let Tunnel { server, client_keys, .. } = &Tunnel::default();
        let (own, phone) = (Keys::classic().private, Keys::classic().public);
        server.add_to_interface(&format!(
            "PrivateKey = {own}\nAllowClassic = true\nSaveConfig = true"
        ));
        let file =
            format!("[Interface]\nPrivateKey={own}\nListenPort=51820\n[Peer]\nPublicKey={phone}\n");
        server.write("wg.conf", file);
        for command in ["syncconf", "setconf"] {
            let said =
                server.sh(format!("pqwg up wg0; wg {command} wg0 wg.conf; pqwg down wg0 2>&1"));
            assert_has(said, "keeps 1 post-quantum peer");
            assert_has(server.read(CONFIG), &client_keys.public);
            assert_has(server.read(CONFIG), &phone);
        }
        let id = client_keys.fingerprint;
        server.sh(format!("pqwg up wg0; wg set wg0 peer {id} remove; pqwg down wg0"));
        assert!(!server.read(CONFIG).contains(&client_keys.public));
    });
}

#[test]
fn what_wg_was_shown_changes_nothing_when_it_is_handed_back() {
    lab::run(&["wg"], || {
        let tunnel @ Tunnel { server, client, .. } = &Tunnel::default();
        let psk = server.sh("pqwg genpsk");
        server.append(&format!("PresharedKey = {psk}"));
        client.write("/run/psk", psk);
        client.append("PresharedKeyCommand = cat /run/psk\nMayReach = 10.7.0.2/icmp");
        client.write("/etc/hosts", "192.0.2.1 vpn.example\n");
        client.edit("wg0", "192.0.2.1:51820", "vpn.example:51820");
        tunnel.up();
        for command in ["syncconf", "addconf", "setconf"] {
            client.reach("10.7.0.1");
            client.sh(format!("wg showconf wg0 > shown; wg {command} wg0 shown"));
            let peer = client.peer("wg0");
            assert_eq!(peer.psk_source, PskSource::Command("cat /run/psk".into()), "{command}");
            assert!(matches!(peer.configured_endpoint, Some(EndpointSpec::Host { .. })));
            assert_eq!((peer.label(), peer.may_reach.len()), ("server".into(), 1));
        }
        eventually("the command still runs", || client.peer("wg0").psk.is_some());

        assert_has(client.fails("pqwg set wg0 peer server may-reach ''"), "`any` lifts");
        assert_eq!(client.peer("wg0").may_reach.len(), 1);
        client.sh("pqwg set wg0 peer server may-reach any");
        assert_eq!(client.peer("wg0").may_reach, []);
    });
}

#[test]
fn a_hook_may_set_a_classical_key_before_the_interface_is_up() {
    lab::run(&["wg"], || {
        let Tunnel { server, client, server_keys, client_keys } = &Tunnel::default();
        let (ours, theirs) = (Keys::classic(), Keys::classic());
        server.write("/run/key", &ours.private);
        let hook = "AllowClassic = true\nPreUp = wg set %i private-key /run/key";
        server.edit("wg0", &format!("PrivateKey = {}", server_keys.private), hook);
        server.edit("wg0", &client_keys.public, &theirs.public);
        client.edit(
            "wg0",
            &client_keys.private,
            &format!("{}\nAllowClassic = true", theirs.private),
        );
        client.edit("wg0", &server_keys.public, &ours.public);
        server.sh("pqwg up wg0; pqwg reload wg0");
        client.sh("pqwg up wg0");
        client.ping("10.7.0.1");
    });
}
