//! Questions and answers, as docs/protocol.md has them under "Profiles".

use pqwg_config::profile::Member;
use pqwg_proto::{Fingerprint, NetworkSigner, hash};

const VERSION: u8 = 1;
const PROFILE: u8 = 1;
const KEYS: u8 = 2;
pub(crate) const PAGES: usize = 64;
pub(crate) const MAX_IDS: usize = 32;

pub(crate) type Nonce = [u8; 32];
pub(crate) type Tag = [u8; 8];
pub(crate) type Digest = [u8; 32];

pub(crate) enum Question<'a> {
    Profile { nonce: &'a Nonce, serial: u64, tags: &'a [Tag] },
    Keys(&'a [[u8; 32]]),
}

/// The answer to a question for the profile. Nothing in it has been checked.
pub(crate) struct Answer<'a> {
    pub(crate) public_key: &'a [u8],
    pub(crate) signature: &'a [u8],
    pub(crate) head: &'a [u8],
    /// Those that the follower lacks.
    pub(crate) pages: [Option<&'a [u8]>; PAGES],
}

impl<'a> Question<'a> {
    pub(crate) fn encode(&self) -> Vec<u8> {
        match self {
            Self::Profile { nonce, serial, tags } => {
                [&[VERSION, PROFILE], &nonce[..], &serial.to_le_bytes(), tags.as_flattened()]
                    .concat()
            }
            Self::Keys(ids) => [&[VERSION, KEYS], ids.as_flattened()].concat(),
        }
    }

    pub(crate) fn decode(bytes: &'a [u8]) -> Option<Self> {
        match bytes.split_first_chunk()? {
            ([VERSION, PROFILE], rest) => {
                let (nonce, rest) = rest.split_first_chunk()?;
                let (serial, rest) = rest.split_first_chunk()?;
                let (tags, []) = rest.as_chunks() else { return None };
                let serial = u64::from_le_bytes(*serial);
                (tags.len() == PAGES).then_some(Self::Profile { nonce, serial, tags })
            }
            ([VERSION, KEYS], rest) => match rest.as_chunks() {
                (ids, []) if ids.len() <= MAX_IDS => Some(Self::Keys(ids)),
                _ => None,
            },
            _ => None,
        }
    }
}

impl<'a> Answer<'a> {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let counted = |bytes: &[u8]| [&(bytes.len() as u32).to_le_bytes(), bytes].concat();
        let mut bytes = [self.public_key, self.signature, &counted(self.head)].concat();
        for (number, page) in (0..).zip(self.pages).filter_map(|(at, page)| Some((at, page?))) {
            bytes.push(number);
            bytes.extend(counted(page));
        }
        bytes
    }

    pub(crate) fn decode(mut bytes: &'a [u8]) -> Option<Self> {
        let counted = |bytes: &mut &'a [u8]| {
            let len = u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?);
            bytes.split_off(..len.try_into().ok()?)
        };
        let mut answer = Self {
            public_key: bytes.split_off(..NetworkSigner::PUBLIC_KEY_LEN)?,
            signature: bytes.split_off(..NetworkSigner::SIGNATURE_LEN)?,
            head: counted(&mut bytes)?,
            pages: [None; PAGES],
        };
        while let Some(&number) = bytes.split_off_first() {
            let page = answer.pages.get_mut(usize::from(number)).filter(|page| page.is_none())?;
            *page = Some(counted(&mut bytes)?);
        }
        Some(answer)
    }
}

/// The pages of these members, who must be in the order of their ids.
pub(crate) fn pages(members: &[Member]) -> [Vec<u8>; PAGES] {
    let mut pages = [const { Vec::new() }; PAGES];
    for member in members {
        pages[usize::from(member.id.as_bytes()[0]) % PAGES].push(member);
    }
    pages.map(|page| serde_json::to_vec(&page).unwrap_or_default())
}

/// Rule F3. With the nonce in it, nobody can prepare two pages that have one tag.
pub(crate) fn tag(nonce: &Nonce, page: &Digest) -> Tag {
    hash(&[nonce, page]).as_chunks().0[0]
}

/// What the network key signs.
pub(crate) fn signed(
    follower: Fingerprint,
    (nonce, serial): (&Nonce, u64),
    head: &[u8],
    pages: &[Digest; PAGES],
) -> Vec<u8> {
    let parts: [&[u8]; 6] = [
        b"pqwg v1 profile",
        follower.as_bytes(),
        nonce,
        &serial.to_le_bytes(),
        &hash(&[head]),
        pages.as_flattened(),
    ];
    parts.concat()
}
