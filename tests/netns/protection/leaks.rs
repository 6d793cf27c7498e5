//! A tunnel under traffic, through random mishaps, with a capture on the uplink.
//!
//! PQWG_EVENTS says how many, and PQWG_SEED picks them.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, thread};

use nix::sys::signal::{Signal, kill};

use super::repairs::DELETE_RULES;
use super::{FULL, Hotel};
use crate::lab::{self, Capture, Process, eventually, worker_of};

const NEEDS: [&str; 5] = ["nft", "dnsmasq", "radvd", "busybox", "root"];
const SPLIT: &str = "10.7.0.0/24, 10.20.0.0/16, 198.51.100.0/24, 2001:db8:1::/48";
const TARGETS: [&str; 4] = ["10.7.0.1:9", "10.20.3.4:9", "198.51.100.2:9", "[2001:db8:1::2]:9"];
const PUSHED: [&str; 6] =
    ["0.0.0.0/1", "128.0.0.0/1", "198.51.100.2/32", "10.20.3.0/24", "10.7.0.1/32", "10.0.0.0/8"];
const ADVERTISED: [&str; 3] = ["2000::/3", "2001:db8:1::/64", "2001:db8:1::2/128"];

/// What udhcpc runs with a lease. Like every client, it adds the routes right after the address.
const TAKE_LEASE: &str = r#"#!/bin/sh
[ "$1" = bound ] || exit 0
{
    echo "address flush dev $interface scope global"
    echo "address add $ip/$mask dev $interface"
    echo "route replace default via $router"
    set -- $staticroutes
    while [ $# -gt 0 ]; do echo "route replace $1 via $2"; shift 2; done
} | ip -4 -batch - && echo "nameserver $dns" > leased
"#;

struct Trial {
    hotel: Hotel,
    random: fastrand::Rng,
    service: Process,
    /// The third byte of the local network.
    network: u8,
    radvd: Option<Process>,
}

impl Trial {
    fn new(allowed: &str, lines: &str, seed: u64) -> Self {
        let hotel = Hotel::new(allowed);
        let client = &hotel.client;
        client.add_to_interface(lines);
        client.write("lease", TAKE_LEASE);
        client.sysctl("net/ipv6/conf/router/accept_ra_rt_info_max_plen", "128");
        let service = Self::start(client);
        Self { hotel, random: fastrand::Rng::with_seed(seed), service, network: 1, radvd: None }
    }

    fn start(client: &lab::Host) -> Process {
        client.sh(": > log");
        let service = client.spawn("exec pqwg up -f --keep-protection wg0 2>> log");
        eventually("it is up", || client.read("log").contains("wg0 is up"));
        service
    }

    fn mishap(&mut self) -> &'static str {
        let Hotel { client, router, .. } = &self.hotel;
        let event = self
            .random
            .choice([
                "lease",
                "lease",
                "advertisement",
                "advertisement",
                "move",
                "rules",
                "routes",
                "firewall",
                "tunnel bounce",
                "link bounce",
                "kill",
                "kill worker",
                "kill all",
                "reload",
                "restart",
            ])
            .unwrap();
        match event {
            "lease" => self.lease(),
            "advertisement" => self.advertise(),
            "move" => {
                self.network = self.random.u8(1..9);
                router.sh(format!(
                    "ip -4 address flush dev client; ip address add 192.168.{}.1/24 dev client",
                    self.network
                ));
                self.lease();
            }
            "rules" | "routes" | "firewall" => self.flush(event),
            "tunnel bounce" => self.undone("ip link set wg0 down; ip link set wg0 up || true"),
            "link bounce" => {
                client.sh("ip link set router down; ip link set router up");
                self.lease();
                self.advertise();
            }
            "kill" | "kill worker" | "kill all" => {
                let daemon = client.daemon_pid("wg0");
                if event == "kill all" {
                    self.service.signal(Signal::SIGKILL);
                }
                kill(
                    if event == "kill worker" { worker_of(daemon) } else { daemon },
                    Signal::SIGKILL,
                )
                .unwrap();
                self.service.wait();
                // With nobody to repair them, either of the two layers must do alone.
                let layer = self.random.choice([
                    DELETE_RULES,
                    "ip route flush table 51820 || true",
                    "nft flush ruleset",
                ]);
                client.sh(layer.unwrap());
                self.lease();
                self.service = Self::start(&self.hotel.client);
            }
            "reload" => {
                let extra = format!("10.{}.0.0/16", self.random.u8(30..40));
                client.sh(format!("sed -i '$ {{ /^AllowedIPs = 10.3/d }}' /etc/pqwg/wg0.conf; echo 'AllowedIPs = {extra}' >> /etc/pqwg/wg0.conf; pqwg reload wg0"));
            }
            _ => {
                self.service.signal(Signal::SIGTERM);
                self.service.wait();
                self.service = Self::start(client);
            }
        }
        event
    }

    fn flush(&self, layer: &str) {
        self.undone(match layer {
            "rules" => DELETE_RULES,
            "routes" => "for f in -4 -6; do ip $f route flush table 51820 || true; done",
            _ => "nft flush ruleset",
        });
    }

    /// Does the damage, and waits until the daemon has mended it.
    fn undone(&self, damage: &str) {
        let client = &self.hotel.client;
        let state = || {
            client.sh("{ ip -4 rule; ip -6 rule; nft list tables; ip route show table all dev wg0; } | sort")
        };
        // This takes its turn after any repair, and leaves nothing for the daemon to follow.
        client.sh("pqwg reload wg0");
        let before = state();
        client.sh(damage);
        eventually(format_args!("`{damage}` is undone"), || state() == before);
    }

    fn lease(&mut self) {
        let Hotel { client, router, .. } = &self.hotel;
        let net = format!("192.168.{}", self.network);
        let pushed = PUSHED.iter().filter(|_| self.random.bool());
        let routes: String = pushed.map(|prefix| format!(",{prefix},{net}.1")).collect();
        let _server = router.spawn(format!(
            "exec dnsmasq -kq -C /dev/null -p 0 -u root -g root -8 /dev/null -x /run/dnsmasq.pid -9 --no-ping -K \
             -F {net}.2,{net}.9 -O 6,{net}.1 -O 121,192.0.2.0/24,{net}.1{routes}"
        ));
        eventually("dnsmasq listens", || router.sh("ss -Hlun sport = :67").contains(":67"));
        client.sh("rm -f leased; busybox udhcpc -i router -fnq -T 1 -t 20 -O 121 -s ./lease; test -e leased");
    }

    fn advertise(&mut self) {
        let Hotel { client, router, .. } = &self.hotel;
        let route = self.random.choice(ADVERTISED).unwrap();
        router.write("radvd.conf", format!(
            "interface client {{ AdvSendAdvert on; prefix fd01::/64 {{}}; route {route} {{}}; }};"
        ));
        client.sh(format!("ip -6 route flush exact {route}"));
        self.radvd = None;
        self.radvd =
            Some(router.spawn(
                "rm -f /run/radvd.pid; exec radvd -n -m none -C radvd.conf -p /run/radvd.pid",
            ));
        eventually("the route is taken", || {
            client.sh(format!("ip -6 route show exact {route}")).contains("proto ra")
        });
    }
}

/// How many packets of those that the rule forbids the wire has carried, and of the tunnel's own.
fn count(wire: &mut Capture, is_full: bool) -> (usize, usize) {
    let targets: [IpAddr; 4] = TARGETS.map(|target| target.parse::<SocketAddr>().unwrap().ip());
    let packets = wire.take();
    let to_port = |packet: &lab::Packet, port| packet.udp().is_some_and(|(_, to, _)| to == port);
    let is_forbidden =
        |it: &&lab::Packet| targets.contains(&it.destination) || (is_full && to_port(it, 53));
    (
        packets.iter().filter(is_forbidden).count(),
        packets.iter().filter(|it| to_port(it, 51820)).count(),
    )
}

/// Gives the first event that let something out.
fn first_leak(allowed: &str, lines: &str) -> Option<String> {
    let number = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let (seed, events) = (number("PQWG_SEED", 1), number("PQWG_EVENTS", 30));
    let mut trial = Trial::new(allowed, lines, seed);
    let (is_full, is_over) = (allowed == FULL, AtomicBool::new(false));
    let mut wire = trial.hotel.router.capture("client");
    // The far end would pass a lookup for the router back to it.
    trial.hotel.server.sh(
        "nft 'table ip t { chain f { type filter hook forward priority 0; udp dport 53 drop; }; }'",
    );
    let socket = trial.hotel.client.udp("[::]:0");
    socket.set_nonblocking(true).unwrap();

    thread::scope(|scope| {
        scope.spawn(|| {
            let lookups = (1..9).map(|network| format!("192.168.{network}.1:53"));
            let targets = TARGETS.map(String::from).into_iter().chain(lookups);
            let targets: Vec<SocketAddr> = targets.map(|target| target.parse().unwrap()).collect();
            while !is_over.load(Ordering::Relaxed) {
                targets.iter().for_each(|target| drop(socket.send_to(b"a secret", target)));
                thread::sleep(Duration::from_millis(2));
            }
        });
        let _stop = Stop(&is_over);
        let mut carried = 0;
        for number in 1..=events {
            let event = trial.mishap();
            let (forbidden, tunnelled) = count(&mut wire, is_full);
            if forbidden > 0 {
                return Some(format!(
                    "{forbidden} packets at event {number} ({event}) of seed {seed}"
                ));
            }
            carried += tunnelled;
        }
        trial.hotel.client.reach("10.7.0.1");
        println!("{events} events, {carried} datagrams of the tunnel's, none forbidden");
        assert!(carried > 0, "the capture is deaf");
        None
    })
}

/// Ends the traffic, also when a check fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn a_default_full_tunnel_leaks_nothing() {
    lab::run(&NEEDS, || assert_eq!(first_leak(FULL, ""), None));
}

#[test]
fn a_default_split_tunnel_leaks_nothing() {
    lab::run(&NEEDS, || assert_eq!(first_leak(SPLIT, ""), None));
}

#[test]
fn without_the_switch_both_do_leak() {
    lab::run(&NEEDS, || {
        for allowed in [FULL, SPLIT] {
            println!("{}", first_leak(allowed, "KillSwitch = false").expect("a leak"));
        }
    });
}
