//! Against other WireGuard implementations, which PQWG_PEERS_DIR must hold.

use std::net::UdpSocket;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{env, thread};

use pqwg_proto::{Protocol, Suite};

use crate::lab::{self, Host, Keys, PATIENCE, Process, assert_has, eventually};

const WIREGUARD_GO: &str = "wireguard-go";
// Its connected sockets would keep it from following a peer to another address family.
const BORINGTUN: &str = "boringtun-cli -f -t 1 --disable-drop-privileges --disable-connected-udp";

const PSK: &str = "PresharedKey = BwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwc=";
const INITIATION: u8 = 1;
const COOKIE_REPLY: u8 = 3;

/// Our host is number 1 and theirs number 2, on the wire and in the tunnel.
struct Pair {
    ours: Host,
    theirs: Host,
    our_keys: Keys,
    their_keys: Keys,
    program: &'static str,
}

fn endpoint(number: u8, ipv6: bool) -> String {
    if ipv6 { format!("[2001:db8::{number}]:51820") } else { format!("192.0.2.{number}:51820") }
}

fn config(own: &Keys, peer: &Keys, peer_number: u8, more: &str) -> String {
    format!(
        "[Interface]\nPrivateKey = {}\nListenPort = 51820\n[Peer]\nPublicKey = {}\n\
         AllowedIPs = 10.7.0.{peer_number}/32, fd07::{peer_number}/128\n{more}\n",
        own.private, peer.public
    )
}

fn start_third_party(host: &Host, program: &str, config: &str) -> Process {
    let folder = env::var("PQWG_PEERS_DIR").expect("PQWG_PEERS_DIR, the folder of the programs");
    let process =
        host.spawn(format!("WG_PROCESS_FOREGROUND=1 exec '{folder}'/{program} wg0 > /dev/null"));
    eventually("the third party listens", || host.is_running("wg0"));
    host.write("wg0.conf", config);
    host.sh("wg setconf wg0 wg0.conf; ip link set wg0 mtu 1420");
    host.raise(2);
    process
}

impl Pair {
    fn new(program: &'static str) -> Self {
        let (ours, theirs) = (Host::new("ours"), Host::new("theirs"));
        lab::wire(&ours, "192.0.2.1/24 2001:db8::1/64", &theirs, "192.0.2.2/24 2001:db8::2/64");
        Self { ours, theirs, our_keys: Keys::classic(), their_keys: Keys::classic(), program }
    }

    /// Only the initiator is told where the other is.
    fn start(&self, we_initiate: bool, ipv6: bool, psk: &str) -> [Process; 2] {
        let more = |initiates, number| match initiates {
            true => format!("{psk}\nEndpoint = {}", endpoint(number, ipv6)),
            false => psk.into(),
        };
        let [ours, theirs] = [&self.our_keys, &self.their_keys];
        self.ours.configure("wg0", config(ours, theirs, 2, &more(we_initiate, 2)));
        let their_config = config(theirs, ours, 1, &more(!we_initiate, 1));
        [
            self.ours.start(1, "--allow-classic"),
            start_third_party(&self.theirs, self.program, &their_config),
        ]
    }

    /// The initiator, and the address of the responder in the tunnel.
    fn initiator(&self, we_initiate: bool) -> (&Host, &str) {
        if we_initiate { (&self.ours, "10.7.0.2") } else { (&self.theirs, "10.7.0.1") }
    }

    fn roam(&self, ipv6: bool) {
        let Self { ours, theirs, .. } = self;
        ours.sh("ip address flush dev theirs scope global; ip address add 192.0.2.9/24 dev theirs; ip address add 2001:db8::9/64 dev theirs nodad");
        for ipv6 in [ipv6, !ipv6] {
            let peer = &self.their_keys.public;
            ours.sh(format!("pqwg set wg0 peer {peer} endpoint '{}'", endpoint(2, ipv6)));
            ours.reach("10.7.0.2");
            assert_has(theirs.sh("wg show wg0 endpoints"), endpoint(9, ipv6));
        }
        theirs.sh("wg set wg0 listen-port 4000");
        theirs.reach("10.7.0.1");
        assert_eq!(ours.peer("wg0").endpoint.unwrap().port(), 4000);
    }
}

fn carries_traffic_in_every_role(program: &'static str) {
    for we_initiate in [true, false] {
        for (psk, ipv6) in [("", false), ("", true), (PSK, false), (PSK, true)] {
            println!("we initiate: {we_initiate}, psk: {}, IPv6: {ipv6}", !psk.is_empty());
            let pair = Pair::new(program);
            let _daemons = pair.start(we_initiate, ipv6, psk);
            let (initiator, target) = pair.initiator(we_initiate);
            initiator.ping(target);
            let peer = pair.ours.peer("wg0");
            assert_eq!(peer.session, Some(Protocol::Classic));
            assert_eq!(peer.endpoint.unwrap().to_string(), endpoint(2, ipv6));
            for network in ["10.7.0.", "fd07::"] {
                pair.ours.transfer(&pair.theirs, &format!("{network}2"), 300_000);
                pair.theirs.transfer(&pair.ours, &format!("{network}1"), 300_000);
            }
            pair.roam(ipv6);
            assert_eq!(pair.ours.peer("wg0").handshakes, 1);
        }
    }
}

/// Keeps the daemon on this host asking for cookies, with as few hellos as that takes.
fn keep_under_load(socket: &UdpSocket, hello: &[u8], is_loaded: &AtomicBool, stop: &AtomicBool) {
    socket.connect("127.0.0.1:51820").unwrap();
    socket.set_nonblocking(true).unwrap();
    let start = Instant::now();
    while !stop.load(SeqCst) && start.elapsed() < 2 * PATIENCE {
        let got_cookie = std::iter::from_fn(|| socket.recv(&mut [0]).ok()).count() > 0;
        is_loaded.fetch_or(got_cookie, SeqCst);
        (0..if got_cookie { 1 } else { 200 }).for_each(|_| drop(socket.send(hello)));
        thread::sleep(Duration::from_millis(if got_cookie { 5 } else { 2 }));
    }
}

/// Whether the handshake, made while the responder was under load, went by way of a cookie.
fn connects_with_a_cookie(program: &'static str, we_initiate: bool) -> bool {
    let pair = Pair::new(program);
    let _daemons = pair.start(we_initiate, false, "");
    let (responder, keys) =
        if we_initiate { (&pair.theirs, &pair.their_keys) } else { (&pair.ours, &pair.our_keys) };
    let (socket, hello) = (responder.udp("127.0.0.1:0"), lab::hello(&Keys::classic(), keys));
    let (is_loaded, stop) = (AtomicBool::new(false), AtomicBool::new(false));
    let mut wire = pair.ours.capture("theirs");
    thread::scope(|scope| {
        scope.spawn(|| keep_under_load(&socket, &hello[0], &is_loaded, &stop));
        eventually("the responder is under load", || is_loaded.load(SeqCst));
        let (initiator, target) = pair.initiator(we_initiate);
        initiator.reach(target);
        stop.store(true, SeqCst);
    });
    let packets = wire.take();
    let of_type = |kind| {
        packets
            .iter()
            .filter_map(|packet| Some(packet.udp()?.2))
            .filter(move |data| data[0] == kind)
    };
    // A second cookie reply would mean that the mac2 was refused.
    of_type(COOKIE_REPLY).count() == 1
        && of_type(INITIATION).next_back().is_some_and(|answered| !answered.ends_with(&[0; 16]))
}

fn exchanges_cookies(program: &'static str) {
    for we_initiate in [true, false] {
        // Load has gaps, through which a first hello may slip.
        let connects = (0..8).any(|_| connects_with_a_cookie(program, we_initiate));
        assert!(connects, "we initiate: {we_initiate}");
    }
}

#[test]
#[ignore = "needs wireguard-go"]
fn wireguard_go_carries_traffic_and_roams_in_every_role() {
    lab::run(&["wg"], || carries_traffic_in_every_role(WIREGUARD_GO));
}

#[test]
#[ignore = "needs boringtun-cli"]
fn boringtun_carries_traffic_and_roams_in_every_role() {
    lab::run(&["wg"], || carries_traffic_in_every_role(BORINGTUN));
}

#[test]
#[ignore = "needs wireguard-go"]
fn wireguard_go_gives_and_takes_cookies() {
    lab::run(&["wg"], || exchanges_cookies(WIREGUARD_GO));
}

#[test]
#[ignore = "needs boringtun-cli"]
fn boringtun_gives_and_takes_cookies() {
    lab::run(&["wg"], || exchanges_cookies(BORINGTUN));
}

#[test]
#[ignore = "needs wireguard-go"]
fn one_interface_serves_a_classical_an_ml_kem_and_a_mceliece_peer_at_once() {
    lab::run(&["wg"], || {
        let Pair { ours: server, theirs: phone, our_keys, their_keys, .. } =
            Pair::new(WIREGUARD_GO);
        let seed = Keys::default().private;
        server.configure("wg0", config(&our_keys, &their_keys, 2, ""));
        server.add_to_interface(&format!("PrivateKey = {seed}\nAllowClassic = true"));
        let phone_config = config(&their_keys, &our_keys, 1, "Endpoint = 192.0.2.1:51820");
        let mut clients = vec![(start_third_party(&phone, WIREGUARD_GO, &phone_config), phone)];

        let suites = [Suite::default(), "mceliece-dagger".parse().unwrap()];
        for (suite, number) in suites.into_iter().zip(3..) {
            let (client, keys) = (Host::new(&format!("client{number}")), Keys::new(suite));
            let [near, far] = [1, 2].map(|host| format!("2001:db8:{number}::{host}"));
            lab::wire(&server, &format!("{near}/64"), &client, &format!("{far}/64"));
            server.append(&format!(
                "[Peer]\nPublicKey = {}\nAllowedIPs = 10.7.0.{number}",
                keys.public
            ));
            let public = server.sh(format!("echo {seed} | pqwg pubkey --suite {}", suite.name()));
            let server_keys = Keys { public, ..Keys::default() };
            client.configure(
                "wg0",
                config(&keys, &server_keys, 1, &format!("Endpoint = [{near}]:51820")),
            );
            clients.push((client.start(number, ""), client));
        }
        let _daemon = server.start(1, "");
        thread::scope(|scope| {
            for (_, client) in &clients {
                scope.spawn(|| client.transfer(&server, "10.7.0.1", 1 << 20));
            }
        });
        let sessions: Vec<_> = server.status("wg0").peers.iter().map(|peer| peer.session).collect();
        let [ml_kem, mceliece] = suites.map(Protocol::PostQuantum);
        assert_eq!(sessions, [Protocol::Classic, ml_kem, mceliece].map(Some));
    });
}

#[test]
#[ignore = "needs wgctrl in PQWG_PEERS_DIR"]
fn go_s_wgctrl_reads_the_status_whatever_users_have_typed() {
    lab::run(&[], || {
        let tunnel @ lab::Tunnel { server, client, client_keys, .. } = &lab::Tunnel::default();
        let stranger = Keys::default();
        server.write("/run/a=b.psk", format!("{}\n", &PSK["PresharedKey = ".len()..]));
        server.edit("wg0", "Name = client", "Name = a=b=c\nPresharedKeyFile = /run/a=b.psk");
        server.append(&format!(
            "[Peer]\nPublicKey = {}\nPresharedKeyCommand = A=1 false",
            Keys::default().public
        ));
        client.append(PSK);
        tunnel.up();
        client.reach("10.7.0.1");
        client.edit("wg0", &client_keys.private, &stranger.private);
        client.sh("pqwg reload wg0");
        eventually("there is a stranger", || {
            client.assert_blocked(server, "10.7.0.1");
            !server.status("wg0").strangers.is_empty()
        });

        let shown = server.sh(format!("'{}'/wgctrl", env::var("PQWG_PEERS_DIR").unwrap()));
        assert_has(&shown, "interface: wg0 (userspace)");
        assert_has(&shown, "listening port: 51820");
        assert_has(&shown, format!("peer: {}\n  endpoint: 192.0.2.2:", client_keys.fingerprint));
        assert_has(&shown, "allowed ips: 10.7.0.2/32, fd07::2/128");
        assert_eq!(shown.matches("peer: ").count(), 2);
    });
}
