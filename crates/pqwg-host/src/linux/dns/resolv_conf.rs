//! The text of a resolv.conf, and of the cover that stands in for the host's own.
//!
//! A cover holds what it replaced, as comments. So no crash can part the two, a program that
//! rewrites the file leaves no stale copy behind, and a container needs no other place to write.

use std::ffi::OsStr;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV6};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use nix::net::if_::if_nametoindex;

use super::forwarder::PORT;

/// The loopback network's broadcast address, to which the kernel refuses to send a question.
pub(super) const NOBODY: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 255, 255, 255));

const START: &[u8] = b"# pqwg cover 1. `pqwg down` or `pqwg recover` undoes it.\n";
const FILE: &[u8] = b"# Before, this file held the lines after #|\n";
const LINK: &[u8] = b"# Before, this was a link to the path after #|\n";
const NOTHING: &[u8] = b"# Before, there was no such file.\n";
const SAVED: &[u8] = b"#|";
const END: &[u8] = b"# End of the cover.\n";

/// What is at a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Entry {
    File(Vec<u8>),
    Link(PathBuf),
    Nothing,
}

/// The lines of a resolv.conf, in words.
pub(super) struct ResolvConf(Vec<Vec<String>>);

/// What a resolv.conf must say. The default asks for nothing.
#[derive(Default)]
pub(super) struct Resolver {
    /// The only ones that may be asked. With none, the host keeps its own.
    pub(super) servers: Vec<IpAddr>,
    pub(super) search: Vec<String>,
    /// Whether the network's search domains go, along with its servers.
    pub(super) is_exclusive: bool,
}

impl ResolvConf {
    pub(super) fn parse(text: &[u8]) -> Self {
        let words = |line: &str| {
            let words = line.split_whitespace().take_while(|word| !word.starts_with(['#', ';']));
            words.map(str::to_owned).collect()
        };
        Self(String::from_utf8_lossy(text).lines().map(words).collect())
    }

    pub(super) fn servers(&self) -> Vec<SocketAddr> {
        let server = |words: &[String]| {
            let word = words.get(1)?;
            let Some((address, zone)) = word.split_once('%') else {
                return Some((word.parse::<IpAddr>().ok()?, PORT).into());
            };
            let zone = zone.parse().ok().or_else(|| if_nametoindex(zone).ok())?;
            Some(SocketAddrV6::new(address.parse().ok()?, PORT, 0, zone).into())
        };
        self.lines(&["nameserver"]).filter_map(server).collect()
    }

    /// Only the last line counts.
    pub(super) fn search(&self) -> &[String] {
        self.lines(&["search", "domain"]).last().map_or(&[], |words| &words[1..])
    }

    fn lines(&self, keys: &'static [&str]) -> impl Iterator<Item = &[String]> {
        let has_key = |words: &&[String]| words.first().is_some_and(|it| keys.contains(&&**it));
        self.0.iter().map(Vec::as_slice).filter(has_key)
    }
}

impl Resolver {
    pub(super) fn is_met_by(&self, file: &ResolvConf) -> bool {
        // libc may understand an address that we do not, so this goes by lines.
        let listed: Vec<Option<IpAddr>> =
            file.lines(&["nameserver"]).map(|words| words.get(1)?.parse().ok()).collect();
        let is_ours = |server: &Option<IpAddr>| server.is_some_and(|it| self.servers.contains(&it));
        let asks_only_ours = listed.first().is_some_and(is_ours)
            && listed.iter().all(|server| is_ours(server) || *server == Some(NOBODY));
        let searches = |domain: &String| {
            file.search().iter().any(|it| it.trim_end_matches('.') == domain.trim_end_matches('.'))
        };
        (self.servers.is_empty() || asks_only_ours) && self.search.iter().all(searches)
    }

    /// These settings alone.
    pub(super) fn record(&self) -> String {
        let servers = self.servers.iter().map(|server| format!("nameserver {server}\n"));
        let search = format!("search {}\n", self.search.join(" "));
        servers.chain((!self.search.is_empty()).then_some(search)).collect()
    }

    /// A file with these settings and what is harmless of the host's, which `own` leads to.
    pub(super) fn cover(&self, own: &Entry, settings: &ResolvConf) -> Vec<u8> {
        let mut search = self.search.clone();
        let local = settings.search().iter().filter(|it| !self.search.contains(it));
        search.extend(local.filter(|_| !self.is_exclusive).cloned());
        let mut text = Self { servers: self.servers.clone(), search, is_exclusive: true }.record();
        let servers = settings.lines(&["nameserver"]).filter(|_| self.servers.is_empty());
        for words in servers.chain(settings.lines(&["options", "sortlist"])) {
            // That trust was put in another server.
            let words = words.iter().filter(|it| *it != "trust-ad" || self.servers.is_empty());
            text += &(words.cloned().collect::<Vec<_>>().join(" ") + "\n");
        }

        let (kind, saved) = match own {
            Entry::File(bytes) => (FILE, Some(bytes.as_slice())),
            Entry::Link(target) => (LINK, Some(target.as_os_str().as_bytes())),
            Entry::Nothing => (NOTHING, None),
        };
        let saved = saved.into_iter().flat_map(|bytes| bytes.split(|&byte| byte == b'\n'));
        let saved: Vec<_> = saved.flat_map(|line| [SAVED, line, b"\n"].concat()).collect();
        [START, text.as_bytes(), kind, &saved, END].concat()
    }
}

impl Entry {
    /// What this covers, if it is a cover. Lines that were added around a file's cover are its own.
    pub(super) fn beneath(&self) -> Option<Self> {
        let Self::File(text) = self else { return None };
        let lines: Vec<_> = text.split_inclusive(|&byte| byte == b'\n').collect();
        let (before, rest) = lines.split_at(lines.iter().position(|&line| line == START)?);
        let (cover, after) = rest.split_at(rest.iter().position(|&line| line == END)? + 1);
        let saved: Vec<_> = cover.iter().filter_map(|line| line.strip_prefix(SAVED)).collect();
        let mut saved = saved.concat();
        // Its last line feed is ours, but still needed where a line follows.
        if cover.contains(&LINK) || after.is_empty() || saved.ends_with(b"\n\n") {
            saved.pop();
        }
        Some(if cover.contains(&LINK) {
            Self::Link(OsStr::from_bytes(&saved).into())
        } else if cover.contains(&NOTHING) && before.is_empty() && after.is_empty() {
            Self::Nothing
        } else {
            Self::File([before.concat(), saved, after.concat()].concat())
        })
    }
}

/// Any file comes back from under its cover unchanged, and none of its servers shows through.
#[cfg(any(test, feature = "fuzz"))]
pub(super) fn check_any_file(bytes: &[u8]) {
    let resolver = Resolver { servers: vec![[10, 7, 0, 1].into()], ..Resolver::default() };
    let _ = Entry::File(bytes.to_vec()).beneath();
    for own in [Entry::File(bytes.to_vec()), Entry::Link(OsStr::from_bytes(bytes).into())] {
        let cover = resolver.cover(&own, &ResolvConf::parse(bytes));
        assert_eq!(ResolvConf::parse(&cover).servers(), [([10, 7, 0, 1], PORT).into()]);
        assert_eq!(Entry::File(cover).beneath(), Some(own));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWN: &[u8] =
        b"domain old\nsearch lan # home\nnameserver 192.0.2.1\noptions ndots:2 trust-ad\n";

    fn resolver(is_exclusive: bool) -> Resolver {
        Resolver { servers: vec![[10, 7, 0, 1].into()], search: vec!["corp".into()], is_exclusive }
    }

    fn cover(resolver: &Resolver) -> Vec<u8> {
        resolver.cover(&Entry::File(OWN.into()), &ResolvConf::parse(OWN))
    }

    #[test]
    fn servers_are_read_with_their_zones() {
        let text = b"# nameserver 192.0.2.9\nsearch lan\nnameserver\t192.0.2.1 # router\r\n\
                    nameserver fe80::1%lo\nnameserver fe80::2%7\nnameserver nonsense\n";
        let servers = ResolvConf::parse(text).servers();
        let servers: Vec<_> = servers.iter().map(ToString::to_string).collect();
        assert_eq!(servers, ["192.0.2.1:53", "[fe80::1%1]:53", "[fe80::2%7]:53"]);
    }

    #[test]
    fn a_cover_keeps_the_options_and_in_a_split_the_search_domains() {
        let settings = |resolver| {
            let text = String::from_utf8(cover(&resolver)).unwrap();
            text.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>().join(", ")
        };
        assert_eq!(settings(resolver(true)), "nameserver 10.7.0.1, search corp, options ndots:2");
        assert_eq!(
            settings(resolver(false)),
            "nameserver 10.7.0.1, search corp lan, options ndots:2"
        );
        assert_eq!(
            settings(Resolver { servers: vec![], ..resolver(false) }),
            "search corp lan, nameserver 192.0.2.1, options ndots:2 trust-ad"
        );
    }

    #[test]
    fn whatever_was_covered_comes_back_to_the_byte() {
        let odd: [&[u8]; 7] = [b"", b"\n", b"\n\n", b"a", b"\xff\0\r\n#|", END, OWN];
        odd.into_iter().chain([&cover(&resolver(true))[..]]).for_each(check_any_file);
        let of_nothing = resolver(true).cover(&Entry::Nothing, &ResolvConf::parse(b""));
        assert_eq!(Entry::File(of_nothing).beneath(), Some(Entry::Nothing));
        assert_eq!(Entry::File(OWN.into()).beneath(), None);
    }

    #[test]
    fn lines_added_around_a_cover_go_to_the_file_beneath() {
        let around = |middle: &[u8]| Entry::File([b"# first\n", middle, b"# last\n"].concat());
        assert_eq!(around(&cover(&resolver(true))).beneath(), Some(around(OWN)));
    }

    #[test]
    fn a_file_with_any_other_server_does_not_do() {
        for (servers, is_met) in [
            ("10.7.0.1", true),
            ("10.7.0.1 127.255.255.255", true),
            ("127.255.255.255", false),
            ("10.7.0.1 192.0.2.1", false),
            ("10.7.0.1 0xc0000201", false),
            ("", false),
        ] {
            let lines = servers.split_whitespace().map(|it| format!("nameserver {it}\n"));
            let file = ResolvConf::parse((lines.collect::<String>() + "search corp").as_bytes());
            assert_eq!(resolver(true).is_met_by(&file), is_met, "{servers}");
        }
    }
}
