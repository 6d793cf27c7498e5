//! The log of who was connected.

use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant, UNIX_EPOCH};

use nix::sys::signal::Signal;
use pqwg_proto::{Arrival, ClassicPrivateKey, Device, Now, Output, PeerSettings, PublicKey};

use crate::lab::{self, Host, PATIENCE, Process, Tunnel, assert_has, eventually};

fn start(server: &Host) -> Process {
    server.daemon("wg0", "--config /etc/pqwg/wg0.conf 2>>/run/log")
}

fn stop(mut daemon: Process) {
    daemon.signal(Signal::SIGTERM);
    assert!(daemon.wait().success());
}

fn ends(server: &Host) -> Vec<String> {
    let log = server.read("/run/log");
    log.lines().filter(|line| line.contains(": disconnected (")).map(String::from).collect()
}

#[test]
fn each_way_of_ending_is_logged_once_and_the_guides_command_lists_the_peer() {
    lab::run(&[], || {
        let Tunnel { server, client, .. } = &Tunnel::default();
        let daemon = start(server);
        server.sh("ip address add 10.7.0.1/24 dev wg0; ip link set wg0 up");
        client.sh("pqwg up wg0");
        client.transfer(server, "10.7.0.1", 1_000_000);
        client.sh("pqwg down wg0");
        eventually("the goodbye is logged", || ends(server).len() == 1);
        let peer = server.peer("wg0");
        let bytes =
            format!("received {} bytes, sent {} bytes", peer.received_bytes, peer.sent_bytes);
        assert!(peer.received_bytes > 1_000_000);
        assert_has(&ends(server)[0], "wg0: peer client: disconnected (it said goodbye) after ");
        assert_has(&ends(server)[0], bytes);

        let connect = || {
            client.sh("pqwg up wg0");
            client.reach("10.7.0.1");
        };
        for change in [
            "set wg0 peer client expires 2020-01-01",
            "setconf wg0 /etc/pqwg/wg0.conf",
            "set wg0 peer client remove",
        ] {
            connect();
            server.sh(format!("pqwg {change}"));
            client.sh("pqwg down wg0");
            server.sh("pqwg syncconf wg0 /etc/pqwg/wg0.conf");
        }
        connect();
        stop(daemon);
        let causes = Vec::from_iter(
            ends(server).iter().map(|it| it.split(['(', ')']).nth(1).unwrap().to_owned()),
        );
        assert_eq!(
            causes,
            ["it said goodbye", "expired", "replaced", "removed", "this end stopped"]
        );
        assert_eq!(server.read("/run/log").matches("handshake complete").count(), 5);

        let guide = include_str!("../../../docs/operations.md");
        let script = guide.split("```sh\n").find(|block| block.starts_with("journalctl")).unwrap();
        server.write("/run/bin/journalctl", "#!/bin/sh\ncat /run/log\n");
        assert_eq!(server.sh(script.split("```").next().unwrap()), "client");
    });
}

fn classic_key(number: u32) -> ClassicPrivateKey {
    let mut bytes = [7; 32];
    bytes[4..8].copy_from_slice(&number.to_le_bytes());
    ClassicPrivateKey::from_bytes(bytes)
}

/// Makes a session, confirms it, and forgets it.
fn call(socket: &UdpSocket, key: &ClassicPrivateKey, server: &PublicKey) {
    let (address, start) = (SocketAddr::from(([127, 0, 0, 1], 51820)), Instant::now());
    let now = || Now { monotonic: start.elapsed(), unix: UNIX_EPOCH.elapsed().unwrap() };
    let (mut device, mut settings) =
        (Device::new(|| std::array::from_fn(|_| fastrand::u8(..))), PeerSettings::default());
    settings.persistent_keepalive = 25;
    device.set_classic_private_key(now(), Some(key));
    device.set_peer(now(), server, &settings);
    device.set_endpoint(now(), server.fingerprint(), Some(address));
    let (mut buffer, mut is_connected) = ([0; 1500], false);
    loop {
        // Datagrams become jobs, and jobs become datagrams.
        for _ in 0..3 {
            device.run_jobs(now());
            while let Some(output) = device.poll(now()) {
                is_connected |= matches!(output, Output::Established(_));
                if let Output::Transmit(transmit) = output {
                    socket.send_to(&transmit.datagram, address).unwrap();
                }
            }
        }
        if is_connected {
            return;
        }
        assert!(start.elapsed() < PATIENCE);
        if let Ok(len) = socket.recv(&mut buffer) {
            let arrival = Arrival::new(address.into(), len);
            device.data_plane().open(now(), arrival, &mut buffer[..len], &mut Vec::new());
        }
    }
}

#[test]
fn no_line_is_lost_when_a_thousand_connections_end_at_once() {
    const PEERS: u32 = 1000;
    lab::run(&[], || {
        let (server, own) = (&Host::new("server"), classic_key(0));
        let keys = Vec::from_iter((1..=PEERS).map(classic_key));
        let peers = keys.iter().map(|key| {
            format!("[Peer]\nPublicKey = {}\nRekeyAfter = 600\n", key.public_key().unwrap())
        });
        let interface = format!(
            "[Interface]\nAllowClassic = true\nListenPort = 51820\nPrivateKey = {}\n",
            *own.reveal()
        );
        server.configure("wg0", interface + &peers.collect::<String>());
        let (daemon, public) = (start(server), &own.public_key().unwrap());
        std::thread::scope(|scope| {
            for (keys, host) in keys.chunks(keys.len() / 16).zip(1..) {
                let socket = server.udp(&format!("127.0.0.{host}:0"));
                socket.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
                scope.spawn(move || keys.iter().for_each(|key| call(&socket, key, public)));
            }
        });
        eventually("all are connected", || {
            server.read("/run/log").matches("handshake complete").count() == keys.len()
        });
        // Each has a line for every peer. That is more in all than a daemon with one peer may log.
        for period in 591..600 {
            server.sh(format!("sed -i '/^RekeyAfter/s/=.*/= {period}/' /etc/pqwg/wg0.conf"));
            server.sh("pqwg syncconf wg0 /etc/pqwg/wg0.conf");
        }
        stop(daemon);
        assert!(server.read("/run/log").lines().count() > 12_000);
        assert_eq!(ends(server).len(), keys.len());
    });
}
