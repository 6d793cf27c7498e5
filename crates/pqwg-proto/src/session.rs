//! One pair of transport keys and what has been sent and received under them.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::crypto::aes::AesGcm;
use crate::crypto::{self, Refused};
use crate::handshake::{ThirdKey, TransportKeys};
use crate::notes::Features;
use crate::replay::ReplayWindow;
use crate::time::{Moment, REKEY_AFTER_MESSAGES, REKEY_TIMEOUT};
use crate::wire::{self, Index};
use crate::{PresharedKey, RekeyAfter};

/// Rule C3: the bytes under one AES key that start a rekey, and that end its use.
const AES_REKEY_AFTER_BYTES: u64 = 1 << 37;
const AES_REJECT_AFTER_BYTES: u64 = 1 << 38;

/// Covers the frames of HKDF and the AES key schedule. ring's alone can take more than 8 KiB.
const SCRUBBED_STACK: usize = 32 << 10;

/// What seals a session's packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cipher {
    /// WireGuard's, which every peer has.
    ChaCha20Poly1305,
    /// Used between post-quantum peers that both have it in hardware.
    Aes256Gcm,
}

/// Names a session, and the pending entry before it. Unlike an index it is never used again.
pub(crate) type SessionId = u64;

/// The part of a session that workers use without a lock.
pub(crate) struct SessionKeys {
    pub(crate) id: SessionId,
    pub(crate) local_index: Index,
    remote_index: Index,
    pub(crate) initiated: bool,
    send: crypto::Cipher,
    receive: crypto::Cipher,
    /// Boxed so that moves leave no copy behind.
    xk: Option<Box<ThirdKey>>,
    /// Made when our Offer names AES.
    aes: OnceLock<Option<Box<AesKeys>>>,
}

struct AesKeys {
    send: AesGcm,
    receive: AesGcm,
    sent_bytes: AtomicU64,
}

pub(crate) struct Session {
    pub(crate) keys: Arc<SessionKeys>,
    /// Rule 5: when the response was made or accepted.
    pub(crate) born: Moment,
    /// Whether it falls to us to start the next handshake.
    pub(crate) leads_rekey: bool,
    pub(crate) next_counter: u64,
    pub(crate) last_received: Option<Moment>,
    pub(crate) replay: ReplayWindow,
    /// The counter and the features of the peer's latest Offer in this session.
    pub(crate) peers_offer: Option<(u64, Features)>,
    /// A Goodbye came or went.
    pub(crate) is_closed: bool,
}

impl Cipher {
    /// A stable name for scripts and configs.
    pub fn name(self) -> &'static str {
        match self {
            Self::ChaCha20Poly1305 => "chacha20poly1305",
            Self::Aes256Gcm => "aes256gcm",
        }
    }
}

impl fmt::Display for Cipher {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl SessionKeys {
    pub(crate) fn new(
        id: SessionId,
        local_index: Index,
        remote_index: Index,
        initiated: bool,
        keys: &TransportKeys,
    ) -> Result<Self, Refused> {
        Ok(Self {
            id,
            local_index,
            remote_index,
            initiated,
            send: crypto::Cipher::new(&keys.send)?,
            receive: crypto::Cipher::new(&keys.receive)?,
            xk: keys.xk.clone().map(Box::new),
            aes: OnceLock::new(),
        })
    }

    /// Derives the AES keys. Until then type 0x14 is neither opened nor sent.
    pub(crate) fn accept_aes(&self) {
        self.aes.get_or_init(|| {
            let keys = self.derive_aes();
            zeroize::zeroize_stack::<SCRUBBED_STACK>();
            keys
        });
    }

    /// The key for other programs. It tells nothing of the session's own.
    pub(crate) fn export(&self) -> Option<PresharedKey> {
        let key = self.derive_export();
        zeroize::zeroize_stack::<SCRUBBED_STACK>();
        key
    }

    /// Makes `datagram` of the plaintext that follows its header's room; the rest is padding and tag.
    /// Where AES is asked for and its key is used up, ChaCha20-Poly1305 stands in.
    pub(crate) fn seal(
        &self,
        cipher: Cipher,
        counter: u64,
        datagram: &mut [u8],
        plaintext_len: usize,
    ) -> Result<(), Refused> {
        let aes =
            self.aes().filter(|aes| cipher == Cipher::Aes256Gcm && aes.charge(datagram.len()));
        let (header, rest) = datagram.split_first_chunk_mut().ok_or(Refused)?;
        let (padded, tag) = rest.split_last_chunk_mut().ok_or(Refused)?;
        padded.get_mut(plaintext_len..).ok_or(Refused)?.fill(0);
        let cipher;
        (cipher, *tag) = match aes {
            Some(aes) => (Cipher::Aes256Gcm, aes.send.seal(counter, padded)?),
            None => (Cipher::ChaCha20Poly1305, self.send.seal(counter, &[], padded)?),
        };
        *header = wire::transport_header(cipher, self.remote_index, counter);
        Ok(())
    }

    /// Opens ciphertext and tag in place.
    pub(crate) fn open(
        &self,
        cipher: Cipher,
        counter: u64,
        sealed: &mut [u8],
    ) -> Result<(), Refused> {
        match cipher {
            Cipher::ChaCha20Poly1305 => self.receive.open(counter, &[], sealed),
            Cipher::Aes256Gcm => self.aes().ok_or(Refused)?.receive.open(counter, sealed),
        }
    }

    /// Lowers both byte limits by so much.
    #[cfg(all(test, feature = "asm"))]
    pub(crate) fn spend_aes_bytes(&self, bytes: u64) {
        self.aes().inspect(|aes| _ = aes.sent_bytes.fetch_add(bytes, Relaxed));
    }

    fn aes(&self) -> Option<&AesKeys> {
        self.aes.get()?.as_deref()
    }

    fn aes_bytes(&self) -> Option<u64> {
        self.aes().map(|aes| aes.sent_bytes.load(Relaxed))
    }

    #[inline(never)]
    fn derive_export(&self) -> Option<PresharedKey> {
        Some(PresharedKey::from_bytes(*self.xk.as_ref()?.derive("export")))
    }

    #[inline(never)]
    fn derive_aes(&self) -> Option<Box<AesKeys>> {
        let key_of = |initiator| {
            let label = if initiator { "aes256gcm initiator" } else { "aes256gcm responder" };
            AesGcm::new(&self.xk.as_ref()?.derive(label)).ok()
        };
        let (send, receive) = (key_of(self.initiated)?, key_of(!self.initiated)?);
        Some(Box::new(AesKeys { send, receive, sent_bytes: AtomicU64::new(0) }))
    }
}

impl AesKeys {
    /// Counts a datagram, and says whether it is still within the limit.
    fn charge(&self, len: usize) -> bool {
        self.sent_bytes.fetch_add(len as u64, Relaxed) <= AES_REJECT_AFTER_BYTES - len as u64
    }
}

impl Session {
    pub(crate) fn new(keys: Arc<SessionKeys>, born: Moment) -> Box<Self> {
        Box::new(Self {
            leads_rekey: keys.initiated,
            keys,
            born,
            next_counter: 0,
            last_received: None,
            replay: ReplayWindow::new(),
            peers_offer: None,
            is_closed: false,
        })
    }

    pub(crate) fn age(&self, now: Moment) -> Duration {
        now.saturating_sub(self.born)
    }

    pub(crate) fn may_send(&self, now: Moment, period: RekeyAfter) -> bool {
        !self.is_closed && self.age(now) < period.last_send()
    }

    /// Whether so much has been sent that it should be renewed.
    pub(crate) fn is_worn(&self) -> bool {
        self.next_counter >= REKEY_AFTER_MESSAGES
            || self.keys.aes_bytes().is_some_and(|bytes| bytes >= AES_REKEY_AFTER_BYTES)
    }

    /// Rule C2: whether both Offers in this session named AES, and its key is not used up.
    pub(crate) fn may_send_aes(&self) -> bool {
        self.peers_offer.is_some_and(|(_, features)| features.has(Features::AES_256_GCM))
            && self.keys.aes_bytes().is_some_and(|bytes| bytes < AES_REJECT_AFTER_BYTES)
    }

    /// Whether the two came of both sides initiating at once.
    pub(crate) fn crossed(&self, other: &Self) -> bool {
        self.keys.initiated != other.keys.initiated
            && self.born.abs_diff(other.born) < REKEY_TIMEOUT
    }
}

/// A multiple of 16 bytes, but never from within the MTU to beyond it.
pub(crate) fn padded_len(packet_len: usize, mtu: usize) -> usize {
    let padded = packet_len.next_multiple_of(16);
    if packet_len <= mtu { padded.min(mtu) } else { padded }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[cfg(all(feature = "asm", target_os = "linux"))]
    #[test]
    fn making_the_aes_keys_leaves_none_on_the_stack() {
        use std::os::unix::fs::FileExt;

        use crate::crypto::Secret;

        /// Works below the frames that reading the stack will overwrite.
        #[inline(never)]
        fn deep(keys: &SessionKeys, work: fn(&SessionKeys)) {
            let gap = [0_u8; 4096];
            std::hint::black_box(&gap);
            work(keys);
            std::hint::black_box(&gap);
        }

        let is_left_by = |work: fn(&SessionKeys)| {
            let xk = ThirdKey::new(Secret::new([7; 32]));
            let keys = TransportKeys {
                send: Secret::default(),
                receive: Secret::default(),
                xk: Some(xk.clone()),
            };
            let session = SessionKeys::new(0, 0, 0, true, &keys).unwrap();
            let memory = std::fs::File::open("/proc/self/mem").unwrap();
            let mut stack = vec![0; 64 << 10];
            let bottom = (&raw const memory).addr() - stack.len();
            deep(&session, work);
            memory.read_exact_at(&mut stack, bottom as u64).unwrap();
            ["aes256gcm initiator", "aes256gcm responder"].into_iter().any(|label| {
                let key = xk.derive::<32>(label);
                stack.windows(16).any(|window| window == &key[..16] || window == &key[16..])
            })
        };
        assert!(!is_left_by(SessionKeys::accept_aes));
        let careless: fn(&SessionKeys) = |keys| {
            std::hint::black_box(*keys.xk.as_ref().unwrap().derive::<32>("aes256gcm initiator"));
        };
        assert!(is_left_by(careless));
    }

    #[test]
    fn padding_rounds_up_to_sixteen_within_the_mtu() {
        for (packet, padded) in
            [(0, 0), (1, 16), (16, 16), (1408, 1408), (1409, 1420), (1420, 1420), (1421, 1424)]
        {
            assert_eq!(padded_len(packet, 1420), padded);
        }
    }
}
