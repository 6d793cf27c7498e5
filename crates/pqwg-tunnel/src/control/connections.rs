//! The log's record of who was connected, for how long, and with how many bytes.
//!
//! A connection runs from a handshake until the peer has no live session. Its lines pass no limiter
//! that peers share, so each peer is held to one connection in `PAUSE`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use pqwg_config::words::{count, span};
use pqwg_proto::{Fingerprint, PeerInfo};

use super::Control;
use crate::sys;

/// A peer's next end waits this long after its last. If it is back by then, the connection goes on.
const PAUSE: Duration = Duration::from_secs(10);
/// So that each day's log names a peer that never leaves.
const REMINDER: Duration = Duration::from_secs(12 * 3600);

/// Times are on the monotonic clock.
#[derive(Default)]
pub(super) struct Connections {
    records: BTreeMap<Fingerprint, Record>,
    due: BTreeSet<(Duration, Fingerprint)>,
}

#[derive(Default)]
struct Record {
    open: Option<Open>,
    next_end: Duration,
    /// The bytes received and sent that earlier connections account for.
    counted: [u64; 2],
}

struct Open {
    since: Duration,
    logged_at: Duration,
    end: Option<End>,
}

struct End {
    at: Duration,
    cause: String,
}

/// What a handshake means for the log.
#[derive(Debug, PartialEq)]
enum Handshake {
    Begins,
    Renews,
    Reminds(String),
}

impl Connections {
    pub(super) fn deadline(&self) -> Option<Duration> {
        self.due.first().map(|&(at, _)| at)
    }

    /// The connection goes on under the peer's new key.
    pub(super) fn hand_over(&mut self, former: Fingerprint, id: Fingerprint) {
        let Some(record) = self.records.remove(&former) else { return };
        if self.due.remove(&(record.next_end, former)) {
            self.due.insert((record.next_end, id));
        }
        self.records.insert(id, record);
    }

    fn note_handshake(&mut self, now: Duration, id: Fingerprint, bytes: [u64; 2]) -> Handshake {
        let record = self.records.entry(id).or_default();
        self.due.remove(&(record.next_end, id));
        let Some(open) = &mut record.open else {
            record.open = Some(Open { since: now, logged_at: now, end: None });
            return Handshake::Begins;
        };
        open.end = None;
        if now < open.logged_at + REMINDER {
            return Handshake::Renews;
        }
        open.logged_at = now;
        let totals = totals(now.saturating_sub(open.since), record.counted, bytes);
        Handshake::Reminds(format!("still connected {totals}"))
    }

    fn note_end(&mut self, id: Fingerprint, end: End) {
        if let Some(Record { open: Some(open), next_end, .. }) = self.records.get_mut(&id) {
            open.end.get_or_insert(end);
            self.due.insert((*next_end, id));
        }
    }

    fn next_due(&mut self, now: Duration) -> Option<Fingerprint> {
        self.deadline().filter(|&at| at <= now)?;
        self.due.pop_first().map(|(_, id)| id)
    }

    /// The line for a connection whose end has been noted.
    fn close(&mut self, now: Duration, id: Fingerprint, bytes: [u64; 2]) -> Option<String> {
        let record = self.records.get_mut(&id)?;
        let Open { since, end, .. } = record.open.take()?;
        self.due.remove(&(std::mem::replace(&mut record.next_end, now + PAUSE), id));
        let (End { at, cause }, counted) = (end?, std::mem::replace(&mut record.counted, bytes));
        Some(format!("disconnected ({cause}) {}", totals(at.saturating_sub(since), counted, bytes)))
    }
}

fn totals(duration: Duration, before: [u64; 2], now: [u64; 2]) -> String {
    let [received, sent] = [0, 1].map(|way| count(now[way].saturating_sub(before[way]), "byte"));
    format!("after {}; received {received}, sent {sent}", in_words(duration))
}

fn in_words(duration: Duration) -> String {
    span(duration.as_secs().max(1))
}

fn bytes_of(info: &PeerInfo) -> [u64; 2] {
    [info.received_bytes, info.sent_bytes]
}

impl Control {
    /// Returns whether the handshake begins a connection.
    pub(super) fn note_connected(&mut self, id: Fingerprint, info: &PeerInfo) -> bool {
        let meaning = self.connections.note_handshake(sys::now().monotonic, id, bytes_of(info));
        if let Handshake::Reminds(line) = &meaning {
            self.log_connection(id, line);
        }
        meaning == Handshake::Begins
    }

    pub(super) fn note_disconnected(&mut self, id: Fingerprint) {
        let now = sys::now();
        let Some(info) = self.device.peer(now, id) else { return };
        let cause = match info.has_said_goodbye {
            true => "it said goodbye".into(),
            false => format!("last heard {} ago", in_words(info.silence)),
        };
        self.connections
            .note_end(id, End { at: now.monotonic.saturating_sub(info.silence), cause });
        self.log_due_ends();
    }

    pub(super) fn log_due_ends(&mut self) {
        while self.connections.deadline().is_some()
            && let Some(id) = self.connections.next_due(sys::now().monotonic)
        {
            self.log_end(id);
        }
    }

    /// For an end that is our doing, which never waits.
    pub(super) fn end_connection(&mut self, id: Fingerprint, cause: &str) {
        self.connections.note_end(id, End { at: sys::now().monotonic, cause: cause.into() });
        self.log_end(id);
    }

    /// For a peer whose counters go.
    pub(super) fn end_and_forget_connection(&mut self, id: Fingerprint, cause: &str) {
        self.end_connection(id, cause);
        self.connections.records.remove(&id);
    }

    pub(super) fn end_all_connections(&mut self) {
        for id in Vec::from_iter(self.connections.records.keys().copied()) {
            self.end_connection(id, "this end stopped");
        }
    }

    fn log_end(&mut self, id: Fingerprint) {
        let now = sys::now();
        let Some(info) = self.device.peer(now, id) else { return };
        if let Some(line) = self.connections.close(now.monotonic, id, bytes_of(&info)) {
            self.log_connection(id, &line);
        }
    }

    fn log_connection(&self, id: Fingerprint, line: &str) {
        self.peers.get(&id).inspect(|peer| log::info!("peer {}: {line}", peer.label()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    fn id() -> Fingerprint {
        Fingerprint::from_bytes([1; 32])
    }

    fn end(connections: &mut Connections, second: u64, bytes: [u64; 2]) -> Option<String> {
        connections.note_end(id(), End { at: at(second), cause: "why".into() });
        connections.next_due(at(second)).and_then(|id| connections.close(at(second), id, bytes))
    }

    #[test]
    fn each_connection_has_its_own_duration_and_bytes_and_a_long_one_is_named_twice_a_day() {
        let connections = &mut Connections::default();
        assert_eq!(connections.note_handshake(at(100), id(), [5, 5]), Handshake::Begins);
        assert_eq!(connections.note_handshake(at(220), id(), [9, 9]), Handshake::Renews);
        assert_eq!(
            end(connections, 225, [700, 1]).unwrap(),
            "disconnected (why) after 2 minutes, 5 seconds; received 700 bytes, sent 1 byte"
        );
        assert_eq!(end(connections, 400, [700, 1]), None);

        let day = (0..=720).map(|n| connections.note_handshake(at(1000 + 120 * n), id(), [703, 3]));
        let reminder = |time| {
            Handshake::Reminds(format!(
                "still connected after {time}; received 3 bytes, sent 2 bytes"
            ))
        };
        assert_eq!(
            Vec::from_iter(day.filter(|meaning| *meaning != Handshake::Renews)),
            [Handshake::Begins, reminder("12 hours"), reminder("1 day")]
        );
    }

    #[test]
    fn a_peer_that_keeps_leaving_gets_one_line_in_ten_seconds_and_its_last_end_is_kept() {
        let connections = &mut Connections::default();
        let lines = (0..35).filter_map(|second| {
            connections.note_handshake(at(second), id(), [0, 0]);
            end(connections, second, [second, 0])
        });
        assert_eq!(lines.count(), 4);
        assert_eq!(
            (connections.next_due(at(39)), connections.next_due(at(40))),
            (None, Some(id()))
        );
        assert_eq!(
            connections.close(at(40), id(), [34, 0]).unwrap(),
            "disconnected (why) after 3 seconds; received 4 bytes, sent 0 bytes"
        );
        assert_eq!(connections.deadline(), None);
    }
}
