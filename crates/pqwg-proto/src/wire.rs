//! The layout of datagrams: what each length and header byte must be, and how bodies are cut into pieces.

use crate::crypto::{self, DH_LEN, TAG_LEN, Tag};
use crate::time::TIMESTAMP_LEN;
use crate::{Cipher, DropReason, Fingerprint, Protocol, Suite};

/// Bytes before the packet in a transport datagram.
pub(crate) const TRANSPORT_HEADER_LEN: usize = 16;

/// Bytes that a transport datagram adds to a padded packet.
pub const TRANSPORT_OVERHEAD: usize = TRANSPORT_HEADER_LEN + TAG_LEN;

pub(crate) const SEALED_ID_LEN: usize = 32 + TAG_LEN;
pub(crate) const SEALED_TIMESTAMP_LEN: usize = TIMESTAMP_LEN + TAG_LEN;
pub(crate) const COOKIE_REPLY_LEN: usize = 64;

/// What a 1,280-byte IPv6 path carries unfragmented.
const MAX_HANDSHAKE_DATAGRAM: usize = 1232;
const MACS_LEN: usize = 2 * TAG_LEN;

const CLASSIC_INITIATION: u8 = 1;
const CLASSIC_RESPONSE: u8 = 2;
pub(crate) const COOKIE_REPLY: u8 = 3;
const TRANSPORT: u8 = 4;
const INIT_HELLO: u8 = 0x11;
const RESP_HELLO: u8 = 0x12;
const INIT_CONF: u8 = 0x13;
const AES_TRANSPORT: u8 = 0x14;

/// The name that the receiving side gave to a handshake and its session.
pub(crate) type Index = u32;

/// Which of the three handshake messages. Classical WireGuard has only the first two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Message {
    Hello,
    Response,
    Confirmation,
}

/// The shape of one handshake message in one protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Layout {
    pub(crate) protocol: Protocol,
    pub(crate) message: Message,
}

/// What all pieces of a message have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Header {
    pub(crate) layout: Layout,
    pub(crate) sender: Index,
    /// Zero in a hello, which names no receiver.
    pub(crate) receiver: Index,
}

/// A datagram whose type and length agree. Nothing in it is authenticated yet.
pub(crate) enum Datagram<'a> {
    Handshake(Piece<'a>),
    CookieReply { receiver: Index, nonce: &'a [u8; 24], sealed: &'a [u8; 32] },
    Transport { cipher: Cipher, receiver: Index, counter: u64 },
    JoinRequest,
}

/// One datagram of a handshake message.
pub(crate) struct Piece<'a> {
    pub(crate) header: Header,
    pub(crate) number: usize,
    datagram: &'a [u8],
}

/// The key of mac1 on datagrams meant for one identity.
#[derive(Clone, Copy)]
pub(crate) struct Mac1Key([u8; 32]);

impl<'a> Datagram<'a> {
    /// By its type alone.
    pub(crate) fn is_transport(datagram: &[u8]) -> bool {
        matches!(datagram, [TRANSPORT | AES_TRANSPORT, ..])
    }

    /// Rule 1: the type, suite and piece number allow one length.
    pub(crate) fn parse(datagram: &'a [u8]) -> Result<Self, DropReason> {
        let (&prefix, rest) = datagram.split_first_chunk().ok_or(DropReason::Malformed)?;
        let (first_index, rest) = take_index(rest)?;
        let (protocol, message, number) = match prefix {
            [kind @ (TRANSPORT | AES_TRANSPORT), 0, 0, 0]
                if datagram.len() >= TRANSPORT_OVERHEAD =>
            {
                let counter = u64::from_le_bytes(*rest.first_chunk().ok_or(DropReason::Malformed)?);
                let cipher =
                    if kind == TRANSPORT { Cipher::ChaCha20Poly1305 } else { Cipher::Aes256Gcm };
                return Ok(Self::Transport { cipher, receiver: first_index, counter });
            }
            [COOKIE_REPLY, 0, 0, 0] => {
                let (nonce, sealed) = rest.split_first_chunk().ok_or(DropReason::Malformed)?;
                let sealed = sealed.try_into().map_err(|_| DropReason::Malformed)?;
                return Ok(Self::CookieReply { receiver: first_index, nonce, sealed });
            }
            [crate::joining::REQUEST, ..] => return Ok(Self::JoinRequest),
            [CLASSIC_INITIATION, 0, 0, 0] => (Protocol::Classic, Message::Hello, 0),
            [CLASSIC_RESPONSE, 0, 0, 0] => (Protocol::Classic, Message::Response, 0),
            [INIT_HELLO, suite, number, 0] => (post_quantum(suite)?, Message::Hello, number),
            [RESP_HELLO, suite, number, 0] => (post_quantum(suite)?, Message::Response, number),
            [INIT_CONF, suite, number, 0] => (post_quantum(suite)?, Message::Confirmation, number),
            _ => return Err(DropReason::Malformed),
        };
        let (layout, number) = (Layout { protocol, message }, usize::from(number));
        if layout.datagram_lens().nth(number) != Some(datagram.len()) {
            return Err(DropReason::Malformed);
        }
        let receiver = if message == Message::Hello { 0 } else { take_index(rest)?.0 };
        let header = Header { layout, sender: first_index, receiver };
        Ok(Self::Handshake(Piece { header, number, datagram }))
    }
}

fn post_quantum(number: u8) -> Result<Protocol, DropReason> {
    Suite::from_number(number).map(Protocol::PostQuantum).ok_or(DropReason::UnusedSuite)
}

fn take_index(bytes: &[u8]) -> Result<(Index, &[u8]), DropReason> {
    let (index, rest) = bytes.split_first_chunk().ok_or(DropReason::Malformed)?;
    Ok((Index::from_le_bytes(*index), rest))
}

pub(crate) fn transport_header(
    cipher: Cipher,
    receiver: Index,
    counter: u64,
) -> [u8; TRANSPORT_HEADER_LEN] {
    let mut header = [0; TRANSPORT_HEADER_LEN];
    header[0] = if cipher == Cipher::Aes256Gcm { AES_TRANSPORT } else { TRANSPORT };
    header[4..8].copy_from_slice(&receiver.to_le_bytes());
    header[8..].copy_from_slice(&counter.to_le_bytes());
    header
}

impl Layout {
    pub(crate) fn init_hello(suite: Suite) -> Self {
        Self { protocol: Protocol::PostQuantum(suite), message: Message::Hello }
    }

    pub(crate) fn resp_hello(suite: Suite) -> Self {
        Self { protocol: Protocol::PostQuantum(suite), message: Message::Response }
    }

    pub(crate) fn body_len(self) -> usize {
        const SEALED_HELLO_LEN: usize = SEALED_ID_LEN + SEALED_TIMESTAMP_LEN;
        match (self.protocol, self.message) {
            (_, Message::Confirmation) => TAG_LEN,
            (Protocol::Classic, Message::Hello) => DH_LEN + SEALED_HELLO_LEN,
            (Protocol::Classic, Message::Response) => DH_LEN + TAG_LEN,
            (Protocol::PostQuantum(suite), Message::Hello) => {
                suite.x25519_len()
                    + suite.ephemeral_kem().public_key_len()
                    + suite.static_ciphertext_len()
                    + SEALED_HELLO_LEN
                    + suite.sealed_signature_len().unwrap_or(0)
            }
            (Protocol::PostQuantum(suite), Message::Response) => {
                suite.x25519_len()
                    + suite.ephemeral_kem().ciphertext_len()
                    + suite.static_ciphertext_len()
                    + suite.sealed_signature_len().unwrap_or(TAG_LEN)
            }
        }
    }

    /// Bytes of body in each piece but the last.
    pub(crate) fn piece_capacity(self) -> usize {
        MAX_HANDSHAKE_DATAGRAM - self.header_len() - MACS_LEN
    }

    pub(crate) fn pieces(self) -> usize {
        self.body_len().div_ceil(self.piece_capacity())
    }

    pub(crate) fn datagram_lens(self) -> impl Iterator<Item = usize> {
        let (body_len, capacity) = (self.body_len(), self.piece_capacity());
        (0..body_len)
            .step_by(capacity)
            .map(move |start| self.header_len() + capacity.min(body_len - start) + MACS_LEN)
    }

    /// Bytes in all the datagrams.
    pub(crate) fn wire_len(self) -> usize {
        self.datagram_lens().sum()
    }

    fn header_len(self) -> usize {
        if self.message == Message::Hello { 8 } else { 12 }
    }

    pub(crate) fn prefix(self, piece: u8) -> [u8; 4] {
        match (self.protocol, self.message) {
            (Protocol::Classic, Message::Hello) => [CLASSIC_INITIATION, 0, 0, 0],
            (Protocol::Classic, _) => [CLASSIC_RESPONSE, 0, 0, 0],
            (Protocol::PostQuantum(suite), Message::Hello) => {
                [INIT_HELLO, suite.number(), piece, 0]
            }
            (Protocol::PostQuantum(suite), Message::Response) => {
                [RESP_HELLO, suite.number(), piece, 0]
            }
            (Protocol::PostQuantum(suite), Message::Confirmation) => {
                [INIT_CONF, suite.number(), piece, 0]
            }
        }
    }
}

impl Header {
    /// Cuts `body` into datagrams for `recipient`, each with its mac1 and a zero mac2.
    pub(crate) fn frame(self, body: &[u8], recipient: Fingerprint) -> Vec<Vec<u8>> {
        let key = Mac1Key::new(recipient);
        let frame_piece = |(piece, number): (&[u8], u8)| {
            let mut datagram =
                Vec::with_capacity(self.layout.header_len() + piece.len() + MACS_LEN);
            datagram.extend(self.layout.prefix(number));
            datagram.extend(self.sender.to_le_bytes());
            if self.layout.message != Message::Hello {
                datagram.extend(self.receiver.to_le_bytes());
            }
            datagram.extend(piece);
            datagram.extend(crypto::mac(&key.0, &datagram));
            datagram.extend(Tag::default());
            datagram
        };
        body.chunks(self.layout.piece_capacity()).zip(0..).map(frame_piece).collect()
    }
}

impl Mac1Key {
    pub(crate) fn new(recipient: Fingerprint) -> Self {
        Self(crypto::hash(&[b"mac1----", recipient.as_bytes()]))
    }
}

impl<'a> Piece<'a> {
    pub(crate) fn body(&self) -> &'a [u8] {
        &self.datagram[self.header.layout.header_len()..self.datagram.len() - MACS_LEN]
    }

    pub(crate) fn mac1(&self) -> Tag {
        mac1_of(self.datagram)
    }

    pub(crate) fn has_mac1(&self, key: &Mac1Key) -> bool {
        let covered = &self.datagram[..self.datagram.len() - MACS_LEN];
        crypto::equal(&crypto::mac(&key.0, covered), &self.mac1())
    }

    pub(crate) fn has_mac2(&self, cookie: &Tag) -> bool {
        let (covered, mac2) = self.datagram.split_at(self.datagram.len() - TAG_LEN);
        crypto::equal(&crypto::mac(cookie, covered), mac2)
    }
}

/// The mac1 of a datagram that was parsed or framed here.
pub(crate) fn mac1_of(datagram: &[u8]) -> Tag {
    let mut mac1 = Tag::default();
    mac1.copy_from_slice(&datagram[datagram.len() - MACS_LEN..][..TAG_LEN]);
    mac1
}

/// Fills in the mac2 of a datagram that was framed here.
pub(crate) fn set_mac2(datagram: &mut [u8], cookie: &Tag) {
    let (covered, mac2) = datagram.split_at_mut(datagram.len() - TAG_LEN);
    mac2.copy_from_slice(&crypto::mac(cookie, covered));
}
