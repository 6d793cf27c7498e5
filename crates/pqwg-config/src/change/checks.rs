//! What no interface may come to have.

use std::collections::BTreeMap;
use std::path::PathBuf;

use pqwg_proto::{Fingerprint, Policy, ReachError};

use super::state::Claim;
use super::{Plan, State};
use crate::{MAX_FALLBACKS, MAX_PEERS, MAX_PREFIXES, Mode, PeerSetup, Request};

/// Why a request cannot be applied. A `String` for a peer is its name, or else its fingerprint.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Refusal {
    #[error(
        "a classical private key is not post-quantum; set AllowClassic = true, or start with --allow-classic, to use one"
    )]
    ClassicKey,
    #[error(
        "{0} is not the fingerprint of a post-quantum peer here; give the peer's whole public key, or set AllowClassic = true if it is a classical one"
    )]
    ClassicPeer(Fingerprint),
    #[error("the daemon was started with --allow-classic; restart it without that")]
    ClassicIsFixed,
    #[error("there is no post-quantum peer {0} here; if it was just removed, try again")]
    UnknownPeer(Fingerprint),
    #[error("the key given for {0} does not have that fingerprint")]
    WrongFingerprint(Fingerprint),
    #[error("two peers would be named {0:?}; names must differ")]
    DuplicateName(String),
    #[error(
        "two peers have the ExportKeyFile {}, and would overwrite each other's keys; give each its own",
        .0.display()
    )]
    DuplicateExportFile(PathBuf),
    #[error("two peers would have the previous key {0}")]
    DuplicatePreviousKey(Fingerprint),
    #[error("peer {peer} has a Via that names no other post-quantum peer: {name}")]
    UnknownHub { peer: String, name: String },
    #[error("peer {0} is classical, so it can have neither Via nor Relay")]
    ClassicRelay(String),
    #[error("peer {0} has more than {MAX_FALLBACKS} entries in Fallback")]
    TooManyFallbacks(String),
    #[error("the MayReach of peer {0}: {1}")]
    Reach(String, ReachError),
    #[error("the Groups of peer {0}: {1}")]
    GroupsOfPeer(String, ReachError),
    #[error("a group: {0}")]
    Groups(ReachError),
    #[error("an interface may have at most {MAX_PEERS} peers")]
    TooManyPeers,
    #[error("an interface may have at most {MAX_PREFIXES} allowed prefixes")]
    TooManyPrefixes,
}

impl Refusal {
    /// The positive error number for a control socket's reply.
    pub fn errno(&self) -> i32 {
        match self {
            Self::ClassicKey | Self::ClassicPeer(_) | Self::ClassicIsFixed => libc::EOPNOTSUPP,
            Self::TooManyFallbacks(_) | Self::TooManyPeers | Self::TooManyPrefixes => libc::E2BIG,
            Self::UnknownPeer(_) => libc::ENOENT,
            _ => libc::EINVAL,
        }
    }
}

pub(super) fn check_request(state: &State, request: &Request) -> Result<(), Refusal> {
    let forbids_classic = request.mode == Mode::Merge && request.allow_classic == Some(false);
    if forbids_classic && state.interface.allow_classic_is_fixed {
        return Err(Refusal::ClassicIsFixed);
    }
    let mut changes = request.peers.iter();
    changes
        .find(|it| it.public_key.as_ref().is_some_and(|key| key.fingerprint() != it.fingerprint))
        .map_or(Ok(()), |change| Err(Refusal::WrongFingerprint(change.fingerprint)))
}

pub(super) fn check_plan(state: &State, plan: &Plan) -> Result<(), Refusal> {
    for (new, peer) in plan.staying() {
        check_peer(new, peer.must_be_post_quantum)?;
    }
    check_access(state, plan)?;
    check_classic(state, plan)?;
    check_claims(state, plan)?;
    let added = plan.peers.values().filter(|peer| peer.old.is_none() && peer.new.is_some());
    if state.peers.len() + added.count() - plan.removed().count() > MAX_PEERS {
        return Err(Refusal::TooManyPeers);
    }
    let gained = plan.prefixes.iter().filter(|it| it.from.is_none()).count();
    let lost = plan.prefixes.iter().filter(|it| it.to.is_none()).count();
    if state.owners.len() + gained - lost > MAX_PREFIXES {
        return Err(Refusal::TooManyPrefixes);
    }
    Ok(())
}

fn check_peer(peer: &PeerSetup, must_be_post_quantum: bool) -> Result<(), Refusal> {
    let is_classic = !peer.protocol.is_post_quantum();
    if is_classic && must_be_post_quantum {
        Err(Refusal::UnknownPeer(peer.fingerprint))
    } else if is_classic && (peer.relay || peer.via.is_some()) {
        Err(Refusal::ClassicRelay(peer.label()))
    } else if peer.fallback.len() > MAX_FALLBACKS {
        Err(Refusal::TooManyFallbacks(peer.label()))
    } else {
        Ok(())
    }
}

fn check_access(state: &State, plan: &Plan) -> Result<(), Refusal> {
    let (groups, policy) = (&plan.interface.groups, Policy::new(&plan.interface.groups));
    if plan.changes_groups() {
        policy.check_groups(groups).map_err(Refusal::Groups)?;
    }
    let others = state.peers.keys().take_while(|_| plan.changes_groups());
    for peer in plan.peers.keys().chain(others).filter_map(|&id| after(state, plan, id)) {
        policy.check_rules(&peer.may_reach).map_err(|it| Refusal::Reach(peer.label(), it))?;
        (policy.check_groups_of(&peer.may_reach, &peer.groups))
            .map_err(|it| Refusal::GroupsOfPeer(peer.label(), it))?;
    }
    Ok(())
}

fn check_classic(state: &State, plan: &Plan) -> Result<(), Refusal> {
    if plan.interface.allow_classic {
        return Ok(());
    } else if plan.interface.classic_private_key.is_some() {
        return Err(Refusal::ClassicKey);
    }
    // The others need a look only when classical peers stop being allowed.
    let others = state.peers.keys().take_while(|_| state.interface.allow_classic);
    let mut peers = plan.peers.keys().chain(others).filter_map(|&id| after(state, plan, id));
    peers
        .find(|peer| !peer.protocol.is_post_quantum())
        .map_or(Ok(()), |peer| Err(Refusal::ClassicPeer(peer.fingerprint)))
}

/// No two peers share a name, a previous key or an exported key's file, and each `Via` names a peer.
fn check_claims(state: &State, plan: &Plan) -> Result<(), Refusal> {
    let kept = |claim: &Claim| state.claims.get(claim).filter(|id| !plan.peers.contains_key(id));
    let mut taken = BTreeMap::new();
    for (peer, _) in plan.staying() {
        for claim in Claim::all_of(peer) {
            if kept(&claim).is_some() || taken.insert(claim.clone(), peer.fingerprint).is_some() {
                return Err(match claim {
                    Claim::Name(name) => Refusal::DuplicateName(name),
                    Claim::ExportFile(path) => Refusal::DuplicateExportFile(path),
                    Claim::PreviousKey(key) => Refusal::DuplicatePreviousKey(key),
                });
            }
        }
    }
    for peer in plan.peers.keys().chain(&state.relayed).filter_map(|&id| after(state, plan, id)) {
        let Some(name) = &peer.via else { continue };
        let claim = Claim::Name(name.clone());
        let hub = taken.get(&claim).or(kept(&claim)).and_then(|&id| after(state, plan, id));
        if !hub
            .is_some_and(|it| it.protocol.is_post_quantum() && it.fingerprint != peer.fingerprint)
        {
            return Err(Refusal::UnknownHub { peer: peer.label(), name: name.clone() });
        }
    }
    Ok(())
}

fn after<'a>(state: &'a State, plan: &'a Plan, id: Fingerprint) -> Option<&'a PeerSetup> {
    plan.peers.get(&id).map_or(state.peer(id), |peer| peer.new.as_ref()).map(|peer| &**peer)
}
