//! One line for each peer, laid out for a screen or a file. No I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use clap::builder::styling::{AnsiColor, Style};
use pqwg_config::words::count;
use pqwg_config::{PeerStatus, Problem};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Besides the peers, a screen has the summary, the headings and the keys.
const FRAME_LINES: usize = 3;

pub(super) struct Table {
    summary: String,
    rows: Vec<Row>,
}

struct Row {
    state: State,
    name: String,
    /// Received and sent, in bits per second.
    rates: Option<[f64; 2]>,
    path: &'static str,
    rtt_ms: Option<u32>,
    problem: String,
}

/// In the order of the table.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Failing,
    Up,
    Idle,
    Expired,
}

impl State {
    fn name(self) -> &'static str {
        ["failing", "up", "idle", "expired"][self as usize]
    }

    fn style(self) -> Style {
        match self {
            Self::Failing => AnsiColor::Red.on_default().bold(),
            Self::Up => AnsiColor::Green.on_default(),
            Self::Idle | Self::Expired => Style::new(),
        }
    }
}

impl Table {
    /// The rates are those since `earlier`, which was so long ago.
    pub(super) fn new(
        interface: &str,
        peers: &[PeerStatus],
        earlier: Option<(&[PeerStatus], Duration)>,
    ) -> Self {
        let bytes = |peer: &PeerStatus| [peer.received_bytes, peer.sent_bytes];
        let (earlier, interval) = earlier.unwrap_or_default();
        let earlier = BTreeMap::from_iter(earlier.iter().map(|it| (it.fingerprint, bytes(it))));
        let mut rows = Vec::from_iter(peers.iter().map(|peer| {
            let rates = earlier.get(&peer.fingerprint).map(|before| {
                let more = [0, 1].map(|way| bytes(peer)[way].saturating_sub(before[way]));
                more.map(|bytes| 8.0 * bytes as f64 / interval.as_secs_f64())
            });
            Row::new(peer, rates)
        }));
        rows.sort_by_cached_key(|row| (row.state, row.name.to_lowercase()));

        let number = |state| rows.iter().filter(|row| row.state == state).count();
        let total = |way: usize| rate(rows.iter().filter_map(|row| Some(row.rates?[way])).sum());
        let summary = format!(
            "{interface}: {}, {} up, {} failing; {}bit/s in, {}bit/s out",
            count(rows.len() as u64, "peer"),
            number(State::Up),
            number(State::Failing),
            total(0),
            total(1),
        );
        Self { summary, rows }
    }

    pub(super) fn without_peers(why: &str) -> Self {
        Self { summary: printable(why), rows: Vec::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    /// How many peers a screen of so many rows shows.
    pub(super) fn page_len(rows: usize) -> usize {
        rows.saturating_sub(FRAME_LINES).max(1)
    }

    /// Every peer, with nothing cut short.
    pub(super) fn to_plain(&self) -> String {
        let line = |(name, rest): (&str, String)| {
            let padding = " ".repeat(self.name_width() - width(name));
            format!("{name}{padding} {}\n", rest.trim_end())
        };
        let lines = [headings()].into_iter().chain(self.rows.iter().map(Row::cells));
        format!("{}\n{}", self.summary, lines.map(line).collect::<String>())
    }

    /// A line for each row of the screen, with the peers from `top` on.
    pub(super) fn to_screen(
        &self,
        columns: usize,
        rows: usize,
        top: usize,
        colour: bool,
    ) -> Vec<String> {
        let name_width = self.name_width().min((columns / 5).max(8));
        let line = |(name, rest): (&str, String), style: Style| {
            let (name, style) =
                (abridge(name, name_width), if colour { style } else { Style::new() });
            let rest = cut(rest.trim_end(), columns.saturating_sub(name_width + 1));
            // Terminals differ on the width of some characters, so the next column is placed by number.
            format!("{style}{name}{style:#}\x1b[{}G\x1b[K {rest}", name_width + 1)
        };
        let shown = self.rows.iter().skip(top).take(Self::page_len(rows));
        let keys = match shown.len() {
            len if len == self.len() => "q quits".into(),
            len => format!(
                "{} to {} of {}; arrows, space and b scroll; q quits",
                top + 1,
                top + len,
                self.len()
            ),
        };
        let mut lines = vec![cut(&self.summary, columns), line(headings(), Style::new())];
        lines.extend(shown.map(|row| line(row.cells(), row.state.style())));
        lines.resize(rows.saturating_sub(1), String::new());
        lines.push(cut(&keys, columns));
        lines
    }

    fn name_width(&self) -> usize {
        self.rows.iter().map(|row| width(&row.name)).fold(width(headings().0), usize::max)
    }
}

impl Row {
    fn new(peer: &PeerStatus, rates: Option<[f64; 2]>) -> Self {
        let has_session = peer.session.is_some();
        // Where the WebSocket is the only way left, its failure says more than that nothing answers.
        let websocket = peer.websocket_warning.as_ref().filter(|_| !has_session);
        let (state, problem) = match (&peer.problem, websocket) {
            (Some(Problem::Expired), _) => (State::Expired, String::new()),
            (
                Some(Problem::NoAnswer(_) | Problem::Unresolved(_) | Problem::Unreachable(_))
                | None,
                Some(failure),
            ) => {
                let cause = failure.split_once(": ").map_or(&**failure, |(_, cause)| cause);
                (State::Failing, format!("websocket: {cause}"))
            }
            (None | Some(Problem::NoEndpoint), _) if has_session => (State::Up, String::new()),
            (Some(problem @ Problem::NoEndpoint), _) => (State::Idle, problem.to_string()),
            (Some(problem), _) => (State::Failing, problem.to_string()),
            (None, _) => (State::Idle, String::new()),
        };
        let path = match peer.path.as_deref().filter(|_| has_session) {
            Some("udp") => "udp",
            Some("websocket") => "ws",
            Some("relay") => "relay",
            _ => "-",
        };
        let (name, rtt_ms) = (printable(&peer.label()), peer.rtt_ms.filter(|_| has_session));
        Self { state, name, rates, path, rtt_ms, problem: printable(&problem) }
    }

    fn cells(&self) -> (&str, String) {
        let rtt = self.rtt_ms.map_or("-".into(), |ms| ms.min(99_999).to_string());
        let [received, sent] =
            [0, 1].map(|way| self.rates.map_or("-".into(), |it| rate(it[way]).replace(' ', "")));
        (&self.name, columns([self.state.name(), self.path, &rtt, &received, &sent, &self.problem]))
    }
}

fn headings() -> (&'static str, String) {
    ("PEER", columns(["STATE", "PATH", "RTT/ms", "IN", "OUT", "PROBLEM"]))
}

fn columns([state, path, rtt, received, sent, problem]: [&str; 6]) -> String {
    format!("{state:7} {path:5} {rtt:>6} {received:>5} {sent:>5} {problem}")
}

/// Up to three digits, a space, and a decimal prefix.
fn rate(mut bits: f64) -> String {
    let mut prefixes = ["k", "M", "G", "T", "P", "E"].into_iter();
    let mut prefix = "";
    while bits >= 999.5
        && let Some(next) = prefixes.next()
    {
        (bits, prefix) = (bits / 1000.0, next);
    }
    let decimals = usize::from(!prefix.is_empty() && bits < 99.95);
    // A sum of no rates is minus zero.
    format!("{:.decimals$} {prefix}", bits.abs())
}

fn printable(text: &str) -> String {
    text.replace(char::is_control, "?")
}

/// The more of what terminals that join emoji and those that do not would take.
fn width(text: &str) -> usize {
    text.width().max(text.chars().filter_map(UnicodeWidthChar::width).sum())
}

fn cut(text: &str, room: usize) -> String {
    if width(text) <= room {
        return text.into();
    }
    let starts = text.char_indices().map(|(end, _)| &text[..end]);
    starts
        .take_while(|start| width(start) < room)
        .last()
        .map_or_else(String::new, |it| format!("{it}…"))
}

/// Keeps the end too, since that is where a fleet's names differ.
fn abridge(name: &str, room: usize) -> String {
    if width(name) <= room {
        return name.into();
    }
    let bases = name.char_indices().filter(|(_, c)| c.width() != Some(0));
    let end = bases.map(|(start, _)| &name[start..]).find(|end| width(end) <= room / 3);
    let end = end.unwrap_or_default();
    cut(name, room - width(end)) + end
}

#[cfg(test)]
mod tests {
    use pqwg_proto::{Fingerprint, Protocol};

    use super::*;

    fn peer(number: u8, name: &str) -> PeerStatus {
        let mut peer = PeerStatus::new(Fingerprint::from_bytes([number; 32]), Protocol::Classic);
        peer.name = Some(name.into());
        peer
    }

    #[test]
    fn failing_peers_come_first_and_rates_are_bits_since_the_last_sample() {
        let earlier = [peer(1, "away"), peer(2, "busy"), peer(3, "cut"), peer(4, "old")];
        let mut peers = earlier.clone();
        (peers[1].session, peers[1].path) = (Some(Protocol::Classic), Some("websocket".into()));
        (peers[1].received_bytes, peers[1].sent_bytes, peers[1].rtt_ms) =
            (3_000_000, 100, Some(12));
        peers[2].problem = Some(Problem::NoAnswer(3));
        peers[2].websocket_warning = Some("a port 1: it answered 404".into());
        peers[3].problem = Some(Problem::Expired);
        assert_eq!(
            Table::new("wg0", &peers, Some((&earlier[..3], Duration::from_secs(2)))).to_plain(),
            "wg0: 4 peers, 1 up, 1 failing; 12.0 Mbit/s in, 400 bit/s out\n\
             PEER STATE   PATH  RTT/ms    IN   OUT PROBLEM\n\
             cut  failing -          -     0     0 websocket: it answered 404\n\
             busy up      ws        12 12.0M   400\n\
             away idle    -          -     0     0\n\
             old  expired -          -     -     -\n"
        );
        assert_eq!(
            [999.4, 999.5, 99_960.0, 999_600.0].map(rate),
            ["999 ", "1.0 k", "100 k", "1.0 M"]
        );
    }

    #[test]
    fn a_long_name_keeps_both_ends() {
        assert_eq!(abridge("contractor-laptop-017", 16), "contractor…p-017");
        assert_eq!(abridge("東京の事務所の古い端末", 16), "東京の事務…端末");
    }

    #[test]
    fn no_line_is_wider_than_the_screen_or_holds_an_escape_of_a_peers() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut text = |len| {
            let pieces = [
                "a",
                "東",
                "e\u{301}",
                "👨\u{200d}👩",
                "\u{2764}\u{fe0f}",
                "\x1b[2J",
                "\n",
                "\u{9b}",
            ];
            String::from_iter((0..random.usize(1..len)).filter_map(|_| random.choice(pieces)))
        };
        let peers = Vec::from_iter((0..200).map(|number| {
            let mut peer = peer(number, &text(20));
            peer.problem = Some(Problem::Unresolved(text(40)));
            peer
        }));
        let table = Table::new("wg0", &peers, None);
        for (columns, rows) in [(80, 203), (200, 24), (20, 3), (9, 1)] {
            let lines = table.to_screen(columns, rows, 0, false);
            assert_eq!(lines.len(), rows);
            let name_width = table.name_width().min((columns / 5).max(8));
            for line in lines {
                let (name, rest) = line
                    .split_once(&format!("\x1b[{}G\x1b[K", name_width + 1))
                    .unwrap_or(("", &line));
                assert!(
                    !name.contains(char::is_control) && !rest.contains(char::is_control),
                    "{line:?}"
                );
                let taken = if name.is_empty() { 0 } else { name_width };
                assert!(width(name) <= taken && taken + width(rest) <= columns, "{line:?}");
            }
        }
    }
}
