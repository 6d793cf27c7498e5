//! The follower's side: what to ask next, and whether to believe the answer.

use std::collections::HashSet;

use pqwg_config::FallbackSpec;
use pqwg_config::config::{Cause, Config};
use pqwg_config::profile::{self, Head, Held, Member, Proven, Text};
use pqwg_proto::{Edition, Fingerprint, MAX_ANSWER, Pin, Protocol, PublicKey, hash};

use crate::wire::{self, Answer, MAX_IDS, Nonce, Question};

/// Rule F7: how often within its timeout a member asks for word.
const WORDS_PER_TIMEOUT: u64 = 24;

const MAX_RETIRED: usize = 64;

/// Holds the latest profile that it has checked. Times are Unix seconds.
pub struct Follower {
    pin: Pin,
    /// Ours, and during a rotation the previous one.
    own_ids: Vec<Fingerprint>,
    /// The server's key as the config has it.
    section: PublicKey,
    timeout: u64,
    held: Option<Held>,
    wants_profile: bool,
    asked: Option<Asked>,
    /// What the server has named since that question, and when.
    news: Option<(Edition, u64)>,
}

enum Asked {
    Profile { nonce: Nonce, time: u64 },
    Keys,
}

/// Why an answer changed nothing.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Refusal {
    #[error("it answers no question of ours")]
    Unasked,
    #[error("it is malformed, or too large")]
    Malformed,
    #[error("it is from another network than `Follow` names; compare `pqwg pin` on the server")]
    Foreign,
    #[error("the server did not sign it for us, just now")]
    Forged,
    #[error("it has a field or a value that no profile may have")]
    Unknown,
    #[error("it has a bad value: {0}")]
    Value(#[from] Cause),
    #[error("it has none of the keys that were asked for")]
    NoKeys,
}

impl Follower {
    /// For a config that was read without its profile, if it follows a server and has a private key.
    /// Its first question is due at once.
    pub fn new(own: &Config, held: Option<Held>) -> Option<Self> {
        let (interface, pin) = (&own.interface, own.interface.follow?);
        let held = held.filter(|held| *held.pin == pin);
        let section = own.peers.get(own.followed(held.as_ref())?)?.public_key.clone();
        let Protocol::PostQuantum(suite) = section.protocol() else { return None };
        let keys =
            [interface.private_key.as_ref()?].into_iter().chain(&interface.previous_private_key);
        let own_ids =
            keys.flat_map(|key| key.public_key(suite)).map(|it| it.fingerprint()).collect();
        let timeout = own.follow_timeout();
        Some(Self {
            pin,
            own_ids,
            section,
            timeout,
            held,
            wants_profile: true,
            asked: None,
            news: None,
        })
    }

    /// The latest profile. Some of its keys may be missing.
    pub fn held(&self) -> Option<&Held> {
        self.held.as_ref()
    }

    /// Takes the server's unsigned word that `edition` is ours.
    pub fn hear(&mut self, edition: Edition, now: u64) {
        // The answer that is on its way may bring this edition, or take it away.
        self.news = self.asked.is_some().then_some((edition, now));
        self.wants_profile |= self.news.is_none()
            && self.held.as_ref().is_none_or(|held| {
                let is_fresh = now
                    .checked_sub(held.heard)
                    .is_some_and(|age| age < self.timeout / WORDS_PER_TIMEOUT);
                *held.head.edition != edition || held.head.is_member && !is_fresh
            });
    }

    /// Whether [`Self::question`] would give one.
    pub fn has_question(&self) -> bool {
        self.asked.is_none()
            && (self.wants_profile || self.held.iter().any(|it| !it.missing_keys().is_empty()))
    }

    /// Whether the next question is for the profile, and not for keys.
    pub fn wants_profile(&self) -> bool {
        self.wants_profile
    }

    /// The next question, if one is due. `nonce` must be fresh.
    pub fn question(&mut self, nonce: Nonce, now: u64) -> Option<Vec<u8>> {
        if !self.has_question() {
            return None;
        }
        if std::mem::take(&mut self.wants_profile) {
            self.asked = Some(Asked::Profile { nonce, time: now });
            let tags = self.pages().map(|page| wire::tag(&nonce, &hash(&[&page])));
            return Some(
                Question::Profile { nonce: &nonce, serial: self.serial(), tags: &tags }.encode(),
            );
        }
        self.asked = Some(Asked::Keys);
        let missing = self.held.as_ref()?.missing_keys();
        let ids: Vec<_> = missing.iter().take(MAX_IDS).map(|id| *id.as_bytes()).collect();
        Some(Question::Keys(&ids).encode())
    }

    /// The latest question has had no answer. The next starts from the profile again.
    pub fn miss(&mut self) {
        self.wants_profile |= self.asked.take().is_some();
        self.news = None;
    }

    /// Takes the answer to the latest question. Rule F1: there is no second try at that question.
    pub fn take(&mut self, answer: &[u8]) -> Result<(), Refusal> {
        let taken = match self.asked.take().ok_or(Refusal::Unasked)? {
            _ if answer.len() > MAX_ANSWER => Err(Refusal::Malformed),
            Asked::Profile { nonce, time } => self.take_profile(answer, &nonce, time),
            Asked::Keys => self.take_keys(answer),
        };
        self.news.take().inspect(|&(edition, time)| self.hear(edition, time));
        taken.inspect_err(|_| self.wants_profile = true)
    }

    /// Whether a key or an endpoint of the profile has yet to answer.
    pub fn awaits_proof(&self) -> bool {
        self.held.as_ref().is_some_and(|Held { head, proven, .. }| {
            proven.id != head.server.id || proven.ways != head.server.ways
        })
    }

    /// Rule F8: the server has answered under the key `id`, and at `way`.
    pub fn prove(&mut self, id: Option<Fingerprint>, way: Option<&FallbackSpec>) {
        let Some(held) = &mut self.held else { return };
        let server = &held.head.server;
        if id == Some(*server.id) && held.proven.id != server.id {
            let former = std::mem::replace(&mut held.proven.id, server.id);
            held.keys.retain(|key| key.fingerprint() != *former);
            held.retired.push(former);
            // The first is the likeliest to stand in a copy of the config.
            if held.retired.len() > MAX_RETIRED {
                held.retired.remove(1);
            }
        }
        if server.ways.is_empty() || server.ways.iter().any(|it| Some(&it.0) == way) {
            held.proven.ways.clone_from(&server.ways);
        }
    }

    fn serial(&self) -> u64 {
        self.held.as_ref().map_or(0, |held| held.serial)
    }

    fn pages(&self) -> [Vec<u8>; wire::PAGES] {
        wire::pages(self.held.as_ref().map_or(&[], |held| &held.members))
    }

    fn take_profile(&mut self, answer: &[u8], nonce: &Nonce, time: u64) -> Result<(), Refusal> {
        let Answer { public_key, signature, head, pages } =
            Answer::decode(answer).ok_or(Refusal::Malformed)?;
        let ours = self.pages();
        let pages: [_; wire::PAGES] = std::array::from_fn(|at| pages[at].unwrap_or(&ours[at]));
        let serial = self.serial().checked_add(1).ok_or(Refusal::Malformed)?;

        // Rule F4: nothing is read before it is known to be the server's, ours and new.
        if !self.pin.is_of(public_key) {
            return Err(Refusal::Foreign);
        }
        let digests = pages.map(|page| hash(&[page]));
        let is_for = |&id: &Fingerprint| {
            self.pin.verify(
                public_key,
                &[&wire::signed(id, (nonce, serial), head, &digests)],
                signature,
            )
        };
        if !self.own_ids.iter().any(is_for) {
            return Err(Refusal::Forged);
        }
        let head: Head = serde_json::from_slice(head).or(Err(Refusal::Unknown))?;
        let mut members = Vec::new();
        for page in pages {
            members.extend(serde_json::from_slice::<Vec<Member>>(page).or(Err(Refusal::Unknown))?);
        }
        members.sort_by_key(|member| *member.id);
        profile::check(&head, &members)?;
        self.hold(head, members, serial, time);
        Ok(())
    }

    fn hold(&mut self, head: Head, members: Vec<Member>, serial: u64, heard: u64) {
        let section = Text(self.section.fingerprint());
        let (mut proven, mut keys) = (Proven { id: section, ways: Vec::new() }, Vec::new());
        let mut retired = Vec::new();
        if let Some(old) = self.held.take() {
            // Unless the user has written another key, which has now answered.
            let is_ours = old.server_ids().any(|id| id == *section);
            proven = Proven { id: if is_ours { old.proven.id } else { section }, ..old.proven };
            (keys, retired) = (old.keys, old.retired);
        }
        let (version, pin) = (Held::VERSION, Text(self.pin));
        let mut held = Held {
            version,
            pin,
            serial,
            heard,
            section,
            proven,
            retired,
            head,
            members,
            keys: Vec::new(),
        };
        let mut wanted: HashSet<_> = held.ids().collect();
        keys.push(Text(self.section.clone()));
        keys.retain(|key| wanted.remove(&key.fingerprint()));
        held.keys = keys;
        self.held = Some(held);
    }

    /// Rule F5: an id is the hash of its key, so keys need no signature.
    fn take_keys(&mut self, answer: &[u8]) -> Result<(), Refusal> {
        let held = self.held.as_mut().ok_or(Refusal::Unasked)?;
        let (mut wanted, had) = (HashSet::<_>::from_iter(held.missing_keys()), held.keys.len());
        let lines = str::from_utf8(answer).or(Err(Refusal::Malformed))?.split_whitespace();
        let keys = lines.take(MAX_IDS).flat_map(str::parse).filter(|key: &PublicKey| {
            key.protocol().is_post_quantum() && wanted.remove(&key.fingerprint())
        });
        held.keys.extend(keys.map(Text));
        if held.keys.len() > had { Ok(()) } else { Err(Refusal::NoKeys) }
    }
}
