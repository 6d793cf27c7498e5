//! The domains that systemd-resolved has for the host's other links.
//!
//! It asks the link with the longest matching domain, and any DHCP server may announce `com`, or an
//! office's domain. So a local network's domains are withheld while they lie within a tunnel's.

use std::collections::BTreeMap;
use std::fs;
use std::process::Stdio;

use nix::ifaddrs::getifaddrs;
use nix::net::if_::{InterfaceFlags, if_nametoindex};
use serde::{Deserialize, Serialize};

use super::store;
use crate::error::Doing;
use crate::{Error, tool};

const FILE: &str = "withheld";

/// By the indexes of their links.
type Links<T> = BTreeMap<u32, T>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Domains {
    /// As the link's manager has set them.
    own: Vec<String>,
    left: Vec<String>,
}

/// Leaves the local networks no domain within those `claimed`, and gives back all others.
pub(super) fn settle(device: &str, claimed: &[String]) -> Result<(), Error> {
    let earlier: Links<Domains> = store::read(FILE)?;
    if claimed.is_empty() && earlier.is_empty() {
        return Ok(());
    }
    let present = local_links()?;
    let mut wanted = plan(&present, &earlier, claimed);
    store::write(FILE, &wanted)?;
    for (index, Domains { own, left }) in &wanted {
        let link = index.to_string();
        let args = if own == left && is_networkds(*index) {
            // What is set by hand would override its later leases.
            vec!["--", "revert", &link]
        } else if present[index] != *left {
            let none = left.is_empty().then_some("");
            ["--", "domain", &link]
                .into_iter()
                .chain(left.iter().map(|it| &**it))
                .chain(none)
                .collect()
        } else {
            continue;
        };
        tool::change(device, "resolvectl", &args, "")?;
    }
    wanted.retain(|_, domains| domains.own != domains.left);
    store::write(FILE, &wanted)
}

pub(super) fn are_settled(claimed: &[String]) -> bool {
    let yields = |domain: &String| yields(domain, claimed);
    local_links().is_ok_and(|links| !links.values().flatten().any(yields))
}

/// The links that lose a domain, or have lost one `earlier`.
fn plan(
    present: &Links<Vec<String>>,
    earlier: &Links<Domains>,
    claimed: &[String],
) -> Links<Domains> {
    let plan = |(index, present): (&u32, &Vec<String>)| {
        let earlier = earlier.get(index);
        // Anything but what we left comes from its manager, and is newer.
        let own = earlier.filter(|it| it.left == *present).map_or(present, |it| &it.own).clone();
        let left: Vec<_> = own.iter().filter(|it| !yields(it, claimed)).cloned().collect();
        (earlier.is_some() || left != own).then_some((*index, Domains { own, left }))
    };
    present.iter().filter_map(plan).collect()
}

/// Networks announce search domains. A `~domain` is the administrator's, as for a bridge of guests.
fn yields(domain: &str, claimed: &[String]) -> bool {
    let dotted = |domain: &str| format!(".{}", domain.trim_matches(['~', '.']).to_lowercase());
    let holds = |claim: &String| claim == "~." || dotted(domain).ends_with(&dotted(claim));
    (domain == "~." || !domain.starts_with('~')) && claimed.iter().any(holds)
}

/// Other tunnels keep their domains.
fn local_links() -> Result<Links<Vec<String>>, Error> {
    let mut links = parse(&tool::run("resolvectl", &["domain"], Stdio::null())?);
    for link in getifaddrs().doing("list the host's links")? {
        if link.flags.contains(InterfaceFlags::IFF_POINTOPOINT)
            && let Ok(index) = if_nametoindex(&*link.interface_name)
        {
            links.remove(&index);
        }
    }
    Ok(links)
}

/// Each link has `Link 2 (eth0): lan ~guests`, which may go on in indented lines.
fn parse(listing: &str) -> Links<Vec<String>> {
    let link = |line: &str| {
        let mut words = line.strip_prefix("Link ")?.split_whitespace();
        Some((words.next()?.parse().ok()?, words.skip(1).map(str::to_owned).collect()))
    };
    listing.replace("\n ", " ").lines().filter_map(link).collect()
}

fn is_networkds(index: u32) -> bool {
    let state = fs::read_to_string(format!("/run/systemd/netif/links/{index}"));
    state.is_ok_and(|state| state.lines().any(|line| line.starts_with("NETWORK_FILE=")))
}

/// Whatever is withheld from any listing comes back.
#[cfg(feature = "fuzz")]
pub(super) fn check_any_listing(listing: &str) {
    let links = parse(listing);
    let withheld = plan(&links, &Links::new(), &["~.".into()]);
    let left = withheld.iter().map(|(&index, domains)| (index, domains.left.clone())).collect();
    let back = plan(&left, &withheld, &[]);
    assert!(withheld.keys().all(|index| back[index].left == links[index]));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> Vec<String> {
        text.split_whitespace().map(str::to_owned).collect()
    }

    #[test]
    fn a_listing_is_read_across_its_line_breaks() {
        let listing = "Global: a\n  b\nLink 2 (eth0): lan\n     Link ~c\nLink 13 (wg0):\n";
        assert_eq!(parse(listing), [(2, words("lan Link ~c")), (13, vec![])].into());
    }

    #[test]
    fn only_what_a_network_could_take_from_a_tunnel_is_withheld() {
        let present = [(2, words("lan DB.corp.example xcorp.example example ~. ~guests"))].into();
        for (claimed, left) in [
            ("corp.example ~.", "~guests"),
            ("~corp.example", "lan xcorp.example example ~. ~guests"),
        ] {
            assert_eq!(plan(&present, &Links::new(), &words(claimed))[&2].left, words(left));
        }
        assert_eq!(plan(&present, &Links::new(), &words("~other")), Links::new());
    }

    #[test]
    fn what_a_manager_has_set_since_is_what_comes_back() {
        let earlier = [(2, Domains { own: words("lan"), left: vec![] })].into();
        for (present, back) in [("", "lan"), ("hotel", "hotel")] {
            assert_eq!(plan(&[(2, words(present))].into(), &earlier, &[])[&2].left, words(back));
        }
    }
}
