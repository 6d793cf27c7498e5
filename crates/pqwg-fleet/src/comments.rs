//! The comments in which 0.1.0 and 0.2.0 kept a server's data, turned into settings.

use pqwg_config::PublicEndpoint;
use pqwg_config::config::{Config, Key};
use pqwg_config::text::Lines;
use pqwg_edit::{ConfigFile, Document, Place};

use crate::Result;
use crate::terms::EVERYTHING;

const ENDPOINT: &str = "Clients connect to:";
const FALLBACK: &str = "Clients fall back to:";
/// Followed by options as `peer add` takes them.
const OPTIONS: &str = "Client options:";

/// A setting that is there already wins over a comment. One that cannot be read stays, as it must
/// not hold up a revocation.
pub(crate) fn to_settings(document: &mut Document, config: &Config) -> Result<()> {
    let peers = (0..document.peers()).map(Place::Peer);
    let remembered: Vec<_> =
        peers.filter_map(|peer| Some((peer, options(document.remark(peer, OPTIONS)?)?))).collect();
    let mut take = |label| {
        let entry: PublicEndpoint = document.remark(Place::Interface, label)?.parse().ok()?;
        document.remove_remark(Place::Interface, label);
        Some(entry)
    };
    let (endpoint, fallback) = (take(ENDPOINT), take(FALLBACK));
    // Without a comment of its own, a server had to be told of its endpoint for each client.
    let mut told = remembered.iter().filter_map(|(_, (endpoint, _))| endpoint.clone());
    let endpoint = endpoint.or(told.next().filter(|first| told.all(|other| other == *first)));

    let present = &config.interface.public_endpoint;
    let mut added =
        Vec::from_iter(endpoint.iter().filter(|_| !present.iter().any(|it| it.is_udp())));
    added.extend(fallback.iter().filter(|_| present.iter().all(|it| it.is_udp())));
    let mut line = Lines::default();
    line.put_list(Key::PublicEndpoint, &added);
    document.add(Place::Interface, &line);

    let at_port = |entry: &PublicEndpoint| entry.with_port(config.interface.listen_port);
    for (peer, (own, mut lines)) in remembered {
        let own = own.filter(|own| endpoint.as_ref().map(at_port) != Some(at_port(own)));
        lines.put_some(Key::ClientEndpoint, own);
        let present = document.lines(peer).settings();
        document.remove_remark(peer, OPTIONS);
        document.add(peer, &present.into_iter().fold(lines, Lines::without));
    }
    Ok(())
}

/// A client's config must not be made without what a comment was meant to say.
pub(crate) fn refuse_unread(file: &ConfigFile, peer: Option<usize>) -> Result<()> {
    let document = file.document()?;
    let of_peer = peer.map(|index| (Place::Peer(index), OPTIONS));
    let all = [ENDPOINT, FALLBACK].map(|label| (Place::Interface, label));
    match all.into_iter().chain(of_peer).find(|&(at, label)| document.remark(at, label).is_some()) {
        Some((_, label)) => {
            refuse!("cannot read the config's `# {label}` comment; mend or delete it")
        }
        None => Ok(()),
    }
}

fn options(text: &str) -> Option<(Option<PublicEndpoint>, Lines)> {
    let (mut endpoint, mut lines) = (None, Lines::default());
    let mut words = text.split_whitespace().flat_map(|word| word.split('='));
    while let Some(option) = words.next() {
        let (key, text) = match option {
            "--full-tunnel" => (Key::ClientRoutes, EVERYTHING),
            "--routes" => (Key::ClientRoutes, words.next()?),
            "--dns" => (Key::ClientDNS, words.next()?),
            "--keepalive" => (Key::ClientKeepalive, words.next()?),
            "--endpoint" => {
                endpoint = Some(PublicEndpoint::udp(words.next()?).ok()?);
                continue;
            }
            _ => return None,
        };
        lines.append(Lines::typed_for_peer(key, text).ok()?);
    }
    Some((endpoint, lines))
}
