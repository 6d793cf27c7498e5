//! The switches below /proc/sys/net.

use std::collections::BTreeMap;
use std::{fs, io};

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

use super::plan::forward::{ALL_IPV6, is_taken_over};
use crate::Error;
use crate::error::Doing;
use crate::footprint::{Sysctl, Verb};

pub(super) const ROOT: &str = "/proc/sys/net";

pub(super) fn read(key: &str) -> Option<u32> {
    fs::read_to_string(format!("{ROOT}/{key}")).ok()?.trim().parse().ok()
}

fn write(key: &str, value: u32) -> io::Result<()> {
    if read(key) == Some(value) {
        Ok(())
    } else {
        fs::write(format!("{ROOT}/{key}"), value.to_string())
    }
}

/// In a container they are not. A user who is not root is told so elsewhere.
pub(super) fn is_writable() -> bool {
    access(format!("{ROOT}/ipv4/ip_forward").as_str(), AccessFlags::W_OK) != Err(Errno::EROFS)
}

/// All that a plan may depend on.
pub(super) fn read_all<'a>(
    links: impl Iterator<Item = &'a str>,
    own: &'a str,
) -> BTreeMap<String, u32> {
    let of_device = |device| {
        let ipv4 = ["forwarding", "rp_filter"].map(|key| format!("ipv4/conf/{device}/{key}"));
        ipv4.into_iter().chain([format!("ipv6/conf/{device}/force_forwarding")])
    };
    let others = [
        "ipv4/conf/all/src_valid_mark",
        "ipv4/tcp_fwmark_accept",
        ALL_IPV6,
        "ipv6/conf/default/forwarding",
    ];
    let keys =
        links.chain([own, "all", "default"]).flat_map(of_device).chain(others.map(String::from));
    keys.filter_map(|key| read(&key).map(|value| (key, value))).collect()
}

pub(super) fn change(verb: Verb, sysctl: &Sysctl) -> Result<(), Error> {
    let key = sysctl.key.as_str();
    let is_needed_by_others =
        || key.ends_with("forwarding") && is_taken_over(key.starts_with("ipv6"), read);
    let value = match verb {
        Verb::Add => sysctl.value,
        // What someone else has set since is theirs.
        Verb::Remove if read(key) != Some(sysctl.value) || is_needed_by_others() => return Ok(()),
        Verb::Remove => sysctl.former,
    };
    let written = if key == ALL_IPV6 { switch_ipv6_forwarding(value) } else { write(key, value) };
    match written {
        // Its device has gone.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        _ => written.doing(format_args!("set {}", Sysctl { value, ..sysctl.clone() })),
    }
}

/// The kernel copies this switch to every device. That makes each act as a router, which drops the
/// routes that it has learned from advertisements, so the devices' own values are put back.
fn switch_ipv6_forwarding(value: u32) -> io::Result<()> {
    let devices = fs::read_dir(format!("{ROOT}/ipv6/conf"))?.flatten();
    let devices = devices.filter_map(|entry| entry.file_name().into_string().ok());
    let keys = devices.filter(|device| device != "all").flat_map(|device| {
        ["forwarding", "accept_ra"].map(|key| format!("ipv6/conf/{device}/{key}"))
    });
    let before: Vec<_> = keys.filter_map(|key| read(&key).map(|value| (key, value))).collect();
    for (key, _) in before.iter().filter(|(key, value)| key.ends_with("accept_ra") && *value == 1) {
        let _gone = write(key, 2);
    }
    let switched = write(ALL_IPV6, value);
    for (key, value) in &before {
        let _gone = write(key, *value);
    }
    switched
}
