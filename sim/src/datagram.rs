//! Datagrams as an observer on the wire sees them.

use std::net::SocketAddr;

use pqwg_proto::Fingerprint;
#[cfg(pqwg_stand_ins)]
use pqwg_proto::stand_ins::mac1;

/// The length of the smallest Probe's datagram.
pub(crate) const PROBE_LEN: usize = 44;
/// Of a Probe to an address that the peer named.
pub(crate) const SMALL_PROBE_LEN: usize = 45;
/// Of an Offer's, and of a Goodbye's.
pub(crate) const OFFER_LEN: usize = 48;
pub(crate) const ECHO_LEN: usize = 64;

/// A UDP datagram.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Datagram {
    /// Its source.
    pub from: SocketAddr,
    /// Its destination.
    pub to: SocketAddr,
    /// Its payload.
    pub bytes: Vec<u8>,
}

/// What a datagram's first byte and length say that it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// An InitHello or a classical initiation.
    Hello,
    /// A RespHello or a classical response.
    Response,
    /// An InitConf.
    Conf,
    /// A cookie reply.
    Cookie,
    /// Transport data without a packet.
    Keepalive,
    /// A small Probe, an Echo, an Offer or a Goodbye, going by its length.
    Note,
    /// Any other transport data: a packet, a Part, or a Probe of some size.
    Data,
    /// None of these.
    Junk,
}

impl Datagram {
    /// What it claims to be.
    pub fn kind(&self) -> Kind {
        match (self.bytes.first(), self.bytes.len()) {
            (_, ..32) => Kind::Junk,
            (Some(1 | 0x11), _) => Kind::Hello,
            (Some(2 | 0x12), _) => Kind::Response,
            (Some(0x13), _) => Kind::Conf,
            (Some(3), _) => Kind::Cookie,
            (Some(4 | 0x14), 32) => Kind::Keepalive,
            (Some(4 | 0x14), PROBE_LEN | SMALL_PROBE_LEN | OFFER_LEN | ECHO_LEN) => Kind::Note,
            (Some(4 | 0x14), _) => Kind::Data,
            _ => Kind::Junk,
        }
    }

    /// Whether it is data, a note or a keepalive.
    pub fn is_transport(&self) -> bool {
        matches!(self.kind(), Kind::Data | Kind::Note | Kind::Keepalive)
    }

    /// Whether AES-256-GCM sealed it.
    pub fn is_aes(&self) -> bool {
        self.bytes[0] == 0x14
    }

    /// Which piece of its message it is.
    pub fn piece(&self) -> u8 {
        self.bytes[2]
    }

    /// The sender's index in a handshake datagram.
    pub fn sender(&self) -> u32 {
        u32::from_le_bytes(self.field(4))
    }

    /// The receiver's index in anything but a hello.
    pub fn receiver(&self) -> u32 {
        let offset = if matches!(self.kind(), Kind::Response | Kind::Conf) { 8 } else { 4 };
        u32::from_le_bytes(self.field(offset))
    }

    /// The counter of a transport datagram.
    pub fn counter(&self) -> u64 {
        u64::from_le_bytes(self.field(8))
    }

    pub(crate) fn field<const LEN: usize>(&self, offset: usize) -> [u8; LEN] {
        *self.bytes[offset..].first_chunk().unwrap()
    }
}

/// Makes mac1 right, as anyone can who knows the recipient's fingerprint.
pub fn repair_mac1(datagram: &mut [u8], recipient: Fingerprint) {
    let Some((covered, macs)) = datagram.split_last_chunk_mut::<32>() else { return };
    macs[..16].copy_from_slice(&mac1(recipient, covered));
}

#[cfg(not(pqwg_stand_ins))]
fn mac1(recipient: Fingerprint, covered: &[u8]) -> [u8; 16] {
    use blake2::digest::consts::U16;
    use blake2::digest::{Digest, KeyInit, Mac};
    use blake2::{Blake2s256, Blake2sMac};

    let key = Blake2s256::new_with_prefix(b"mac1----").chain_update(recipient.as_bytes());
    let mac = Blake2sMac::<U16>::new_from_slice(&key.finalize()).unwrap();
    mac.chain_update(covered).finalize().into_bytes().into()
}
