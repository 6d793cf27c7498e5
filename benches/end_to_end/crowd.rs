//! Many clients in one thread, each with its own key and its own loopback address.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::os::fd::AsFd;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Result, ensure};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use pqwg_proto::{Arrival, Device, Now, Output, PeerSettings, PrivateKey, PublicKey};

use crate::lab::PORT;

const SERVER: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), PORT);

/// Has every client send its hello at the same moment, and returns when that was, once all have a session.
pub fn connect(keys: impl Iterator<Item = PrivateKey>, server: &PublicKey) -> Result<Instant> {
    let (_, limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, limit, limit)?;
    let unix = UNIX_EPOCH.elapsed()?;
    let at = |monotonic| Now { monotonic, unix: unix + monotonic };

    let (mut devices, mut sockets) = (Vec::new(), Vec::new());
    for (key, address) in keys.zip(Ipv4Addr::new(127, 1, 0, 0).to_bits()..) {
        let (mut device, now) =
            (Device::new(|| std::array::from_fn(|_| fastrand::u8(..))), at(Duration::ZERO));
        let mut settings = PeerSettings::default();
        settings.persistent_keepalive = 25;
        device.set_private_key(now, Some(&key));
        device.set_peer(now, server, &settings);
        device.set_endpoint(now, server.fingerprint(), Some(SERVER));
        device.run_jobs(now);
        devices.push(device);
        let socket = UdpSocket::bind((Ipv4Addr::from_bits(address), 0))?;
        socket.set_nonblocking(true)?;
        sockets.push(socket);
    }

    let start = Instant::now();
    let mut watched: Vec<_> =
        sockets.iter().map(|socket| PollFd::new(socket.as_fd(), PollFlags::POLLIN)).collect();
    let (mut waiting, mut buffer, mut is_first_pass) = (devices.len(), [0; 1500], true);
    while waiting > 0 {
        ensure!(start.elapsed() < Duration::from_secs(60), "{waiting} clients did not connect");
        for ((device, socket), watched) in devices.iter_mut().zip(&sockets).zip(&watched) {
            let (now, is_readable) = (at(start.elapsed()), watched.any() == Some(true));
            if !is_first_pass
                && !is_readable
                && device.deadline().is_none_or(|deadline| deadline > now.monotonic)
            {
                continue;
            }
            while is_readable && let Ok(len) = socket.recv(&mut buffer) {
                device.data_plane().open(
                    now,
                    Arrival::new(SERVER.into(), len),
                    &mut buffer[..len],
                    &mut Vec::new(),
                );
            }
            // Datagrams become jobs, and jobs become datagrams.
            for _ in 0..2 {
                device.run_jobs(now);
                while let Some(output) = device.poll(now) {
                    match output {
                        Output::Transmit(transmit) => {
                            _ = socket.send_to(&transmit.datagram, SERVER)?
                        }
                        Output::Established(_) => waiting -= 1,
                        _ => {}
                    }
                }
            }
        }
        is_first_pass = false;
        poll(&mut watched, 10_u8)?;
    }
    Ok(start)
}
