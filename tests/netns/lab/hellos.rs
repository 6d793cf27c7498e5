//! Handshake datagrams made by the test itself.

use std::time::{Duration, UNIX_EPOCH};

use pqwg_proto::{Device, Now, Output, PeerSettings, PublicKey};

use super::Keys;

/// The datagrams of a genuine hello, without a psk, from one key to another.
pub fn hello(from: &Keys, to: &Keys) -> Vec<Vec<u8>> {
    let now = Now { monotonic: Duration::from_secs(1), unix: UNIX_EPOCH.elapsed().unwrap() };
    let mut device = Device::new(|| std::array::from_fn(|_| fastrand::u8(..)));
    device.set_private_key(now, from.private.parse().ok().as_ref());
    device.set_classic_private_key(now, from.private.parse().ok().as_ref());
    let mut settings = PeerSettings::default();
    settings.persistent_keepalive = 1;
    device.set_peer(now, &to.public.parse::<PublicKey>().unwrap(), &settings);
    device.set_endpoint(now, to.fingerprint, "127.0.0.1:1".parse().ok());
    device.run_jobs(now);
    let datagrams: Vec<_> = std::iter::from_fn(|| device.poll(now))
        .filter_map(|output| match output {
            Output::Transmit(transmit) => Some(transmit.datagram),
            _ => None,
        })
        .collect();
    assert!(!datagrams.is_empty());
    datagrams
}
