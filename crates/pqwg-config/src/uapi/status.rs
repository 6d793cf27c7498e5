//! The reply to a `get`.

use std::iter;
use std::time::Duration;

use pqwg_proto::{DropReason, PresharedKey, Protocol};
use zeroize::Zeroizing;

use super::field::{self, Fields};
use super::{DIALECT, Error};
use crate::config::{Cause, value};
use crate::settings::MAX_ENTRIES_IN_ALL;
use crate::{MAX_PEERS, MAX_PREFIXES, PeerStatus, Problem, PskSource, Status};

/// The reply to a `get` in chunks: the interface, each peer, and the end.
///
/// Only pqwg's own clients ask for `public_keys`, so only then may a line hold a second `=`.
pub fn encode_status(
    status: &Status,
    public_keys: bool,
) -> impl Iterator<Item = Zeroizing<String>> {
    let mut end = Fields::default();
    end.put("errno", 0);
    end.end_message();
    iter::once(interface_fields(status, public_keys))
        .chain(status.peers.iter().map(move |peer| peer_fields(peer, public_keys)))
        .chain([end])
        .map(Fields::into_text)
}

fn interface_fields(status: &Status, public_keys: bool) -> Fields {
    let mut out = Fields::of_reply(!public_keys);
    out.put(DIALECT.0, DIALECT.1);
    status.send(&mut out);
    for (protocol, fingerprint) in &status.identities {
        out.put("identity", format_args!("{protocol} {fingerprint}"));
    }
    for (reason, count) in &status.drops {
        out.put("dropped", format_args!("{} {count}", reason.name()));
    }
    for (fingerprint, source) in &status.strangers {
        out.put("stranger", format_args!("{fingerprint} {source}"));
    }
    out
}

fn peer_fields(peer: &PeerStatus, public_keys: bool) -> Fields {
    let mut out = Fields::of_reply(!public_keys);
    out.put_key("public_key", Some(peer.fingerprint.as_bytes()));
    out.put("suite", peer.protocol);
    out.put_some("whole_key", peer.public_key.as_ref().filter(|_| public_keys));
    peer.send(&mut out);
    // `wg` would hand a key back, and it would take the place of the file or command that gave it.
    let key = if peer.psk_source.is_fetched() { "fetched_preshared_key" } else { "preshared_key" };
    out.put_key(key, peer.psk.as_ref().map(PresharedKey::as_bytes));
    out.put_outside_psk(&peer.psk_source);
    out.put("protocol_version", 1);
    let handshake = peer.latest_handshake.unwrap_or_default();
    out.put("last_handshake_time_sec", handshake.as_secs());
    out.put("last_handshake_time_nsec", handshake.subsec_nanos());
    out.put_some("problem", peer.problem.as_ref().map(encode_problem));
    for prefix in &peer.allowed_ips {
        out.put("allowed_ip", prefix);
    }
    out
}

/// Turns the lines of a reply into a [`Status`]. Like `wg`, it skips keys that it does not know.
#[derive(Default)]
pub struct StatusDecoder {
    status: Status,
    lines: usize,
    entries: usize,
}

impl StatusDecoder {
    /// Takes one line, and gives the status at the blank one. Feed it nothing after an error.
    pub fn feed(&mut self, line: &[u8]) -> Result<Option<Status>, Error> {
        let line = field::without_line_feed(line);
        if line.is_empty() {
            return Ok(Some(std::mem::take(self).status));
        }
        self.lines += 1;
        self.take(line).map(|()| None).map_err(|cause| Error { line: self.lines, cause })
    }

    fn take(&mut self, line: &[u8]) -> Result<(), Cause> {
        let (key, text) = field::split(line)?;
        let decoded = field::text_in_hex(key, text)?;
        let (key, text) = decoded.as_ref().map_or((key, text), |(key, text)| (key, text));
        self.entries +=
            usize::from(matches!(key, "allowed_ip" | "identity" | "dropped" | "stranger"));
        if self.entries > 2 * MAX_PREFIXES + MAX_ENTRIES_IN_ALL {
            return Err(Cause::TooManyPrefixes);
        }
        let peers = &mut self.status.peers;
        match (key, peers.len(), peers.last_mut()) {
            ("errno", ..) if text != "0" => return Err(Cause::Expected("errno=0")),
            ("public_key", MAX_PEERS, _) => return Err(Cause::TooManyPeers),
            // Until its `suite` line says otherwise, a peer is not taken to be post-quantum.
            ("public_key", ..) => {
                peers.push(PeerStatus::new(field::fingerprint(text)?, Protocol::Classic));
            }
            (.., Some(peer)) => self.entries += read_peer(peer, key, text)?,
            (.., None) => self.entries += read_interface(&mut self.status, key, text)?,
        }
        Ok(())
    }
}

/// Like `read_peer`, gives the number of entries added to the lists of settings.
fn read_interface(status: &mut Status, key: &str, text: &str) -> Result<usize, Cause> {
    let (first, second) = text.split_once(' ').unwrap_or((text, ""));
    match key {
        _ if key == DIALECT.0 => field::dialect(text)?,
        "identity" => status.identities.push((first.parse()?, second.parse()?)),
        "dropped" => {
            let reason = DropReason::ALL.iter().copied().find(|reason| reason.name() == first);
            status.drops.extend(reason.zip(Some(field::parse::<u64>(second)?)));
        }
        "stranger" => status.strangers.push((first.parse()?, field::parse(second)?)),
        _ => return status.receive(key, text).unwrap_or(Ok(0)),
    }
    Ok(0)
}

fn read_peer(peer: &mut PeerStatus, key: &str, text: &str) -> Result<usize, Cause> {
    let handshake = peer.latest_handshake.unwrap_or_default();
    let if_nonzero = |time: Duration| Some(time).filter(|time| !time.is_zero());
    match key {
        "suite" => peer.protocol = text.parse()?,
        "whole_key" => peer.public_key = Some(field::whole_key(text, peer.fingerprint)?),
        "preshared_key" => {
            peer.psk = field::secret(text, PresharedKey::from_bytes)?;
            peer.psk_source = peer.psk.clone().map_or(PskSource::None, PskSource::Key);
        }
        "fetched_preshared_key" => peer.psk = field::secret(text, PresharedKey::from_bytes)?,
        "preshared_key_file" => peer.psk_source = PskSource::File(text.into()),
        "preshared_key_command" => peer.psk_source = PskSource::Command(text.into()),
        "last_handshake_time_sec" => {
            peer.latest_handshake = if_nonzero(Duration::from_secs(field::parse(text)?));
        }
        "last_handshake_time_nsec" => {
            let nanos = Duration::from_nanos(field::parse(text)?);
            peer.latest_handshake = if_nonzero(handshake.saturating_add(nanos));
        }
        "problem" => peer.problem = decode_problem(text),
        "allowed_ip" => peer.allowed_ips.push(value::prefix(text)?),
        _ => return peer.receive(key, text).unwrap_or(Ok(0)),
    }
    Ok(0)
}

impl Problem {
    /// A stable name for scripts.
    pub fn name(&self) -> &'static str {
        match self {
            Self::NoPrivateKey => "no_private_key",
            Self::PskAwaited => "psk_awaited",
            Self::PskDiffers => "psk_differs",
            Self::ClockWentBack => "clock_went_back",
            Self::Unresolved(_) => "unresolved",
            Self::RoutingLoop => "routing_loop",
            Self::NoAnswer(_) => "no_answer",
            Self::Unreachable(_) => "unreachable",
            Self::NoEndpoint => "no_endpoint",
            Self::Expired => "expired",
            Self::Unvouched => "unvouched",
            Self::OurKeyExpired => "our_key_expired",
            Self::OurKeyRemoved => "our_key_removed",
        }
    }
}

fn encode_problem(problem: &Problem) -> String {
    match problem {
        Problem::Unresolved(reason) | Problem::Unreachable(reason) => {
            format!("{} {reason}", problem.name())
        }
        Problem::NoAnswer(attempts) => format!("{} {attempts}", problem.name()),
        _ => problem.name().into(),
    }
}

fn decode_problem(text: &str) -> Option<Problem> {
    let (name, detail) = text.split_once(' ').unwrap_or((text, ""));
    [
        Problem::NoPrivateKey,
        Problem::PskAwaited,
        Problem::PskDiffers,
        Problem::ClockWentBack,
        Problem::Unresolved(detail.into()),
        Problem::RoutingLoop,
        Problem::NoAnswer(detail.parse().unwrap_or_default()),
        Problem::Unreachable(detail.into()),
        Problem::NoEndpoint,
        Problem::Expired,
        Problem::Unvouched,
        Problem::OurKeyExpired,
        Problem::OurKeyRemoved,
    ]
    .into_iter()
    .find(|problem| problem.name() == name)
}
