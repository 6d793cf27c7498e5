use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use super::key_pair;
use crate::platform::*;
use crate::status::*;
use crate::tunnel::*;
use crate::{PqwgError, TunnelConfig};

const PATIENCE: Duration = Duration::from_secs(60);
/// On loopback too, but only the resolver's answer is where the server is expected.
const UNTRANSLATED: &str = "127.0.0.64";
const PHONE: u8 = 2;
const SERVER: u8 = 1;

#[derive(Default)]
struct App {
    cannot_protect: bool,
    protected: AtomicUsize,
    packets: AtomicUsize,
    batches: AtomicUsize,
    /// A tunnel to stop from within `deliver`, and how that went.
    to_stop: OnceLock<Weak<Tunnel>>,
    stopped: OnceLock<Result<(), PqwgError>>,
}

impl Platform for App {
    fn protect(&self, _: i32) -> Result<bool, PlatformError> {
        self.protected.fetch_add(1, SeqCst);
        Ok(!self.cannot_protect)
    }

    fn resolve(&self, host: String) -> Result<Vec<String>, PlatformError> {
        match host.as_str() {
            "server.test" | UNTRANSLATED => Ok(vec!["127.0.0.1".into()]),
            _ => Err(PlatformError::Failed { reason: "no such name".into() }),
        }
    }
}

impl PacketSink for App {
    fn deliver(&self, packets: Vec<Vec<u8>>) -> Result<(), PlatformError> {
        if let Some(tunnel) = self.to_stop.get().and_then(Weak::upgrade) {
            self.stopped.get_or_init(|| tunnel.stop());
        }
        self.batches.fetch_add(1, SeqCst);
        self.packets.fetch_add(packets.len(), SeqCst);
        Ok(())
    }
}

struct End {
    app: Arc<App>,
    tunnel: Arc<Tunnel>,
}

impl End {
    fn start(config: Arc<TunnelConfig>) -> Self {
        let app = Arc::<App>::default();
        let options = TunnelOptions { entropy: Some(vec![0; 32]), ..TunnelOptions::default() };
        let tunnel = Tunnel::over_packets(app.clone(), config, app.clone(), options).unwrap();
        Self { app, tunnel: tunnel.into() }
    }

    fn peer(&self) -> PeerStatus {
        self.tunnel.status().unwrap().peers.remove(0)
    }

    fn send_to(&self, other: &Self, packet: &[u8], count: usize) {
        let expected = other.app.packets.load(SeqCst) + count;
        assert!(self.tunnel.send(vec![packet.to_vec(); count]).unwrap().is_empty());
        eventually("the packets arrive", || other.app.packets.load(SeqCst) == expected);
    }
}

/// A server, and the config of its phone with more lines at the end.
fn server() -> (End, impl Fn(&str) -> Arc<TunnelConfig>) {
    let ((server_key, server_public), (phone_key, phone_public)) = (key_pair(), key_pair());
    let text = format!("[Peer]\nPublicKey = {phone_public}\nAllowedIPs = 10.0.0.{PHONE}");
    let server = End::start(TunnelConfig::new(text, Some(server_key)).unwrap().into());
    let port = server.tunnel.status().unwrap().listen_port;
    let config = move |more: &str| {
        let text = format!(
            "[Peer]\nPublicKey = {server_public}\nAllowedIPs = 10.0.0.{SERVER}\n\
             Endpoint = server.test:{port}\n{more}"
        );
        Arc::new(TunnelConfig::new(text, Some(phone_key.clone())).unwrap())
    };
    (server, config)
}

fn packet(from: u8, to: u8) -> Vec<u8> {
    let mut packet = vec![0x45, 0, 5, 0, 0, 0, 0, 0, 64, 17, 0, 0, 10, 0, 0, from, 10, 0, 0, to];
    packet.resize(1280, 7);
    packet
}

fn eventually(what: &str, condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "timed out until {what}");
        std::thread::sleep(Duration::from_micros(200));
    }
}

#[test]
fn batches_pass_and_a_session_outlives_every_change() {
    let (server, config) = server();
    let phone = End::start(config(""));
    phone.send_to(&server, &packet(PHONE, SERVER), 1);
    server.send_to(&phone, &packet(SERVER, PHONE), 32);
    assert_eq!(phone.tunnel.send(vec![packet(PHONE, 9)]).unwrap().len(), 1, "an ICMP error");

    let periods = || (phone.peer().rekey_after, phone.peer().keepalive);
    phone.tunnel.change(config("PersistentKeepalive = 25")).unwrap();
    assert_eq!(periods(), (120, 25));
    phone.tunnel.set_low_power(true).unwrap();
    phone.tunnel.sleep().unwrap();
    assert_eq!(periods(), (300, 0));
    let refused = phone.tunnel.change(config("Via = nobody"));
    assert!(matches!(refused, Err(PqwgError::InvalidConfig { .. })));
    phone.tunnel.wake().unwrap();
    assert_eq!(periods(), (300, 25));
    phone.send_to(&server, &packet(PHONE, SERVER), 32);
    assert!(phone.peer().has_session && phone.peer().problem.is_none());

    (0..2).for_each(|_| phone.tunnel.stop().unwrap());
    assert_eq!(phone.tunnel.status().err(), Some(PqwgError::Stopped));
    eventually("the app is let go", || Arc::strong_count(&phone.app) == 1);
}

#[test]
fn a_descriptor_carries_packets_and_stays_the_apps() {
    let ((server, config), app) = (server(), Arc::<App>::default());
    let start = |fd| Tunnel::over_descriptor(fd, config(""), app.clone(), TunnelOptions::default());
    assert!(matches!(start(-1), Err(PqwgError::Unavailable { .. })));
    let (system, device) = UnixDatagram::pair().unwrap();
    let tunnel = start(device.as_raw_fd()).unwrap();
    system.send(&packet(PHONE, SERVER)).unwrap();
    eventually("the packet arrives", || server.app.packets.load(SeqCst) == 1);
    server.tunnel.send(vec![packet(SERVER, PHONE)]).unwrap();
    let mut buffer = [0; 2000];
    system.set_read_timeout(Some(PATIENCE)).unwrap();
    let len = system.recv(&mut buffer).unwrap();
    assert_eq!(buffer[..len], packet(SERVER, PHONE));
    assert!(matches!(tunnel.send(Vec::new()), Err(PqwgError::Misuse { .. })));
    drop(tunnel);
    device.send(b"still open").unwrap();
}

#[test]
fn every_socket_is_protected_or_not_used() {
    let (_server, config) = server();
    let phone = End::start(config(""));
    assert_eq!(phone.app.protected.load(SeqCst), 1);
    let app = Arc::new(App { cannot_protect: true, ..App::default() });
    let refused = Tunnel::over_packets(app.clone(), config(""), app, TunnelOptions::default());
    assert!(refused.err().unwrap().to_string().contains("could not protect"));
}

#[test]
fn an_address_goes_through_the_resolver_only_on_request() {
    let (_server, config) = server();
    for (resolve_addresses, expected) in [(true, "127.0.0.1:9"), (false, "127.0.0.64:9")] {
        let (app, config) = (Arc::<App>::default(), config("Endpoint = 127.0.0.64:9"));
        let options = TunnelOptions { resolve_addresses, ..TunnelOptions::default() };
        let tunnel = Tunnel::over_packets(app.clone(), config, app, options).unwrap();
        let endpoint = || tunnel.status().unwrap().peers.remove(0).endpoint;
        eventually("there is an endpoint", || endpoint().is_some());
        assert_eq!(endpoint().unwrap(), expected);
    }
}

#[test]
fn the_status_gives_the_resolvers_reason() {
    let (_server, config) = server();
    let phone = End::start(config("Endpoint = other.test:1"));
    eventually("the lookup fails", || {
        phone.peer().problem.is_some_and(|problem| {
            problem.kind == ProblemKind::Unresolved && problem.reason.contains("no such name")
        })
    });
}

#[test]
fn a_callback_that_stops_its_tunnel_gets_an_error_and_no_deadlock() {
    let (server, config) = server();
    server.app.to_stop.set(Arc::downgrade(&server.tunnel)).unwrap();
    End::start(config("")).send_to(&server, &packet(PHONE, SERVER), 1);
    assert!(matches!(server.app.stopped.get(), Some(Err(PqwgError::Misuse { .. }))));
}

/// Runs itself again, alone in a process, so that the other tests' memory does not count.
#[test]
#[cfg(target_os = "linux")]
fn both_ends_under_load_stay_within_15_mib() {
    if std::env::var_os("PQWG_TEST_ALONE").is_none() {
        let mut alone = std::process::Command::new(std::env::current_exe().unwrap());
        alone.env("PQWG_TEST_ALONE", "1").args(["within_15_mib", "--nocapture"]);
        let output = alone.output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.success() && said.contains("1 passed"), "{said}");
        return println!("{said}");
    }
    let (server, config) = server();
    let phone = End::start(config(""));
    let (up, down) = (packet(PHONE, SERVER), packet(SERVER, PHONE));
    phone.send_to(&server, &up, 1);
    for _ in 0..500 {
        phone.send_to(&server, &up, 64);
        server.send_to(&phone, &down, 64);
    }
    let [packets, batches] = [&phone.app.packets, &phone.app.batches].map(|it| it.load(SeqCst));
    println!("{packets} packets arrived in {batches} calls");
    // And with no regard for what the other end can take.
    for _ in 0..500 {
        phone.tunnel.send(vec![up.clone(); 64]).unwrap();
        server.tunnel.send(vec![down.clone(); 64]).unwrap();
    }
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let kib = |field| -> u64 {
        status.split(field).nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
    };
    // iOS does not count code, which it can page out.
    let (peak, code) = (kib("VmHWM:"), kib("RssFile:"));
    println!("peak {peak} KiB, of which {code} KiB is code");
    assert!(peak - code < 15 << 10);
}
