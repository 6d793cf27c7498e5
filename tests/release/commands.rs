//! Stored files as the commands use them. Some of what they hold shows only there: the comments for
//! clients, and the retired addresses.

use std::fs;
use std::process::{Command, Output};

use pqwg_daemon::config::Config;
use tempfile::TempDir;

use crate::{FIRST, SECOND, Written, load};

/// A copy of a release's folder.
struct Folder(TempDir);

impl Folder {
    fn of(written: Written) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for path in written.files() {
            fs::copy(&path, folder.path().join(path.file_name().unwrap())).unwrap();
        }
        Self(folder)
    }

    fn run(&self, arguments: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_pqwg"));
        command.args(arguments.split(' ')).current_dir(&self.0);
        command.env("PQWG_RUN_DIR", self.0.path().join("run")).output().unwrap()
    }

    /// Runs a command that must succeed, and gives its output.
    #[track_caller]
    fn pqwg(&self, arguments: &str) -> String {
        let output = self.run(arguments);
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "pqwg {arguments}: {errors}");
        String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
    }

    fn write(&self, name: &str, text: String) {
        fs::write(self.0.path().join(name), text + "\n").unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn load(&self, name: &str) -> Config {
        load(&self.0.path().join(format!("{name}.conf")))
    }
}

#[test]
fn each_client_is_reissued_the_config_that_it_was_given() {
    let folder = Folder::of(SECOND);
    // The release did not record which of this one's two single addresses is its own.
    let refusal = folder.run("peer reissue ./server.conf branch --keep-key");
    assert!(!refusal.status.success());
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("ClientAddress"));
    folder.pqwg("peer set ./server.conf branch ClientAddress=10.7.0.9,fd07::9");

    let clients = ["laptop", "shop", "own", "signer", "guest", "fixed", "branch"];
    let clients = clients.map(|name| ("server", name));
    // The second time, the comments have been through an edit.
    for _ in 0..2 {
        for (server, name) in clients.into_iter().chain([("hub", "alice"), ("hub", "bob")]) {
            // The server does not have the client's private key, so the config names a file.
            let key = load(&SECOND.path(&format!("{name}.conf"))).interface.private_key.unwrap();
            folder.write(&format!("{server}.key"), key.reveal().to_string());
            let config = folder.pqwg(&format!("peer reissue ./{server}.conf {name} --keep-key"));
            folder.write(&format!("{name}.conf"), config);
            SECOND.assert_means(name, &folder.load(name));
        }
        for server in ["server", "hub"] {
            folder.pqwg(&format!("peer add ./{server}.conf passing"));
            folder.pqwg(&format!("peer remove ./{server}.conf passing"));
        }
    }
}

#[test]
fn a_server_means_the_same_after_an_edit_and_new_clients_find_it() {
    for (written, server, endpoint, fallback, address) in [
        (FIRST, "server", "vpn.example.com:4500", None, "10.7.0.6/32"),
        // 10.7.0.3 is free, but retired.
        (
            SECOND,
            "server",
            "vpn.example.com:4500",
            Some("ws://vpn.example.com:8080/"),
            "10.7.0.10/32",
        ),
        (
            SECOND,
            "hub",
            "vpn.example.com:51820",
            Some("wss://vpn.example.com/tunnel"),
            "10.7.0.4/32",
        ),
    ] {
        let folder = Folder::of(written);
        folder.pqwg(&format!("peer add ./{server}.conf new -o new.conf"));
        let Config { interface, peers, .. } = folder.load("new");
        assert_eq!(interface.addresses[0].to_string(), address);
        assert_eq!(peers[0].endpoint.as_ref().unwrap().to_string(), endpoint);
        assert_eq!(peers[0].fallback.first().map(ToString::to_string).as_deref(), fallback);

        folder.pqwg(&format!("peer remove ./{server}.conf new"));
        written.assert_means(server, &folder.load(server));
        let file = format!("{server}.conf");
        let remark = "# The till, in the back room.";
        assert_eq!(folder.read(&file).contains(remark), written.text(&file).contains(remark));
    }
}

#[test]
fn a_script_that_ensures_what_it_set_up_changes_nothing() {
    let (folder, script) = (Folder::of(SECOND), SECOND.text("commands"));
    let commands = script.lines().filter_map(|line| line.strip_prefix("pqwg "));
    let kept = |line: &&str| line.starts_with("init ") || line.contains(" -o ");
    let commands: Vec<_> = commands.filter(kept).collect();
    assert_eq!(commands.len(), 15);
    // These two were changed afterwards.
    for command in commands.iter().filter(|it| !it.contains("saved") && !it.contains("unrotated")) {
        assert_eq!(folder.pqwg(&format!("{command} --ensure")), "unchanged", "{command}");
    }
    for name in ["server.conf", "hub.conf"] {
        assert_eq!(folder.read(name).trim_end(), SECOND.text(name));
    }
}

#[test]
fn a_hub_prints_the_roster_that_its_members_have() {
    let folder = Folder::of(SECOND);
    folder.write("hub.peers", folder.pqwg("peer roster ./hub.conf"));
    for member in ["alice", "bob"] {
        SECOND.assert_means(member, &folder.load(member));
    }
}

#[test]
fn a_rotation_that_a_release_began_can_be_finished() {
    let folder = Folder::of(SECOND);
    folder.pqwg("rotate ./rotating.conf --finish --force");
    assert!(folder.load("rotating").interface.previous_private_key.is_none());
    assert_eq!(folder.pqwg("pubkey --config ./rotating.conf"), SECOND.text("rotating.pub"));
}
