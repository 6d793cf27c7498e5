//! A long path for UDP. It is a relay, so it needs nothing of the kernel.

use std::collections::VecDeque;
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{setsockopt, sockopt};

use crate::lab::Host;

/// In each direction.
const DELAY: Duration = Duration::from_millis(50);
/// What may wait at the bottleneck.
const QUEUE: Duration = Duration::from_millis(100);

/// What holds in each direction.
#[derive(Clone, Copy)]
pub struct Quality {
    pub bits_a_second: f64,
    pub loss: f64,
}

/// Ended when dropped.
pub struct Link {
    pub address: SocketAddr,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

struct Direction {
    /// When the bottleneck will have passed all that it has taken.
    free_at: Instant,
    on_the_way: VecDeque<(Instant, Vec<u8>)>,
}

impl Link {
    /// Leads to `server`, for one client.
    pub fn new(host: &Host, server: SocketAddr, quality: Quality, seed: u64) -> Result<Self> {
        let socket = host.within(|| Ok(UdpSocket::bind((host.outer(), 0))?))?;
        socket.set_nonblocking(true)?;
        setsockopt(&socket, sockopt::RcvBufForce, &(16 << 20))?;
        let (address, stop) = (socket.local_addr()?, Arc::new(AtomicBool::new(false)));
        let stopped = stop.clone();
        let thread = thread::spawn(move || relay(&socket, server, quality, seed, &stopped));
        Ok(Self { address, stop, thread: Some(thread) })
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn relay(socket: &UdpSocket, server: SocketAddr, quality: Quality, seed: u64, stop: &AtomicBool) {
    let direction = || Direction { free_at: Instant::now(), on_the_way: VecDeque::new() };
    let (mut directions, mut ends) = ([direction(), direction()], [server; 2]);
    let (mut random, mut buffer) = (fastrand::Rng::with_seed(seed), [0; 2048]);
    while !stop.load(Relaxed) {
        let _ = poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLIN)], 1_u8);
        let now = Instant::now();
        while let Ok((len, from)) = socket.recv_from(&mut buffer) {
            let side = usize::from(from == server);
            ends[1 - side] = from;
            let Direction { free_at, on_the_way } = &mut directions[side];
            if random.f64() >= quality.loss && *free_at < now + QUEUE {
                *free_at = now.max(*free_at)
                    + Duration::from_secs_f64(8.0 * len as f64 / quality.bits_a_second);
                on_the_way.push_back((*free_at + DELAY, buffer[..len].to_vec()));
            }
        }
        for (direction, to) in directions.iter_mut().zip(ends) {
            while let Some((_, datagram)) =
                direction.on_the_way.pop_front_if(|(due, _)| *due <= now)
            {
                let _ = socket.send_to(&datagram, to);
            }
        }
    }
}
