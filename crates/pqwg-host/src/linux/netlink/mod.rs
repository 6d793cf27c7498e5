//! Links, addresses, routes and rules, over a blocking rtnetlink socket.

mod links;
mod routes;
mod rules;

use std::io;

use netlink_packet_core::{NLM_F_ACK, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Message};
use netlink_sys::{Socket, protocols::NETLINK_ROUTE};
pub(super) use routes::{Route, Routes};
pub(super) use rules::SeenRule;

/// Requests in one send. The kernel answers only those that fail, and all of those answers must fit
/// in the smallest receive buffer in use.
const BATCH: usize = 128;

/// The routing of the network namespace in which it was opened.
pub struct Netlink(Socket);

/// The request of a batch that failed.
pub(super) struct Refusal {
    pub(super) index: usize,
    pub(super) cause: io::Error,
}

impl Netlink {
    /// Opens a socket in the calling thread's network namespace.
    pub fn open() -> io::Result<Self> {
        let mut socket = Socket::new(NETLINK_ROUTE)?;
        socket.bind_auto()?;
        // Lets the kernel filter dumps. Before Linux 4.20 only our own filters apply.
        let _ = socket.set_netlink_get_strict_chk(true);
        Ok(Self(socket))
    }

    fn change(&self, message: Message, flags: u16, harmless: &[i32]) -> io::Result<()> {
        self.change_all([message].into_iter(), flags, harmless).map_err(|refusal| refusal.cause)
    }

    /// Asks for one acknowledgement a batch: the kernel works in order, so the last stands for all.
    fn change_all(
        &self,
        messages: impl ExactSizeIterator<Item = Message>,
        flags: u16,
        harmless: &[i32],
    ) -> Result<(), Refusal> {
        let count = messages.len();
        let mut batch = Vec::new();
        for (index, message) in messages.enumerate() {
            let last = index + 1 == count || (index + 1) % BATCH == 0;
            append(&mut batch, message, if last { flags | NLM_F_ACK } else { flags }, index);
            if !last {
                continue;
            }
            let mut refusal = None;
            self.exchange(&batch, |answer| {
                let answered = answer.header.sequence_number as usize;
                if let NetlinkPayload::Error(error) = answer.payload
                    && error.code.is_some_and(|code| !harmless.contains(&-code.get()))
                {
                    refusal.get_or_insert(Refusal { index: answered, cause: error.to_io() });
                }
                answered == index
            })
            .map_err(|cause| Refusal { index, cause })?;
            refusal.map_or(Ok(()), Err)?;
            batch.clear();
        }
        Ok(())
    }

    fn query(&self, message: Message, flags: u16, mut each: impl FnMut(Message)) -> io::Result<()> {
        let mut request = Vec::new();
        append(&mut request, message, flags, 0);
        let mut code = 0;
        self.exchange(&request, |answer| {
            match answer.payload {
                NetlinkPayload::InnerMessage(message) => {
                    each(message);
                    return false;
                }
                NetlinkPayload::Error(error) => code = error.raw_code(),
                NetlinkPayload::Done(done) => code = done.code,
                _ => return false,
            }
            true
        })?;
        if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(-code)) }
    }

    /// Sends, then reads answers until `is_last` says so.
    fn exchange(
        &self,
        requests: &[u8],
        mut is_last: impl FnMut(NetlinkMessage<Message>) -> bool,
    ) -> io::Result<()> {
        self.0.send(requests, 0)?;
        loop {
            let (datagram, _) = self.0.recv_from_full()?;
            let mut rest = &datagram[..];
            while let Some(length) = rest.first_chunk().map(|b| u32::from_ne_bytes(*b) as usize) {
                match NetlinkMessage::deserialize(rest).map(&mut is_last) {
                    Ok(true) => return Ok(()),
                    Ok(false) => {}
                    // Someone else's exotic route or device, which the parser does not know.
                    Err(error) => log::debug!("skipping a netlink message: {error}"),
                }
                rest = rest.get(length.max(1).next_multiple_of(4)..).unwrap_or_default();
            }
        }
    }
}

fn family(ipv6: bool) -> AddressFamily {
    if ipv6 { AddressFamily::Inet6 } else { AddressFamily::Inet }
}

fn append(buffer: &mut Vec<u8>, message: Message, flags: u16, sequence: usize) {
    let mut message = NetlinkMessage::from(message);
    message.header.flags = NLM_F_REQUEST | flags;
    message.header.sequence_number = sequence as u32;
    message.finalize();
    let start = buffer.len();
    buffer.resize(start + message.buffer_len(), 0);
    message.serialize(&mut buffer[start..]);
}
