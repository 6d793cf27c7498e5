//! The stage that needs no privilege: we play both hosts' IP stacks, over socket pairs.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::process::{Child, Command};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nix::sys::socket::{setsockopt, sockopt};

use super::packet::{self, ECHO_REPLY, ECHO_REQUEST, EXPERIMENT, ICMP, IP_HEADER_LEN};
use super::{MTU, PATIENCE, Side, Stage, TRANSFER_TIME, pattern};

/// Packets in flight: few enough for every buffer on the way, since nothing here resends.
const WINDOW: usize = 32;

/// Our end and the daemon's end of each side's device.
pub(super) struct Loopback([(UnixDatagram, UnixDatagram); 2]);

impl Loopback {
    pub(super) fn new() -> Result<Self> {
        let pair = || {
            let (ours, theirs) = UnixDatagram::pair()?;
            ours.set_read_timeout(Some(PATIENCE))?;
            for socket in [&ours, &theirs] {
                // macOS starts with room for two packets.
                setsockopt(socket, sockopt::RcvBuf, &(256 << 10))?;
                setsockopt(socket, sockopt::SndBuf, &(256 << 10))?;
            }
            anyhow::Ok((ours, theirs))
        };
        Ok(Self([pair()?, pair()?]))
    }

    fn device(&self, side: Side) -> &UnixDatagram {
        &self.0[side as usize].0
    }

    fn receive<'a>(&self, side: Side, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
        let len = self.device(side).recv(buffer).context("a packet was lost")?;
        Ok(&buffer[..len])
    }
}

impl Stage for Loopback {
    fn transport(&self) -> &'static str {
        "IP packets"
    }

    fn spawn(&self, side: Side, daemon: &mut Command) -> Result<Child> {
        // Unlike the original, a duplicate stays open across exec.
        let inherited = nix::unistd::dup(&self.0[side as usize].1)?;
        Ok(daemon.arg("--tun-fd").arg(inherited.as_raw_fd().to_string()).spawn()?)
    }

    fn raise(&self, _: Side) -> Result<()> {
        Ok(())
    }

    fn outer_socket(&self) -> Result<UdpSocket> {
        UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot use the loopback interface")
    }

    fn ping(&self, sequence: u16) -> Result<()> {
        let legs =
            [(Side::Client, Side::Server, ECHO_REQUEST), (Side::Server, Side::Client, ECHO_REPLY)];
        for (from, to, kind) in legs {
            let sent = packet::ip(from, to, ICMP, &packet::echo(kind, sequence));
            self.device(from).send(&sent)?;
            ensure!(self.receive(to, &mut [0; MTU + 1])? == sent, "a packet arrived changed");
        }
        Ok(())
    }

    fn transfer(&self) -> Result<usize> {
        let (pattern, start) = (pattern(), Instant::now());
        let mut payloads = pattern.chunks(MTU - IP_HEADER_LEN).cycle();
        let (mut in_flight, mut checked) = (VecDeque::new(), 0);
        let mut buffer = [0; MTU + 1];
        loop {
            let room = if start.elapsed() < TRANSFER_TIME { WINDOW - in_flight.len() } else { 0 };
            for payload in payloads.by_ref().take(room) {
                let sent = packet::ip(Side::Client, Side::Server, EXPERIMENT, payload);
                self.device(Side::Client).send(&sent)?;
                in_flight.push_back(sent);
            }
            if in_flight.is_empty() {
                return Ok(checked);
            }
            let received = self.receive(Side::Server, &mut buffer)?;
            let position = in_flight.iter().position(|sent| sent == received);
            in_flight.remove(position.context("a packet arrived changed")?);
            checked += received.len() - IP_HEADER_LEN;
        }
    }
}
