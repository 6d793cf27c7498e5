//! The form for people: `wg show`'s, and why a peer does not connect.

use std::cmp::Reverse;
use std::fmt::Display;
use std::time::Duration;

use clap::builder::styling::{AnsiColor, Style};
use pqwg_config::config::SecretBuffer;
use pqwg_config::words::{count, span};
use pqwg_config::{EndpointSpec, PeerStatus, PskSource, Status};
use pqwg_host::Report;
use pqwg_proto::{DropReason, Protocol};
use zeroize::Zeroizing;

use super::{fields, host};

const LABEL: Style = Style::new().bold();
const INTERFACE: Style = AnsiColor::Green.on_default().bold();
const PEER: Style = AnsiColor::Yellow.on_default().bold();
const TROUBLE: Style = AnsiColor::Red.on_default().bold();

#[derive(Clone, Copy)]
pub(super) struct View {
    /// Unix time.
    pub(super) now: Duration,
    pub(super) colour: bool,
    /// Whether secrets are shown.
    pub(super) reveal: bool,
}

struct Page {
    view: View,
    text: SecretBuffer,
}

impl View {
    pub(super) fn render(self, name: &str, status: &Status, host: Option<&Report>) -> SecretBuffer {
        let mut page = Page { view: self, text: SecretBuffer::default() };
        page.interface(name, status);
        host.into_iter().for_each(|report| page.host(report));
        let mut peers: Vec<_> = status.peers.iter().collect();
        peers.sort_by_key(|peer| Reverse(peer.latest_handshake));
        for peer in peers {
            page.text.push("\n");
            page.peer(peer);
        }
        page.text
    }

    pub(super) fn render_peer(self, peer: &PeerStatus) -> SecretBuffer {
        let mut page = Page { view: self, text: SecretBuffer::default() };
        page.peer(peer);
        page.text
    }
}

impl Page {
    fn interface(&mut self, name: &str, status: &Status) {
        self.styled(INTERFACE, "interface", name);
        for (protocol, fingerprint) in &status.identities {
            match protocol {
                Protocol::Classic => self.row("classical public key", fingerprint),
                _ => self.row("fingerprint", format_args!("{fingerprint} ({protocol})")),
            }
        }
        if let Some(key) = &status.private_key {
            self.secret("private key", key.reveal(), "");
        }
        if let Some(key) = &status.classic_private_key {
            self.secret("classical private key", key.reveal(), "");
        }
        if let Some(key) = &status.previous_private_key {
            let users = status.peers.iter().filter(|peer| peer.uses_previous_key).count();
            let remark = format!(", still used by {}", count(users as u64, "peer"));
            self.secret("previous private key", key.reveal(), &remark);
        }
        self.row("listening port", status.listen_port);
        status.rows().iter().for_each(|(label, value)| self.row(label, value));
        status.exit_problem().iter().for_each(|it| self.styled(TROUBLE, "  problem", it));
        for (reason, number) in &status.drops {
            self.row("dropped", format_args!("{number} × {reason}{}", advice(*reason, status)));
        }
        for (fingerprint, source) in &status.strangers {
            self.row("unknown peer", format_args!("{fingerprint} (unverified) from {source}"));
        }
    }

    fn host(&mut self, report: &Report) {
        host::rows(report).iter().for_each(|(label, value)| self.row(label, value));
        report.warnings.iter().for_each(|warning| self.styled(TROUBLE, "  warning", warning));
        report.fault.iter().for_each(|fault| self.styled(TROUBLE, "  problem", fault));
    }

    fn peer(&mut self, peer: &PeerStatus) {
        self.styled(PEER, "peer", peer.fingerprint);
        if let Some(name) = &peer.name {
            self.row("name", name);
        }
        match peer.session {
            Some(protocol) => self.row("session", describe(protocol)),
            None => {
                self.row("session", format_args!("none; its key is {}", describe(peer.protocol)))
            }
        }
        if let Some(problem) = &peer.problem {
            self.styled(TROUBLE, "  problem", problem);
        }
        if let Some(warning) = peer.expires.and_then(|expires| expires.warning(self.view.now)) {
            self.styled(TROUBLE, "  warning", warning);
        }
        let source = match &peer.psk_source {
            PskSource::File(path) => format!(", from {}", path.display()),
            PskSource::Command(_) => ", from a command".into(),
            _ => String::new(),
        };
        match &peer.psk {
            Some(key) => self.secret("preshared key", key.reveal(), &source),
            None if source.is_empty() => {}
            None => self.row("preshared key", format_args!("awaited{source}")),
        }
        if let Some(warning) = &peer.psk_warning {
            self.styled(TROUBLE, "  preshared key warning", warning);
        }
        match (peer.endpoint, &peer.configured_endpoint) {
            (Some(address), Some(host @ EndpointSpec::Host { .. })) => {
                self.row("endpoint", format_args!("{address} ({host})"));
            }
            (Some(address), _) => self.row("endpoint", address),
            (None, Some(host)) if peer.path.is_some() => {
                self.row("endpoint", format_args!("not in use ({host})"));
            }
            (None, Some(host)) => self.row("endpoint", format_args!("unresolved ({host})")),
            (None, None) => {}
        }
        match (&peer.path, &peer.path_reason) {
            (Some(path), Some(reason)) => self.row("path", format_args!("{path} ({reason})")),
            (Some(path), None) if !peer.fallback.is_empty() || peer.via.is_some() => {
                self.row("path", path);
            }
            _ => {}
        }
        self.row("allowed ips", fields::allowed_ips(peer, ", "));
        if let Some(time) = peer.latest_handshake {
            self.row("latest handshake", ago(time, self.view.now));
        } else if let Some(time) = peer.last_seen {
            self.row("last seen", ago(Duration::from_secs(time), self.view.now));
        }
        match peer.latest_export {
            Some(time) => self.row("exported key", ago(Duration::from_secs(time), self.view.now)),
            None if peer.export_key_file.is_none() && peer.export_key_command.is_none() => {}
            None => self.row("exported key", "none"),
        }
        if let Some(warning) = &peer.export_warning {
            self.styled(TROUBLE, "  export warning", warning);
        }
        if peer.received_bytes != 0 || peer.sent_bytes != 0 {
            let (received, sent) = (size(peer.received_bytes), size(peer.sent_bytes));
            self.row("transfer", format_args!("{received} received, {sent} sent"));
        }
        peer.rows().iter().for_each(|(label, value)| self.row(label, value));
    }

    fn secret(&mut self, label: &str, key: Zeroizing<String>, remark: &str) {
        let shown = if self.view.reveal { &key } else { "(hidden)" };
        self.row(label, format_args!("{shown}{remark}"));
    }

    fn row(&mut self, label: &str, value: impl Display) {
        self.text.push("  ");
        self.styled(LABEL, label, value);
    }

    fn styled(&mut self, style: Style, label: &str, value: impl Display) {
        let style = if self.view.colour { style } else { Style::new() };
        writeln!(self.text, "{style}{label}{style:#}: {value}");
    }
}

fn describe(protocol: Protocol) -> &'static str {
    if protocol.is_post_quantum() { protocol.name() } else { "classical (not post-quantum)" }
}

/// The next step, for the drops that a wrong config causes.
fn advice(reason: DropReason, status: &Status) -> &'static str {
    match reason {
        DropReason::WrongKey => "; the sender has a wrong PublicKey for this interface",
        DropReason::UnknownPeer => "; add the sender as a peer, if it is yours",
        DropReason::UnusedSuite => "; both ends' public keys must be of one suite",
        DropReason::ClassicRefused => "; it needs AllowClassic and a classical PrivateKey",
        DropReason::RelayUnexpected
            if status.peers.iter().any(|peer| peer.via.is_some() && !peer.from_peers_file) =>
        {
            "; the sender needs a section with a Via"
        }
        DropReason::RelayUnexpected => {
            "; the roster here is out of date: get the hub's, and reload"
        }
        DropReason::WrongSource => "; check AllowedIPs",
        _ => "",
    }
}

fn ago(then: Duration, now: Duration) -> String {
    match now.as_secs().checked_sub(then.as_secs()) {
        None => "in the future; this machine's clock went back".into(),
        Some(0) => "now".into(),
        Some(seconds) => format!("{} ago", span(seconds)),
    }
}

fn size(bytes: u64) -> String {
    let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|(bits, _)| bytes >> bits != 0) {
        Some((bits, unit)) => format!("{:.2} {unit}", bytes as f64 / (1u64 << bits) as f64),
        None => format!("{bytes} B"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_sizes_read_as_in_wg() {
        let at = Duration::from_secs;
        assert_eq!(ago(at(100), at(100)), "now");
        assert_eq!(ago(at(100), at(161)), "1 minute, 1 second ago");
        assert_eq!(ago(at(0), at(2 * 86_400 + 7200)), "2 days, 2 hours ago");
        assert!(ago(at(101), at(100)).contains("clock went back"));
        assert_eq!([size(1023), size(1024), size(3 << 29)], ["1023 B", "1.00 KiB", "1.50 GiB"]);
    }
}
