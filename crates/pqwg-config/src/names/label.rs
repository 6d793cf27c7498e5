//! From a peer's name, which is any text, to a label that is safe in a host name.

use std::collections::HashSet;
use std::net::IpAddr;

pub(super) const MAX_LEN: usize = 63;

/// Names that systems and browsers look up by themselves, and whose answer they trust.
const RESERVED: [&str; 9] = [
    "autoconfig",
    "autodiscover",
    "broadcasthost",
    "instance-data",
    "isatap",
    "localdomain",
    "metadata",
    "msoid",
    "wpad",
];
const RESERVED_PREFIXES: [&str; 2] = ["localhost", "ip6-"];

const ACCENTED: [(&str, &str); 22] = [
    ("àáâãäåāăą", "a"),
    ("æ", "ae"),
    ("çćč", "c"),
    ("ďđð", "d"),
    ("èéêëēėęě", "e"),
    ("ğģ", "g"),
    ("ìíîïīįı", "i"),
    ("ķ", "k"),
    ("ļľł", "l"),
    ("ñńņň", "n"),
    ("òóôõöøő", "o"),
    ("œ", "oe"),
    ("ř", "r"),
    ("śşšș", "s"),
    ("ß", "ss"),
    ("ţťț", "t"),
    ("þ", "th"),
    ("ùúûüūůűų", "u"),
    ("ýÿ", "y"),
    ("źżž", "z"),
    ("'’", ""),
    ("\u{300}\u{301}\u{302}\u{303}\u{307}\u{308}\u{30a}\u{30c}\u{327}", ""),
];

/// Gives each machine of a network a label of its own. Whoever asks first keeps the plain one.
#[derive(Default)]
pub(super) struct Labeller(HashSet<String>);

impl Labeller {
    /// Where the plain label is taken or unsafe, the machine's address goes into it. That does not
    /// change when others come and go, as a number would.
    pub(super) fn label(&mut self, name: &str, address: IpAddr) -> Option<String> {
        let (plain, address) = (simplify(name), simplify(&address.to_string()));
        let longer = [simplify(&format!("ip-{address}-{plain}"))];
        [plain].into_iter().chain(longer).find(|it| is_safe(it) && self.0.insert(it.clone()))
    }
}

/// Lower-case letters and digits, with single dashes between them.
pub(super) fn simplify(text: &str) -> String {
    let mut plain = String::new();
    for letter in text.chars().flat_map(char::to_lowercase) {
        match ACCENTED
            .iter()
            .find(|(letters, _)| !letter.is_ascii_alphanumeric() && letters.contains(letter))
        {
            Some((_, ascii)) => plain.push_str(ascii),
            None if letter.is_ascii_alphanumeric() => plain.push(letter),
            None if plain.ends_with('-') || plain.is_empty() => {}
            None => plain.push('-'),
        }
    }
    plain.truncate(MAX_LEN);
    plain.trim_end_matches('-').into()
}

/// Whether it can stand alone, and mean nothing but a member.
pub(super) fn is_safe(label: &str) -> bool {
    !is_number(label)
        && simplify(label) == label
        && !RESERVED.contains(&label)
        && !RESERVED_PREFIXES.iter().any(|prefix| label.starts_with(prefix))
}

/// Whether a program may take it for an IPv4 address, or a part of one. So it may an empty text.
pub(super) fn is_number(label: &str) -> bool {
    match label.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|it| it.is_ascii_hexdigit()),
        None => label.bytes().all(|it| it.is_ascii_digit()),
    }
}
