//! Two peers make a handshake and pass a packet, all in memory.

use std::error::Error;
use std::net::SocketAddr;
use std::time::{Duration, UNIX_EPOCH};

use pqwg_proto::{Arrival, Device, Now, Outgoing, Output, PeerSettings, PrivateKey, Suite};

fn random() -> [u8; 32] {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).unwrap_or_else(|_| std::process::abort());
    bytes
}

fn main() -> Result<(), Box<dyn Error>> {
    let now = Now { monotonic: Duration::ZERO, unix: UNIX_EPOCH.elapsed()? };
    let keys = [PrivateKey::from_bytes(random()), PrivateKey::from_bytes(random())];
    let addresses: [SocketAddr; 2] = ["192.0.2.1:51820".parse()?, "192.0.2.2:51820".parse()?];
    let mut devices = [Device::new(random), Device::new(random)];
    for (us, them, their_ip) in [(0, 1, "10.7.0.2/32"), (1, 0, "10.7.0.1/32")] {
        let peer = keys[them].public_key(Suite::default())?;
        devices[us].set_private_key(now, Some(&keys[us]));
        devices[us].set_peer(now, &peer, &PeerSettings::default());
        devices[us].set_endpoint(now, peer.fingerprint(), Some(addresses[them]));
        devices[us].set_allowed_ip(their_ip.parse()?, Some(peer.fingerprint()));
    }

    // With no session yet, the packet waits and a handshake starts.
    let packet =
        [&[0x45, 0, 0, 25, 0, 0, 0, 0, 64, 253, 0, 0, 10, 7, 0, 1, 10, 7, 0, 2][..], b"hello"]
            .concat();
    let mut outgoing = Outgoing::default();
    devices[0].data_plane().send(now, &packet, &mut outgoing)?;

    for (us, them) in [(0, 1), (1, 0)].into_iter().cycle().take(10) {
        devices[us].run_jobs(now);
        devices[us].data_plane().flush(now, &mut outgoing);
        while let Some(output) = devices[us].poll(now) {
            if let Output::Transmit(transmit) = output {
                outgoing.transmits.push(transmit);
            }
        }
        for mut transmit in outgoing.transmits.drain(..) {
            let (len, mut packets) = (transmit.datagram.len(), Vec::new());
            println!("{} -> {}: {len} bytes", addresses[us], addresses[them]);
            devices[them].data_plane().open(
                now,
                Arrival::new(addresses[us].into(), len),
                &mut transmit.datagram,
                &mut packets,
            );
            if packets.iter().any(|received| received.bytes(&transmit.datagram) == packet) {
                println!("the packet arrived");
                return Ok(());
            }
        }
    }
    Err("the packet did not arrive".into())
}
