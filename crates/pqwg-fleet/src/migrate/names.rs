//! Names for a WireGuard config's peers, from the comments in which people and tools keep them.

use std::collections::HashSet;

use pqwg_config::config::{Config, Key, Line, value};
use pqwg_config::text::Lines;
use pqwg_edit::Document;

/// What stands before a peer's name. A label comes before any that is its beginning.
const LABELS: &[&str] =
    &["-wgp-", "begin_peer", "begin", "client", "display name", "friendly_name", "name", "peer"];
const LONGEST_BARE_NAME: usize = 32;

/// Gives each peer a name, since `peer add` upgrades a peer by its name.
pub(super) fn add(document: &mut Document, text: &[u8], config: &Config) {
    let lines: Vec<_> = text.split(|&byte| byte == b'\n').collect();
    let mut taken: HashSet<_> = config.peers.iter().filter_map(|peer| peer.name.clone()).collect();
    let mut numbered = (1..).map(|number: u64| format!("peer{number}"));
    for index in (0..document.peers()).filter(|&index| config.peers[index].name.is_none()) {
        let found = name_in(&captions(&lines, config.peers[index].line - 1));
        let twins =
            found.iter().flat_map(|name| (2..10).map(move |number| format!("{name}-{number}")));
        let twins = twins.filter(|name| value::validate_name(name).is_ok());
        let mut candidates = found.iter().cloned().chain(twins).chain(&mut numbered);
        let mut line = Lines::default();
        line.put_some(Key::Name, candidates.find(|name| taken.insert(name.clone())));
        document.add_first(index, &line);
    }
}

/// The comment on a header, the run of comments below it, and the run above it, nearest first.
fn captions<'a>(lines: &[&'a [u8]], header: usize) -> [Vec<&'a str>; 3] {
    let mut above = comments(lines[..header].iter().copied().rev());
    // wireguard-ui puts free text here, and the name in the paragraph before.
    if above.last() == Some(&"Notes:") {
        above = comments(lines[..header - above.len()].iter().copied().rev().skip(1));
    }
    [vec![comment(lines[header])], comments(lines[header + 1..].iter().copied()), above]
}

fn comments<'a>(lines: impl Iterator<Item = &'a [u8]>) -> Vec<&'a str> {
    lines.take_while(|line| line.trim_ascii().starts_with(b"#")).map(comment).collect()
}

fn comment(line: &[u8]) -> &str {
    let parts = str::from_utf8(line).ok().and_then(|line| line.split_once('#'));
    parts.unwrap_or_default().1.trim_matches(|c: char| c == '#' || c.is_whitespace())
}

/// A labelled name anywhere in these runs of comments, or else a bare one next to the header.
fn name_in(captions: &[Vec<&str>; 3]) -> Option<String> {
    // Beyond a line that has been commented out lies another peer's caption.
    let is_ours = |caption: &&&str| match Line::parse(caption.as_bytes()) {
        Ok(Line::Setting(key, _)) => key == Key::Name,
        Ok(Line::Header(_)) => false,
        _ => {
            let word = caption.split(|c: char| !c.is_alphabetic()).next().unwrap_or_default();
            !caption.starts_with("[disabled]") && !word.eq_ignore_ascii_case("end")
        }
    };
    let mut all = captions.iter().flat_map(|run| run.iter().take_while(is_ours));
    let mut nearest = captions.iter().filter_map(|run| run.first());
    all.find_map(|caption| labelled(caption)).or_else(|| nearest.find_map(|caption| bare(caption)))
}

fn labelled(caption: &str) -> Option<String> {
    let is_separator = |c: char| matches!(c, ' ' | '\t' | ':' | '=' | '#');
    let (mut rest, mut is_marked) = (caption, false);
    while let Some(label) = LABELS.iter().find(|label| {
        let parts = rest.split_at_checked(label.len());
        parts.is_some_and(|(start, end)| {
            start.eq_ignore_ascii_case(label) && end.starts_with(is_separator)
        })
    }) {
        let name = rest[label.len()..].trim_start_matches(is_separator);
        is_marked = rest[..rest.len() - name.len()].contains([':', '=']);
        rest = name;
        if is_marked {
            break;
        }
    }
    // wg-easy adds the client's number or UUID.
    let numbered = rest.strip_suffix(')').filter(|_| caption.starts_with("Client:"));
    let name = match numbered.and_then(|rest| rest.rsplit_once(" (")) {
        Some((name, id)) if id.chars().all(|c| c.is_ascii_hexdigit() || c == '-') => name,
        _ => rest,
    };
    match is_marked {
        true => fitted(name),
        false => bare(name).filter(|_| rest != caption),
    }
}

/// Only a short plain word: a comment may as well hold prose, or a key.
fn bare(word: &str) -> Option<String> {
    let is_plain = word.len() <= LONGEST_BARE_NAME
        && word.trim_start_matches('_').starts_with(char::is_alphanumeric)
        && word.chars().all(|c| c.is_alphanumeric() || "._-@#".contains(c));
    is_plain.then(|| fitted(word))?
}

/// The nearest name that a config can hold, unless `text` may have a key in it.
fn fitted(text: &str) -> Option<String> {
    if text.contains('=') || value::looks_like_key(text) {
        return None;
    }
    let name = text.split('#').map(str::trim).collect::<Vec<_>>().join("-");
    value::name(name[..name.floor_char_boundary(value::MAX_NAME)].trim_end()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_tool_s_way_of_naming_a_peer_is_understood() {
        let key = "AwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwM=";
        let longest = format!("a{}", "я".repeat(31));
        for (text, expected) in [
            ("# Client: Jo's Mac (0b5c1f0e-77aa-4c1d-9e55-2f6f0c1d2e3f)\n[Peer]", Some("Jo's Mac")),
            ("# Client: tablet (work) (7)\n[Peer]", Some("tablet (work)")),
            (
                "# ID:   c9x\n# Name:  Ann Lee\n# Email: \n# Update at: 2024-01-02\n[Peer]",
                Some("Ann Lee"),
            ),
            (
                "# Name: Bo\n# Email: \n\n# Notes:\n# Client: ACME\r\n# \n# spare\n[Peer]",
                Some("Bo"),
            ),
            ("# Notes:\n# spare\n[Peer]", None),
            ("# Name: Ed (2024)\n# Endpoint changes daily\n[Peer]", Some("Ed (2024)")),
            ("# Client: Phone #2 (3)\n[Peer]", Some("Phone-2")),
            (&format!("# Client: {longest}яя (4)\n[Peer]"), Some(longest.as_str())),
            ("[Peer]\n# SE-FREE#12", Some("SE-FREE-12")),
            ("# BEGIN_PEER _lodie\n[Peer]", Some("_lodie")),
            ("### end bob ###\n### begin carol ###\n[Peer]", Some("carol")),
            ("### Client dave\n[Peer]", Some("dave")),
            ("# BEGIN_PEER erin\n[Peer]", Some("erin")),
            ("# Peer: Branch office\n[Peer]", Some("Branch office")),
            ("# -WGP- Display name: Fay\n# -WGP- Updated: today\n[Peer]", Some("Fay")),
            ("[Peer]\n# friendly_name = Gus phone", Some("Gus phone")),
            ("[Peer]\n#Name# = hal", Some("hal")),
            ("[Peer]\n# peer_ivy", Some("peer_ivy")),
            ("[Peer] # zoë", Some("zoë")),
            ("# Client for the old router\n[Peer]", None),
            ("# BEGIN_PEER old\n# END_PEER old\n[Peer]", None),
            ("# Name: old\n#[Peer]\n#AllowedIPs = 10.0.0.9\n[Peer]", None),
            (&format!("# Peer: {key}\n[Peer]"), None),
            (&format!("# Peer: the one in the cellar, with {key}\n[Peer]"), None),
        ] {
            let text = format!("{text}\nPublicKey = {key}\n");
            let lines: Vec<_> = text.split('\n').map(str::as_bytes).collect();
            let header = lines.iter().position(|line| line.starts_with(b"[Peer]")).unwrap();
            assert_eq!(name_in(&captions(&lines, header)).as_deref(), expected, "{text}");
        }
    }
}
