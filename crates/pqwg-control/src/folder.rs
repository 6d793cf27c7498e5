//! The run folder: where control sockets are, what they are called, and who may have put them there.

use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::{env, fs};

use nix::unistd::geteuid;

/// A name that no interface may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "an interface's name is 1 to 15 letters, digits or `_=+.-`, not starting with `-` or `.`, and not `all`, `default` or `interfaces`"
)]
#[non_exhaustive]
pub struct BadInterfaceName;

/// The folder of control sockets: `PQWG_RUN_DIR`, or else where `wg` looks.
pub fn run_dir() -> PathBuf {
    let moved = env::var_os("PQWG_RUN_DIR").filter(|dir| !dir.is_empty());
    moved.map_or_else(|| "/var/run/wireguard".into(), PathBuf::from)
}

/// Where a tunnel that needs no privileges has its control socket, unless that is [`run_dir`] too:
/// as it is for root, and when `PQWG_RUN_DIR` is set.
pub fn personal_run_dir() -> Option<PathBuf> {
    let is_moved = env::var_os("PQWG_RUN_DIR").is_some_and(|dir| !dir.is_empty());
    // No variable has a say, so that a shell, cron and `su` all agree.
    (!is_moved && !geteuid().is_root()).then(|| format!("/tmp/pqwg-{}", geteuid()).into())
}

/// Whether a folder is this user's, closed to others, and no link that another could have planted.
pub fn is_personal(folder: &Path) -> bool {
    fs::symlink_metadata(folder)
        .is_ok_and(|it| it.is_dir() && it.uid() == geteuid().as_raw() && it.mode() & 0o077 == 0)
}

/// The control socket of an interface whose name has passed [`validate_interface_name`].
/// A running tunnel in the [personal folder](personal_run_dir) hides any other of its name.
pub fn socket_path(interface: &str) -> PathBuf {
    let file = format!("{interface}.sock");
    let is_served = |dir: &Path| UnixStream::connect(dir.join(&file)).is_ok();
    let personal = personal_run_dir().filter(|dir| is_personal(dir) && is_served(dir));
    personal.unwrap_or_else(run_dir).join(file)
}

/// Checks that a name is safe as an interface, a file name and a shell word.
pub fn validate_interface_name(name: &str) -> Result<(), BadInterfaceName> {
    let valid = (1..=15).contains(&name.len())
        && !name.starts_with(['-', '.'])
        // Linux refuses the first two, and `show` has a use for the last.
        && !["all", "default", "interfaces"].contains(&name)
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_=+.-".contains(&byte));
    valid.then_some(()).ok_or(BadInterfaceName)
}

/// The sorted names of the control sockets, among them any of other or dead daemons.
pub fn interfaces() -> io::Result<Vec<String>> {
    let personal =
        personal_run_dir().filter(|dir| is_personal(dir)).map(fs::read_dir).transpose()?;
    let shared = match fs::read_dir(run_dir()) {
        Err(error) if error.kind() == ErrorKind::NotFound || personal.is_some() => None,
        entries => Some(entries?),
    };
    let entries = personal.into_iter().chain(shared).flatten();
    let (mut names, mut linked) = (Vec::new(), Vec::new());
    for entry in entries {
        let path = entry?.path();
        if let Some(name) = interface_of(&path) {
            names.push(name.to_owned());
            // On macOS the name that the user chose is a link to the socket of its utun.
            linked.extend(fs::read_link(&path).ok().filter(|target| *target != path));
        }
    }
    names.retain(|name| !linked.iter().any(|target| is_same_socket(target, name)));
    names.sort();
    names.dedup();
    Ok(names)
}

fn is_same_socket(link_target: &Path, interface: &str) -> bool {
    let folder = run_dir().join(link_target).parent().and_then(|folder| folder.canonicalize().ok());
    interface_of(link_target) == Some(interface) && folder == run_dir().canonicalize().ok()
}

pub(crate) fn interface_of(socket: &Path) -> Option<&str> {
    let name = socket.file_name()?.to_str()?.strip_suffix(".sock")?;
    validate_interface_name(name).ok().map(|()| name)
}

/// Refuses a run folder in which another user could plant a socket or a file. A missing one passes.
pub fn check_run_dir(folder: &Path) -> io::Result<()> {
    let found = match fs::metadata(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        found => found?,
    };
    if is_shared(&found) {
        return Err(io::Error::other("other users can write in that folder; `chmod go-w` it"));
    }
    if !is_trusted(found.uid(), folder) {
        let owner = found.uid();
        return Err(io::Error::other(format!(
            "anyone could have made that folder, and user {owner} did; use one of your own"
        )));
    }
    Ok(())
}

/// Root, ourselves, and a user who was given the folder: one who could not simply have taken its name.
pub(crate) fn is_trusted(user: u32, folder: &Path) -> bool {
    let is_closed = |path: &Path| fs::metadata(path).is_ok_and(|found| !is_shared(&found));
    let is_out_of_reach =
        |path: io::Result<PathBuf>| path.is_ok_and(|path| path.ancestors().take(2).all(is_closed));
    [0, geteuid().as_raw()].contains(&user)
        || fs::metadata(folder).is_ok_and(|found| found.uid() == user)
            && is_out_of_reach(std::path::absolute(folder))
            && is_out_of_reach(folder.canonicalize())
}

fn is_shared(folder: &fs::Metadata) -> bool {
    folder.mode() & 0o022 != 0
}
