//! What the supervisor and the worker say to each other, without I/O.
//!
//! A frame is a length and then a message: one byte for its kind, and its fields. Both ends are the
//! same executable, so the format has no version. Descriptors travel only toward the worker.
//!
//! The worker confirms each order that [may carry any](Order::needs_receipt) with one byte, on a
//! connection of its own, so that a receipt never waits behind a report.

use std::io;
use std::net::SocketAddr;

use log::{Level, LevelFilter};
use pqwg_config::config::SecretBuffer;
use pqwg_proto::PresharedKey;
use pqwg_tunnel::parts::{Event, Framing, Options};

use super::confinement::Safeguard;

/// The most bytes in a message. Longer texts are cut to fit.
pub const MAX_MESSAGE: usize = 4096;
const MAX_TEXT: usize = 2048;
/// The most bytes of a state file, letter or reply in one message.
pub(super) const MAX_PIECE: usize = MAX_MESSAGE - 1;

/// Stands for an errand that the operator's settings call for. It means nothing by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub(super) u64);

/// All that the worker can say.
#[derive(Debug, PartialEq, Eq)]
pub enum Report {
    /// It is confined, but for these safeguards, and the tunnel runs.
    Ready(Vec<Safeguard>),
    /// A line for the log, with no control character. At `Level::Error` it says why the worker ends.
    Log(Level, String),
    /// It wants an errand run.
    Ask(Ticket),
    /// It wants an errand run with this exported key.
    Export(Ticket, PresharedKey),
    /// It made the system call with this number, and so is ending.
    Forbidden(u32),
    /// A piece of a new state file. An empty one ends it.
    History(Vec<u8>),
    /// A piece of a letter for the keeper.
    Letter(Vec<u8>),
}

/// All that the supervisor says.
pub(super) enum Order {
    /// A piece of the state file. Only these come before `Start`.
    History(Vec<u8>),
    /// It carries the packet device's queues, the UDP sockets, and last the connection for receipts.
    Start(Start),
    /// It carries a connection on which to serve the control socket's protocol.
    Serve,
    /// How an errand went. It carries the sockets that were opened.
    Answer(Ticket, io::Result<SecretBuffer>),
    /// A piece of a reply of the keeper's.
    Reply(Vec<u8>),
    Notify(Event),
    Stop,
}

pub(super) struct Start {
    pub(super) log: LevelFilter,
    /// The user and group to become.
    pub(super) ids: Option<(u32, u32)>,
    pub(super) queues: usize,
    pub(super) framing: Framing,
    pub(super) options: Options,
}

/// Bytes that are no message.
#[derive(Debug, thiserror::Error)]
#[error("a malformed message")]
pub struct Malformed;

/// The length of the message that follows a frame's first bytes.
pub fn message_len(header: [u8; 2]) -> Result<usize, Malformed> {
    Some(u16::from_le_bytes(header).into()).filter(|&len| len <= MAX_MESSAGE).ok_or(Malformed)
}

impl Report {
    const FORBIDDEN: u8 = 3;

    /// The whole frame.
    pub fn encode(&self) -> SecretBuffer {
        match self {
            Self::Ready(missing) => Writer::new(0).safeguards(missing).frame(),
            Self::Log(level, text) => Writer::new(1).put([*level as u8]).text(text).frame(),
            Self::Ask(ticket) => Writer::new(2).put(ticket.0.to_le_bytes()).frame(),
            Self::Export(ticket, key) => {
                Writer::new(4).put(ticket.0.to_le_bytes()).put(key.as_bytes()).frame()
            }
            Self::Forbidden(call) => Writer::new(Self::FORBIDDEN).put(call.to_le_bytes()).frame(),
            Self::History(piece) => Writer::new(5).put(piece).frame(),
            Self::Letter(piece) => Writer::new(6).put(piece).frame(),
        }
    }

    /// The frame of [`Self::Forbidden`] for a signal handler, which may not allocate.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub(crate) fn forbidden_frame(call: u32) -> [u8; 7] {
        let [a, b, c, d] = call.to_le_bytes();
        [5, 0, Self::FORBIDDEN, a, b, c, d]
    }

    /// Reads a message, without its length.
    pub fn decode(message: &[u8]) -> Result<Self, Malformed> {
        let mut fields = Reader(message);
        let report = match fields.byte()? {
            0 => Self::Ready(fields.safeguards()?),
            1 => Self::Log(fields.level()?.to_level().ok_or(Malformed)?, fields.text()?),
            2 => Self::Ask(Ticket(u64::from_le_bytes(fields.take()?))),
            4 => Self::Export(
                Ticket(u64::from_le_bytes(fields.take()?)),
                PresharedKey::from_bytes(fields.take()?),
            ),
            Self::FORBIDDEN => Self::Forbidden(fields.number()?),
            5 => Self::History(fields.rest(MAX_PIECE)?),
            6 => Self::Letter(fields.rest(MAX_PIECE)?),
            _ => return Err(Malformed),
        };
        fields.0.is_empty().then_some(report).ok_or(Malformed)
    }
}

impl Order {
    /// By kind, since descriptors for which the worker has no room are lost on the way.
    pub(super) fn needs_receipt(&self) -> bool {
        matches!(self, Self::Start(_) | Self::Serve | Self::Answer(_, Ok(_)))
    }

    pub(super) fn encode(&self) -> SecretBuffer {
        match self {
            Self::Start(Start { log, ids, queues, framing, options }) => {
                let (user, group) = ids.unwrap_or_default();
                Writer::new(0)
                    .put([*log as u8, ids.is_some().into()])
                    .put(user.to_le_bytes())
                    .put(group.to_le_bytes())
                    .put([*queues as u8, *framing as u8])
                    .put(options.mtu.to_le_bytes())
                    .put([options.data_threads as u8, options.handshake_threads as u8])
                    .put([options.offload, options.allow_classic].map(u8::from))
            }
            Self::Serve => Writer::new(1),
            Self::Answer(ticket, Ok(bytes)) => {
                Writer::new(2).put(ticket.0.to_le_bytes()).put(bytes)
            }
            Self::Answer(ticket, Err(error)) => Writer::new(3)
                .put(ticket.0.to_le_bytes())
                .put(error.raw_os_error().unwrap_or(0).to_le_bytes())
                .text(&error.to_string()),
            Self::Notify(Event::Mtu(mtu)) => Writer::new(4).put(mtu.to_le_bytes()),
            Self::Notify(Event::RoutesChanged(prefix)) => {
                Writer::new(5).text(&prefix.map(|it| it.to_string()).unwrap_or_default())
            }
            Self::Stop => Writer::new(6),
            Self::History(piece) => Writer::new(7).put(piece),
            Self::Notify(Event::Restored) => Writer::new(8),
            Self::Reply(piece) => Writer::new(9).put(piece),
        }
        .frame()
    }

    pub(super) fn decode(message: &[u8]) -> Result<Self, Malformed> {
        let mut fields = Reader(message);
        Ok(match fields.byte()? {
            0 => Self::Start(fields.start()?),
            1 => Self::Serve,
            2 => {
                let (ticket, mut bytes) = (fields.take()?, SecretBuffer::default());
                bytes.push(fields.0);
                Self::Answer(Ticket(u64::from_le_bytes(ticket)), Ok(bytes))
            }
            3 => {
                let ticket = Ticket(u64::from_le_bytes(fields.take()?));
                let error = match fields.number()? {
                    0 => io::Error::other(fields.text()?),
                    errno => io::Error::from_raw_os_error(errno.cast_signed()),
                };
                Self::Answer(ticket, Err(error))
            }
            4 => Self::Notify(Event::Mtu(u16::from_le_bytes(fields.take()?))),
            5 => Self::Notify(Event::RoutesChanged(fields.text()?.parse().ok())),
            6 => Self::Stop,
            7 => Self::History(fields.0.into()),
            8 => Self::Notify(Event::Restored),
            9 => Self::Reply(fields.0.into()),
            _ => return Err(Malformed),
        })
    }
}

/// The answer to a lookup: as many of the addresses as surely fit, one to a line.
pub(super) fn encode_addresses(addresses: &[SocketAddr]) -> SecretBuffer {
    let mut text = SecretBuffer::default();
    addresses.iter().take(64).for_each(|address| writeln!(text, "{address}"));
    text
}

pub(super) fn decode_addresses(text: &[u8]) -> Vec<SocketAddr> {
    String::from_utf8_lossy(text).lines().filter_map(|line| line.parse().ok()).collect()
}

/// Certificates, each after its length.
pub(super) fn encode_roots(roots: &[Vec<u8>]) -> Vec<u8> {
    roots.iter().flat_map(|root| [&(root.len() as u32).to_le_bytes(), &root[..]].concat()).collect()
}

pub(super) fn decode_roots(bytes: &[u8]) -> Vec<Vec<u8>> {
    let mut fields = Reader(bytes);
    let next = || {
        let len = fields.number().ok()? as usize;
        Some(fields.0.split_off(..len)?.to_vec())
    };
    std::iter::from_fn(next).collect()
}

struct Writer(SecretBuffer);

impl Writer {
    fn new(kind: u8) -> Self {
        Self(SecretBuffer::default()).put([kind])
    }

    fn put(mut self, bytes: impl AsRef<[u8]>) -> Self {
        self.0.push(bytes);
        self
    }

    fn safeguards(self, listed: &[Safeguard]) -> Self {
        Safeguard::ALL
            .iter()
            .fold(self, |out, safeguard| out.put([listed.contains(safeguard).into()]))
    }

    /// Text runs to the end of its message.
    fn text(self, text: &str) -> Self {
        self.put(text[..text.floor_char_boundary(MAX_TEXT)].replace(char::is_control, " "))
    }

    fn frame(self) -> SecretBuffer {
        Self(SecretBuffer::default()).put((self.0.len() as u16).to_le_bytes()).put(self.0).0
    }
}

pub(super) struct Reader<'a>(pub(super) &'a [u8]);

impl Reader<'_> {
    pub(super) fn take<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (field, rest) = self.0.split_first_chunk().ok_or(Malformed)?;
        self.0 = rest;
        Ok(*field)
    }

    /// All that is left, unless that is more than `limit`.
    pub(super) fn rest(&mut self, limit: usize) -> Result<Vec<u8>, Malformed> {
        (self.0.len() <= limit).then(|| std::mem::take(&mut self.0).into()).ok_or(Malformed)
    }

    pub(super) fn byte(&mut self) -> Result<u8, Malformed> {
        self.take().map(u8::from_le_bytes)
    }

    fn flag(&mut self) -> Result<bool, Malformed> {
        [false, true].get(usize::from(self.byte()?)).copied().ok_or(Malformed)
    }

    fn number(&mut self) -> Result<u32, Malformed> {
        self.take().map(u32::from_le_bytes)
    }

    fn level(&mut self) -> Result<LevelFilter, Malformed> {
        LevelFilter::iter().nth(self.byte()?.into()).ok_or(Malformed)
    }

    fn safeguards(&mut self) -> Result<Vec<Safeguard>, Malformed> {
        let listed = |safeguard| self.flag().map(|flag| flag.then_some(safeguard)).transpose();
        Safeguard::ALL.iter().copied().filter_map(listed).collect()
    }

    fn text(&mut self) -> Result<String, Malformed> {
        let text = str::from_utf8(std::mem::take(&mut self.0)).or(Err(Malformed))?;
        let is_plain = text.len() <= MAX_TEXT && !text.contains(char::is_control);
        is_plain.then(|| text.into()).ok_or(Malformed)
    }

    fn start(&mut self) -> Result<Start, Malformed> {
        let log = self.level()?;
        let ids = self.flag()?.then_some((self.number()?, self.number()?));
        let queues = self.byte()?.into();
        let framings = [Framing::Bare, Framing::Virtio, Framing::Family];
        let framing = *framings.get(usize::from(self.byte()?)).ok_or(Malformed)?;
        let options = Options {
            mtu: u16::from_le_bytes(self.take()?),
            data_threads: self.byte()?.into(),
            handshake_threads: self.byte()?.into(),
            offload: self.flag()?,
            allow_classic: self.flag()?,
        };
        Ok(Start { log, ids, queues, framing, options })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reports_have_these_bytes() {
        for (report, frame) in [
            (Report::Ready(vec![Safeguard::Seccomp]), &[4, 0, 0, 0, 1, 0][..]),
            (Report::Log(Level::Warn, "hi".into()), &[4, 0, 1, 2, b'h', b'i']),
            (Report::Ask(Ticket(258)), &[9, 0, 2, 2, 1, 0, 0, 0, 0, 0, 0]),
            (Report::Forbidden(59), &Report::forbidden_frame(59)),
        ] {
            assert_eq!(&*report.encode(), frame);
            assert_eq!(Report::decode(&frame[2..]).unwrap(), report);
        }
    }

    #[test]
    fn a_report_that_is_cut_padded_oversized_or_could_forge_a_log_line_is_refused() {
        let messages: [&[u8]; 7] = [
            b"",
            b"\x63",
            b"\x02\x01",
            b"\x03abcde",
            b"\x01\x00a",
            b"\x01\x02a\nb",
            b"\x01\x02\x1b[",
        ];
        for message in messages {
            assert!(Report::decode(message).is_err(), "{message:?}");
        }
        assert_eq!((message_len([0, 16]).ok(), message_len([1, 16]).ok()), (Some(4096), None));
    }

    #[test]
    fn a_long_text_is_cut_between_characters_and_kept_on_one_line() {
        let frame = Report::Log(Level::Info, format!("\n{}", "é".repeat(5000))).encode();
        let expected = Report::Log(Level::Info, format!(" {}", "é".repeat(1023)));
        assert_eq!(Report::decode(&frame[2..]).unwrap(), expected);
    }
}
