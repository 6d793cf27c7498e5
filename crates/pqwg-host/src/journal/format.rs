//! The journal's format: a line with the version, then a kind and its `key=value` fields per line.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::{FromStr, Split};

use crate::Error;
use crate::footprint::{Dns, DnsManager, Filter, Firewall, Footprint, Gateway, Item, Rule};

const MAGIC: &str = "pqwg-journal ";
const VERSION: u32 = 1;

const FILTERS: [(Filter, &str); 2] = [(Filter::Nft, "nft"), (Filter::Iptables, "iptables")];
const MANAGERS: [(DnsManager, &str); 4] = [
    (DnsManager::File, "file"),
    (DnsManager::Resolved, "systemd-resolved"),
    (DnsManager::Resolvconf, "resolvconf"),
    (DnsManager::Networksetup, "networksetup"),
];

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Fault {
    /// Counted from 1.
    Line(usize),
    Version(u32),
}

impl Fault {
    pub(super) fn in_file(self, path: PathBuf) -> Error {
        match self {
            Self::Line(line) => Error::Journal { path, line },
            Self::Version(version) => Error::JournalVersion { path, version },
        }
    }
}

pub(super) fn encode(footprint: &Footprint) -> String {
    let mut lines = vec![format!("{MAGIC}{VERSION}")];
    lines.extend(footprint.is_starting.then(|| "starting".into()));
    lines.extend(footprint.automatic_mtu.then(|| "automatic-mtu".into()));
    lines.extend(footprint.automatic_mark.map(|mark| format!("automatic mark={mark}")));
    for (name, address) in &footprint.resolved {
        lines.push(format!("resolved name={name} address={address}"));
    }
    lines.extend(footprint.unresolved.iter().map(|name| format!("unresolved name={name}")));
    for server in &footprint.name_servers {
        lines.push(format!("name-server address={server}"));
    }
    lines.extend(footprint.items_with_routes_last().map(encode_item));
    lines.join("\n") + "\n"
}

fn encode_item(item: &Item) -> String {
    match item {
        Item::Firewall(wall) => format!(
            "firewall program={} mark={} kill-switch={} full-tunnel={} guarded={} allowed={} dns={}",
            word_for(wall.program, &FILTERS),
            wall.mark,
            wall.kill_switch,
            wall.full_tunnel,
            list(&wall.guarded),
            list(&wall.allowed),
            list(&wall.only_dns),
        ),
        Item::SourceMarks => "src-valid-mark".into(),
        Item::DeviceUp { mtu } => format!("device mtu={mtu}"),
        Item::Address(address) => format!("address prefix={address}"),
        Item::Bypass { endpoint, gateway: None } => format!("blackhole endpoint={endpoint}"),
        Item::Bypass { endpoint, gateway: Some(Gateway { address, device }) } => {
            format!("bypass endpoint={endpoint} gateway={address} device={device}")
        }
        Item::Beside { table, prefix } => format!("beside table={table} prefix={prefix}"),
        Item::Unreachable { table, prefix } => format!("unreachable table={table} prefix={prefix}"),
        Item::Route { table, prefix } => format!("route table={table} prefix={prefix}"),
        Item::Rule(Rule { priority, ipv6, unless_mark }) => {
            format!("rule priority={priority} ipv6={ipv6} unless-mark={}", list(unless_mark))
        }
        Item::Dns(Dns { manager, servers, search }) => format!(
            "dns manager={} servers={} search={}",
            word_for(*manager, &MANAGERS),
            list(servers),
            list(search)
        ),
    }
}

pub(super) fn decode(text: &str) -> Result<Footprint, Fault> {
    let mut lines = text.split_terminator('\n');
    match lines.next().and_then(|line| line.strip_prefix(MAGIC)?.parse().ok()) {
        Some(VERSION) => {}
        Some(other) => return Err(Fault::Version(other)),
        None => return Err(Fault::Line(1)),
    }
    let mut footprint = Footprint::default();
    for (line, number) in lines.zip(2..) {
        let mut fields = Fields(line.split(' '));
        decode_line(&mut fields, &mut footprint)
            .filter(|()| fields.0.next().is_none())
            .ok_or(Fault::Line(number))?;
    }
    Ok(footprint)
}

fn decode_line(fields: &mut Fields<'_>, footprint: &mut Footprint) -> Option<()> {
    match fields.0.next()? {
        "starting" => footprint.is_starting = true,
        "automatic-mtu" => footprint.automatic_mtu = true,
        "automatic" => footprint.automatic_mark = Some(fields.one("mark")?),
        "resolved" => footprint.resolved.push((fields.one("name")?, fields.one("address")?)),
        "unresolved" => footprint.unresolved.push(fields.one("name")?),
        "name-server" => footprint.name_servers.push(fields.one("address")?),
        kind => _ = footprint.items.insert(decode_item(kind, fields)?),
    }
    Some(())
}

fn decode_item(kind: &str, fields: &mut Fields<'_>) -> Option<Item> {
    Some(match kind {
        "firewall" => Item::Firewall(Firewall {
            program: meaning_of(fields.text("program")?, &FILTERS)?,
            mark: fields.one("mark")?,
            kill_switch: fields.one("kill-switch")?,
            full_tunnel: fields.one("full-tunnel")?,
            guarded: fields.many("guarded")?,
            allowed: fields.many("allowed")?,
            only_dns: fields.many("dns")?,
        }),
        "src-valid-mark" => Item::SourceMarks,
        "device" => Item::DeviceUp { mtu: fields.one("mtu")? },
        "address" => Item::Address(fields.one("prefix")?),
        "blackhole" => Item::Bypass { endpoint: fields.one("endpoint")?, gateway: None },
        "bypass" => Item::Bypass {
            endpoint: fields.one("endpoint")?,
            gateway: Some(Gateway {
                address: fields.one("gateway")?,
                device: fields.one("device")?,
            }),
        },
        "beside" => Item::Beside { table: fields.one("table")?, prefix: fields.one("prefix")? },
        "unreachable" => {
            Item::Unreachable { table: fields.one("table")?, prefix: fields.one("prefix")? }
        }
        "route" => Item::Route { table: fields.one("table")?, prefix: fields.one("prefix")? },
        "rule" => Item::Rule(Rule {
            priority: fields.one("priority")?,
            ipv6: fields.one("ipv6")?,
            unless_mark: fields.many("unless-mark")?.pop(),
        }),
        "dns" => Item::Dns(Dns {
            manager: meaning_of(fields.text("manager")?, &MANAGERS)?,
            servers: fields.many("servers")?,
            search: fields.many("search")?,
        }),
        _ => return None,
    })
}

/// The rest of a line. Fields come in a fixed order.
struct Fields<'a>(Split<'a, char>);

impl<'a> Fields<'a> {
    fn text(&mut self, key: &str) -> Option<&'a str> {
        self.0.next()?.strip_prefix(key)?.strip_prefix('=')
    }

    fn one<T: FromStr>(&mut self, key: &str) -> Option<T> {
        self.text(key)?.parse().ok()
    }

    fn many<T: FromStr>(&mut self, key: &str) -> Option<Vec<T>> {
        unlist(self.text(key)?)
    }
}

pub(super) fn list(values: impl IntoIterator<Item: Display>) -> String {
    values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(",")
}

pub(super) fn unlist<T: FromStr>(word: &str) -> Option<Vec<T>> {
    word.split(',').filter(|value| !value.is_empty()).map(|value| value.parse().ok()).collect()
}

pub(super) fn word_for<T: PartialEq>(value: T, words: &[(T, &'static str)]) -> &'static str {
    words.iter().find(|(meaning, _)| *meaning == value).map_or("", |(_, word)| word)
}

pub(super) fn meaning_of<T: Copy>(word: &str, words: &[(T, &str)]) -> Option<T> {
    words.iter().find(|(_, known)| *known == word).map(|&(meaning, _)| meaning)
}
