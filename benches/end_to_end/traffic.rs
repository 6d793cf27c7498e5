//! Loads that run in this process. Unlike iperf3 they can be read at any moment, and end without
//! waiting for a full queue to drain.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::libc::linger;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{setsockopt, sockopt};

use crate::lab::Host;

/// A thread that moves bytes and counts them, until it is dropped.
pub struct Pump {
    bytes: Arc<AtomicU64>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<io::Result<()>>>,
}

#[derive(Clone, Copy)]
pub struct Progress(Instant, u64);

impl Pump {
    /// `step` must return within a few milliseconds.
    fn start(mut step: impl FnMut() -> io::Result<usize> + Send + 'static) -> Self {
        let (bytes, stop) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicBool::new(false)));
        let (counted, stopped) = (bytes.clone(), stop.clone());
        let thread = thread::spawn(move || {
            while !stopped.load(Relaxed) {
                counted.fetch_add(step()? as u64, Relaxed);
            }
            Ok(())
        });
        Self { bytes, stop, thread: Some(thread) }
    }

    pub fn progress(&self) -> Progress {
        Progress(Instant::now(), self.bytes.load(Relaxed))
    }

    /// In Mbit/s.
    pub fn megabits_since(&self, Progress(start, bytes): Progress) -> Result<f64> {
        ensure!(self.thread.as_ref().is_some_and(|it| !it.is_finished()), "the load broke off");
        Ok((self.bytes.load(Relaxed) - bytes) as f64 * 8e-6 / start.elapsed().as_secs_f64())
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// CUBIC streams, counted where they arrive. One thread sends them all and one receives, as in iperf3.
pub struct Streams {
    _sender: Pump,
    receiver: Pump,
    /// Where the receiver sees them come from.
    pub source: IpAddr,
}

impl Streams {
    pub fn start(from: &Host, to: &Host, address: &str, count: usize) -> Result<Self> {
        let listener = to.within(|| Ok(TcpListener::bind((address, 0))?))?;
        let (mut sending, mut receiving) = (Vec::new(), Vec::new());
        let address = listener.local_addr()?;
        for _ in 0..count {
            let connect = || Ok(TcpStream::connect_timeout(&address, Duration::from_secs(10))?);
            let stream = from.within(connect)?;
            setsockopt(&stream, sockopt::TcpCongestion, &"cubic".into())?;
            // What is unsent at the end must not run into the next measurement.
            setsockopt(&stream, sockopt::Linger, &linger { l_onoff: 1, l_linger: 0 })?;
            sending.push(stream);
            receiving.push(listener.accept()?.0);
        }
        Ok(Self {
            source: receiving[0].peer_addr()?.ip(),
            _sender: pump(sending, PollFlags::POLLOUT, |mut stream, bytes| stream.write(bytes))?,
            receiver: pump(receiving, PollFlags::POLLIN, |mut stream, bytes| stream.read(bytes))?,
        })
    }

    pub fn progress(&self) -> Progress {
        self.receiver.progress()
    }

    pub fn megabits_since(&self, start: Progress) -> Result<f64> {
        self.receiver.megabits_since(start)
    }

    /// Mbit/s over `length`, once `settling` has passed.
    pub fn megabits(&self, settling: Duration, length: Duration) -> Result<f64> {
        thread::sleep(settling);
        let start = self.progress();
        thread::sleep(length);
        self.megabits_since(start)
    }
}

fn pump(
    streams: Vec<TcpStream>,
    event: PollFlags,
    transfer: fn(&TcpStream, &mut [u8]) -> io::Result<usize>,
) -> Result<Pump> {
    streams.iter().try_for_each(|stream| stream.set_nonblocking(true))?;
    let mut buffer = vec![0; 128 << 10];
    Ok(Pump::start(move || {
        let mut waits: Vec<_> = streams.iter().map(|it| PollFd::new(it.as_fd(), event)).collect();
        poll(&mut waits, 10_u8)?;
        let ready = streams.iter().zip(&waits).filter(|(_, wait)| wait.any() == Some(true));
        ready
            .map(|(stream, _)| match transfer(stream, &mut buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
                result => result,
            })
            .sum()
    }))
}

/// Full UDP packets to the inner address of `to`, which heed no congestion. They are counted as sent.
pub fn flood(from: &Host, to: &Host, megabits: f64) -> Result<Pump> {
    const PAYLOAD: [u8; 1392] = [0; 1392];
    let sink = to.within(|| Ok(UdpSocket::bind((to.inner(), 0))?))?;
    let socket = from.within(|| Ok(UdpSocket::bind((from.inner(), 0))?))?;
    let (start, mut sent) = (Instant::now(), 0);
    Ok(Pump::start(move || {
        thread::sleep(Duration::from_millis(1));
        let due = (start.elapsed().as_secs_f64() * megabits / 8e-6) as usize / PAYLOAD.len();
        // After a stall it catches up in steps, and not in one burst.
        let (count, address) = ((due - sent).min(128), sink.local_addr()?);
        sent += count;
        (0..count).map(|_| socket.send_to(&PAYLOAD, address)).sum()
    }))
}
