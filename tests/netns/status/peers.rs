//! `show --peer` and `show --watch`.

use pqwg_proto::PublicKey;

use crate::lab::{self, Host, Tunnel, assert_has, eventually};

/// A server with a connected client and 199 idle peers.
fn crowd() -> Tunnel {
    let tunnel = Tunnel::default();
    tunnel.server.add_to_interface("AllowClassic = true");
    let peers = (1..200).map(|number| {
        let name = match number {
            1 => "東京の事務所の古い端末です".into(),
            _ => format!("a-contractors-old-laptop-{number:03}"),
        };
        format!("[Peer]\nName = {name}\nPublicKey = {}\n", PublicKey::classic([number; 32]))
    });
    let own = tunnel.server.sh("pqwg genkey --classic");
    tunnel.server.add_to_interface(&format!("PrivateKey = {own}"));
    tunnel.server.append(&peers.collect::<String>());
    tunnel.up();
    tunnel.client.ping("10.7.0.1");
    tunnel
}

#[test]
fn one_peer_is_shown_by_name_fingerprint_or_key() {
    lab::run(&[], || {
        let Tunnel { server, client_keys: keys, .. } = &crowd();
        for wanted in ["client", &keys.fingerprint.to_string(), &keys.public] {
            let shown = server.sh(format!("pqwg show wg0 --peer {wanted}"));
            assert!(shown.starts_with(&format!("peer: {}\n  name: client\n", keys.fingerprint)));
            assert_eq!(shown.matches("peer: ").count(), 1);
        }
        let json: serde_json::Value = server.sh("pqwg show --peer client --json").parse().unwrap();
        assert_eq!((&json["name"], &json["path"]), (&"client".into(), &"udp".into()));
        assert_eq!(
            server.sh("pqwg show wg0 names --peer client"),
            format!("{}\tclient", keys.fingerprint)
        );
        assert_has(server.fails("pqwg show wg0 --peer nobody"), "wg0 has no peer \"nobody\"");

        let table = server.sh("pqwg show wg0 --watch");
        assert!(table.lines().count() == 202 && !table.contains('\x1b'), "{table}");
        assert_has(table, "a-contractors-old-laptop-199 idle");
        assert_eq!(server.sh("pqwg show --watch --peer client").lines().count(), 3);

        let _other = server.daemon("wg1", "");
        assert_has(server.fails("pqwg show --peer client"), "name one interface: wg0, wg1");
    });
}

fn tmux(host: &Host, command: &str) -> String {
    host.sh(format!("LC_ALL=C.UTF-8 tmux -S /run/tmux -f /dev/null {command}"))
}

#[track_caller]
fn wait_for(host: &Host, text: &str) -> String {
    let mut screen = String::new();
    eventually(format!("the screen has {text:?}"), || {
        screen = tmux(host, "capture-pane -p");
        screen.contains(text)
    });
    println!("{screen}");
    screen
}

#[test]
fn the_live_table_fits_scrolls_outlasts_a_restart_and_leaves_the_terminal_as_it_was() {
    lab::run(&["root", "tmux"], || {
        let Tunnel { server, .. } = &crowd();
        server.write(
            "/run/session",
            "trap : INT; echo before; stty -g >/run/a; pqwg show --watch
            echo status $?; stty -g >/run/b; echo after; sleep 100",
        );
        tmux(server, "new-session -d -x 80 -y 24 sh /run/session");
        let screen = wait_for(server, "1 to 21 of 200");
        assert!(screen.starts_with("wg0: 200 peers, 1 up, 0 failing;"));
        assert_has(&screen, "\nclient           up      udp ");
        assert_has(&screen, "\na-contract…p-002 idle ");

        tmux(server, "send-keys Down NPage");
        wait_for(server, "23 to 43 of 200");
        tmux(server, "send-keys End");
        assert_has(wait_for(server, "180 to 200 of 200"), "\n東京の事務…です  idle ");
        tmux(server, "resize-window -x 160 -y 210");
        wait_for(server, "a-contractors-old-laptop-002 idle");

        server.sh("pqwg down wg0");
        wait_for(server, "not running");
        server.sh("pqwg up wg0");
        wait_for(server, "200 peers");

        tmux(server, "send-keys C-c");
        assert_eq!(wait_for(server, "after"), "before\nstatus 0\nafter");
        assert_eq!(server.read("/run/a"), server.read("/run/b"));
        assert_eq!(tmux(server, "display -p '#{cursor_flag}#{wrap_flag}#{alternate_on}'"), "110");
    });
}
