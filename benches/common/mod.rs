//! Two devices joined in memory.

use std::net::SocketAddr;
use std::time::Duration;

use pqwg_proto::{
    Arrival, ClassicPrivateKey, Device, IpNet, Now, Outgoing, Output, PeerSettings, PrivateKey,
    Protocol, Received, Transmit,
};

/// WireGuard's initiation, and InitHello.
const HELLO_TYPES: [u8; 2] = [1, 0x11];

pub struct Pair {
    pub devices: [Device; 2],
    pub now: Now,
    packets: Vec<Received>,
}

pub fn address(side: usize) -> SocketAddr {
    ([192, 0, 2, 1 + side as u8], 51820).into()
}

/// An IPv4 packet of `len` bytes from side 0 to side 1.
pub fn packet(len: usize) -> Vec<u8> {
    let [high, low] = (len as u16).to_be_bytes();
    let mut packet = vec![0x45, 0, high, low, 0, 0, 0, 0, 64, 253, 0, 0, 10, 7, 0, 1, 10, 7, 0, 2];
    packet.resize(len, 0);
    packet
}

pub fn random() -> [u8; 32] {
    let mut bytes = [0; 32];
    assert!(getrandom::fill(&mut bytes).is_ok());
    bytes
}

impl Pair {
    pub fn new(protocol: Protocol) -> Self {
        let now = Now { monotonic: Duration::ZERO, unix: Duration::from_secs(1_800_000_000) };
        let mut devices = [Device::new(random), Device::new(random)];
        let keys = devices.each_mut().map(|device| match protocol {
            Protocol::Classic => {
                let key = ClassicPrivateKey::from_bytes(random());
                device.set_classic_private_key(now, Some(&key));
                key.public_key()
            }
            Protocol::PostQuantum(suite) => {
                let key = PrivateKey::from_bytes(random());
                device.set_private_key(now, Some(&key));
                key.public_key(suite)
            }
        });
        for (other, key) in keys.iter().flatten().enumerate() {
            let device = &mut devices[1 - other];
            device.set_peer(now, key, &PeerSettings::default());
            device.set_endpoint(now, key.fingerprint(), Some(address(other)));
            device.set_allowed_ip(
                IpNet::from(std::net::IpAddr::from([10, 7, 0, 1 + other as u8])),
                Some(key.fingerprint()),
            );
        }
        Self { devices, now, packets: Vec::new() }
    }

    /// Waits until no session may send, then carries a packet, which takes exactly one handshake.
    pub fn connect(&mut self) {
        // Without the keepalive that falls due in between, timers would start further handshakes.
        for seconds in [11, 165] {
            assert_eq!(self.settle(), [0, 0]);
            self.now.monotonic += Duration::from_secs(seconds);
            self.now.unix += Duration::from_secs(seconds);
        }
        self.packets.clear();
        let mut outgoing = Outgoing::default();
        let sent = self.devices[0].data_plane().send(self.now, &packet(20), &mut outgoing);
        assert!(sent.is_ok() && outgoing.transmits.is_empty());
        assert_eq!(self.settle(), [1, 0]);
        assert_eq!(self.packets.len(), 1);
    }

    /// Carries datagrams until there are none. Returns how often each side sent hellos.
    fn settle(&mut self) -> [usize; 2] {
        let (mut hellos, mut is_quiet) = ([0; 2], false);
        while !std::mem::replace(&mut is_quiet, true) {
            for us in [0, 1] {
                let mut has_greeted = false;
                // Datagrams become jobs, and jobs become datagrams.
                for _ in 0..2 {
                    self.devices[us].run_jobs(self.now);
                    while let Some(output) = self.devices[us].poll(self.now) {
                        if let Output::Transmit(transmit) = output {
                            has_greeted |= HELLO_TYPES.contains(&transmit.datagram[0]);
                            is_quiet = false;
                            self.carry(us, transmit);
                        }
                    }
                }
                hellos[us] += usize::from(has_greeted);
            }
        }
        hellos
    }

    fn carry(&mut self, from: usize, mut transmit: Transmit) {
        let len = transmit.datagram.len();
        self.devices[1 - from].data_plane().open(
            self.now,
            Arrival::new(address(from).into(), len),
            &mut transmit.datagram,
            &mut self.packets,
        );
    }
}
