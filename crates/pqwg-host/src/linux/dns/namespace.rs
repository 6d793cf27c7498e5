//! Whether a file belongs to another network namespace than ours.
//!
//! Namespaces made by `ip netns` or `unshare` see the host's files, and so do its sandboxes. Of the
//! processes that see one file, the first is taken for its owner: on a host or in a container, init.
//! This reads only what /proc shows without the right to trace, which the systemd unit lacks.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// A line of /proc/PID/mountinfo.
struct Mount<'a> {
    device: &'a str,
    /// The part of the file system that is mounted.
    root: &'a Path,
    point: &'a Path,
}

pub(crate) fn is_mount_point(path: &Path) -> bool {
    mounts(&table_of(Path::new("/proc/self"))).any(|mount| mount.point == path)
}

/// `path` has no links in it, and need not exist.
pub(crate) fn is_shared(path: &Path) -> bool {
    let us = Path::new("/proc/self");
    let Some(ours) = source(&table_of(us), path) else { return false };
    // Each namespace's entries under /proc/PID/net have inodes of their own.
    let network = |process: &Path| Some(fs::metadata(process.join("net/dev")).ok()?.ino());
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut sharers = processes
        .filter(|entry| entry.file_name().to_string_lossy().parse::<u32>().is_ok())
        .map(|entry| entry.path())
        .filter(|process| source(&table_of(process), path).as_ref() == Some(&ours));
    sharers.find_map(|process| network(&process)).is_some_and(|owner| Some(owner) != network(us))
}

fn table_of(process: &Path) -> String {
    String::from_utf8_lossy(&fs::read(process.join("mountinfo")).unwrap_or_default()).into_owned()
}

fn mounts(table: &str) -> impl Iterator<Item = Mount<'_>> {
    table.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(2);
        let (device, root, point) = (fields.next()?, fields.next()?, fields.next()?);
        Some(Mount { device, root: root.as_ref(), point: point.as_ref() })
    })
}

/// The file system that holds `path`, and the place within it.
fn source(table: &str, path: &Path) -> Option<(String, PathBuf)> {
    let above = mounts(table).filter(|mount| path.starts_with(mount.point));
    // Of several mounts on one point, the last is on top.
    let mount = above.max_by_key(|mount| mount.point.as_os_str().len())?;
    let within = path.strip_prefix(mount.point).ok()?;
    Some((mount.device.to_owned(), mount.root.join(within)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_the_same_by_whichever_mount_it_is_reached() {
        let file = |more: &str| {
            let table = format!("20 1 8:1 /@ / rw - btrfs /dev/sda1 rw\n{more} rw - any any rw\n");
            source(&table, Path::new("/etc/resolv.conf")).unwrap()
        };
        let of_host = ("8:1".to_owned(), PathBuf::from("/@/etc/resolv.conf"));
        assert_eq!(file("21 20 0:5 / /etcetera"), of_host);
        assert_eq!(file("21 20 8:1 /@/etc /etc"), of_host);
        assert_eq!(file("21 20 8:1 /@/etc/resolv.conf /etc/resolv.conf"), of_host);
        assert_ne!(file("21 20 8:1 /@/etc/netns/box/resolv.conf /etc/resolv.conf"), of_host);
        assert_ne!(file("21 20 0:5 / /etc"), of_host);
    }
}
