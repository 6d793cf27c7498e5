//! `up`, `down`, `reload` and the editing commands, all at once and killed at random.
//!
//! PQWG_TEST_ROUNDS makes the run longer, and PQWG_TEST_SEED makes it another.

use std::collections::HashSet;
use std::time::Duration;
use std::{env, thread};

use fastrand::Rng;
use nix::sys::signal::{Signal, kill};
use pqwg_config::Status;
use pqwg_config::config::Config;
use pqwg_control::Client;
use pqwg_proto::{Fingerprint, PrivateKey};

use crate::lab::{self, Host};

const FILE: &str = "/etc/pqwg/wg0.conf";
const NAMES: [&str; 3] = ["ann", "bob", "cy"];

/// What the commands that exited with 0 have promised of one peer.
#[derive(Default)]
struct Promise {
    /// Its key and keepalive, unless a command has since been cut short.
    is: Option<Option<(Fingerprint, u16)>>,
    /// Every key that a file has had for it.
    keys: HashSet<Fingerprint>,
    revoked: HashSet<Fingerprint>,
}

#[test]
fn every_command_that_exits_with_0_is_in_force() {
    run("PrivateKey = KEY");
}

#[test]
fn so_it_is_with_save_config_and_a_key_file() {
    run("PrivateKeyFile = first.key\nSaveConfig = true");
}

fn run(interface: &str) {
    lab::run(&[], || {
        let number = |name, usual| env::var(name).map_or(usual, |it| it.parse().unwrap());
        let (rounds, seed) = (number("PQWG_TEST_ROUNDS", 30), number("PQWG_TEST_SEED", 1));
        let (server, mut random) = (&Host::new("server"), Rng::with_seed(seed));
        let key = server.sh("pqwg genkey");
        if !interface.contains("KEY") {
            server.write("/etc/pqwg/first.key", &key);
        }
        let rest = "Address = 10.7.0.1/16\nPublicEndpoint = 192.0.2.1:1\nPreUp = sleep 0.1";
        server
            .configure("wg0", format!("[Interface]\n{}\n{rest}\n", interface.replace("KEY", &key)));

        let mut promises = NAMES.map(|_| Promise::default());
        let (mut own_keys, mut erased) = (Vec::<PrivateKey>::new(), Vec::new());
        let (mut succeeded, mut checked_running) = (HashSet::new(), 0);
        for round in 0..rounds {
            let before = file(server);
            let mut commands = Vec::from(NAMES.map(|name| {
                let is_there = before.peers.iter().any(|peer| peer.name.as_deref() == Some(name));
                match random.u8(..3) {
                    0 => format!("peer remove wg0 {name} --ensure"),
                    _ if !is_there => format!("peer add wg0 {name}"),
                    1 => format!("peer reissue wg0 {name}"),
                    _ => format!("peer set wg0 {name} --keepalive {}", 1000 + round % 60_000),
                }
            }));
            let is_rotating = before.previous_private_key.is_some();
            commands.push(
                if is_rotating { "rotate wg0 --finish --force" } else { "rotate wg0" }.into(),
            );
            if !is_rotating && random.u8(..3) == 0 {
                commands[3] = "rotate wg0 --finish --force".into();
            }
            commands.push("reload wg0".into());
            let switches = [&["up"][..], &["up"], &["down"], &["down", "up"]];
            commands.extend(
                random.choice(switches).unwrap().iter().map(|it| format!("{it} wg0 --ensure")),
            );
            let passed = at_once(server, &commands, &mut random);
            println!(
                "seed {seed}, round {round}: {:?}",
                Vec::from_iter(commands.iter().zip(&passed))
            );
            let verbs =
                commands.iter().zip(&passed).filter(|it| *it.1).map(|it| it.0.split(" wg0").next());
            succeeded.extend(verbs.flatten().map(String::from));

            let (file, running) = (file(server), running(server));
            let states = || [&file].into_iter().chain(&running);
            checked_running += u64::from(running.is_some());
            if let ([switch], [true]) = (&commands[5..], &passed[5..]) {
                assert_eq!(running.is_some(), switch.starts_with("up"));
            }
            for (index, (name, promise)) in NAMES.iter().zip(&mut promises).enumerate() {
                promise.follow(&commands[index], passed[index], peer(&file, name));
                for state in states() {
                    assert!(promise.is.is_none_or(|it| it == peer(state, name)), "{name}");
                    assert!(
                        state.peers.iter().all(|it| !promise.revoked.contains(&it.fingerprint))
                    );
                }
            }

            own_keys.extend(before.private_key.clone().filter(|key| !own_keys.contains(key)));
            if passed[3] {
                let keys = |it: &Status| (it.private_key.clone(), it.previous_private_key.clone());
                assert!(states().all(|state| keys(state) == keys(&file)));
                assert_eq!(file.previous_private_key.is_none(), commands[3].contains("--finish"));
            }
            if passed[3] && commands[3].contains("--finish") {
                erased.extend(
                    own_keys.drain(..).filter(|key| file.private_key.as_ref() != Some(key)),
                );
            }
            server.write(
                "erased",
                String::from_iter(erased.iter().map(|it| format!("{}\n", *it.reveal()))),
            );
            let holders =
                server.try_sh("grep -rlFf erased /etc/pqwg /run/wireguard /run/tmp").stdout;
            assert_eq!(holders, "");
        }
        assert!(succeeded.len() >= 7 && checked_running > 0 && !erased.is_empty(), "{succeeded:?}");
    });
}

impl Promise {
    fn follow(&mut self, command: &str, passed: bool, in_file: Option<(Fingerprint, u16)>) {
        let verb = command.split(' ').nth(1).unwrap();
        if passed && verb != "set" {
            self.revoked.extend(self.keys.drain());
        }
        self.keys.extend(in_file.map(|it| it.0));
        if passed {
            assert_eq!(in_file.is_none(), verb == "remove", "{command}");
            assert!(
                verb != "set" || command.ends_with(&in_file.unwrap().1.to_string()),
                "{command}"
            );
        }
        self.is = passed.then_some(in_file);
    }
}

/// Starts the commands within a moment of each other, kills a third, and tells which succeeded.
fn at_once(host: &Host, commands: &[String], random: &mut Rng) -> Vec<bool> {
    thread::scope(|scope| {
        let start = |command: &String| {
            let [delay, life] = [100, 300].map(|most| Duration::from_millis(random.u64(..most)));
            let signal = [Signal::SIGKILL, Signal::SIGINT].get(random.usize(..6)).copied();
            let script = format!("exec pqwg {command} > /dev/null");
            scope.spawn(move || {
                thread::sleep(delay);
                let mut process = host.spawn(script);
                if let Some(signal) = signal {
                    thread::sleep(life);
                    kill(process.pid(), signal).unwrap();
                }
                process.wait().success()
            })
        };
        let threads: Vec<_> = commands.iter().map(start).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn file(host: &Host) -> Status {
    host.enter(|| Config::load(FILE)).unwrap().to_status()
}

/// A daemon without a key, as a killed `up` may leave, lets nobody in.
fn running(host: &Host) -> Option<Status> {
    let status = host.enter(|| Client::connect_at("/run/wireguard/wg0.sock")?.status(false));
    status.ok().filter(|status| status.private_key.is_some())
}

fn peer(state: &Status, name: &str) -> Option<(Fingerprint, u16)> {
    let peer = state.peers.iter().find(|peer| peer.name.as_deref() == Some(name))?;
    Some((peer.fingerprint, peer.persistent_keepalive))
}
