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
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Crowd {
    devices: Vec<Device>,
    sockets: Vec<UdpSocket>,
    /// The UDP payload that each has sent and received.
    pub bytes: Vec<usize>,
    /// Their clocks stand until the first run.
    start: Option<Instant>,
    unix: Duration,
}

/// Has every client send its hello at the same moment, and returns when that was, once all have a session.
pub fn connect(keys: impl Iterator<Item = PrivateKey>, server: &PublicKey) -> Result<Instant> {
    let mut settings = PeerSettings::default();
    settings.persistent_keepalive = 25;
    let mut crowd = Crowd::new(keys, server, &settings)?;
    let start = Instant::now();
    crowd.run(|_, _, _, output| Ok(matches!(output, Output::Established(_))))?;
    Ok(start)
}

impl Crowd {
    /// Its sockets are in the caller's network namespace.
    pub fn new(
        keys: impl Iterator<Item = PrivateKey>,
        server: &PublicKey,
        settings: &PeerSettings,
    ) -> Result<Self> {
        let (_, limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, limit, limit)?;
        let now = Now { monotonic: Duration::ZERO, unix: UNIX_EPOCH.elapsed()? };
        let (mut devices, mut sockets) = (Vec::new(), Vec::new());
        for (key, address) in keys.zip(Ipv4Addr::new(127, 1, 0, 0).to_bits()..) {
            let mut device = Device::new(|| std::array::from_fn(|_| fastrand::u8(..)));
            device.set_private_key(now, Some(&key));
            device.set_peer(now, server, settings);
            device.set_endpoint(now, server.fingerprint(), Some(SERVER));
            device.run_jobs(now);
            devices.push(device);
            let socket = UdpSocket::bind((Ipv4Addr::from_bits(address), 0))?;
            socket.set_nonblocking(true)?;
            sockets.push(socket);
        }
        Ok(Self { bytes: vec![0; devices.len()], devices, sockets, start: None, unix: now.unix })
    }

    /// Gives `take` each client's outputs but its datagrams, until it has said of each that it is done.
    pub fn run(
        &mut self,
        mut take: impl FnMut(usize, &mut Device, Now, Output) -> Result<bool>,
    ) -> Result<()> {
        let (began, start) = (Instant::now(), *self.start.get_or_insert_with(Instant::now));
        let mut watched: Vec<_> =
            self.sockets.iter().map(|it| PollFd::new(it.as_fd(), PollFlags::POLLIN)).collect();
        let (mut is_done, mut is_first_pass) = (vec![false; self.devices.len()], true);
        let mut buffer = [0; 1500];
        while let waiting @ 1.. = is_done.iter().filter(|&&it| !it).count() {
            ensure!(began.elapsed() < PATIENCE, "{waiting} clients did not finish");
            for (at, (device, socket)) in self.devices.iter_mut().zip(&self.sockets).enumerate() {
                let monotonic = start.elapsed();
                let now = Now { monotonic, unix: self.unix + monotonic };
                let is_due = device.deadline().is_some_and(|deadline| deadline <= monotonic);
                if !is_first_pass && !is_due && watched[at].any() != Some(true) {
                    continue;
                }
                while let Ok(len) = socket.recv(&mut buffer) {
                    let arrival = Arrival::new(SERVER.into(), len);
                    device.data_plane().open(now, arrival, &mut buffer[..len], &mut Vec::new());
                    self.bytes[at] += len;
                }
                // Datagrams become jobs, and jobs become datagrams.
                for _ in 0..2 {
                    device.run_jobs(now);
                    while let Some(output) = device.poll(now) {
                        match output {
                            Output::Transmit(it) => {
                                self.bytes[at] += socket.send_to(&it.datagram, SERVER)?;
                            }
                            output => is_done[at] |= take(at, device, now, output)?,
                        }
                    }
                }
            }
            is_first_pass = false;
            poll(&mut watched, 10_u8)?;
        }
        Ok(())
    }
}
