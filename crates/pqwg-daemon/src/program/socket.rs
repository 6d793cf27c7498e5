//! The control socket's files.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use nix::net::if_::if_nametoindex;
use tokio::io::Interest;
use tokio::net::{UnixListener, UnixStream};

use super::Error;
use crate::sys::RemovalWatch;

/// How long an earlier daemon may take to end: one that may just have been signalled, and one whose device is gone.
const PATIENCE: Duration = Duration::from_millis(300);
const PATIENCE_WITHOUT_DEVICE: Duration = Duration::from_secs(4);

/// Removes its files when dropped, unless they have become another daemon's.
pub(super) struct ControlSocket {
    path: PathBuf,
    /// The name asked for, where the system gave the interface another.
    alias: Option<(PathBuf, String)>,
    inode: Option<u64>,
}

/// The file's mode says the same, but it is set late, and someone may have changed it.
pub(super) fn is_root_or_owner(client: &UnixStream) -> bool {
    client.peer_cred().is_ok_and(|it| [0, nix::unistd::geteuid().as_raw()].contains(&it.uid()))
}

impl ControlSocket {
    /// A script that ends a daemon and starts the next at once may find the first still stopping.
    pub(super) fn wait_until_unused(interface: &str) -> Result<(), Error> {
        let start = Instant::now();
        while net::UnixStream::connect(pqwg_control::socket_path(interface)).is_ok() {
            let has_device = if_nametoindex(interface).is_ok();
            if start.elapsed() > if has_device { PATIENCE } else { PATIENCE_WITHOUT_DEVICE } {
                return Err(Error::AlreadyRunning(interface.into()));
            }
            thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    /// Makes the folder, which may take privileges.
    pub(super) fn prepare(interface: &str, system_name: Option<&str>) -> Result<Self, Error> {
        let path_of = |name| std::path::absolute(pqwg_control::socket_path(name));
        let system_name = system_name.unwrap_or(interface);
        let path = path_of(system_name)?;
        DirBuilder::new()
            .recursive(true)
            .mode(0o755)
            .create(pqwg_control::run_dir())
            .and_then(|()| pqwg_control::check_run_dir(&pqwg_control::run_dir()))
            .map_err(|error| Error::Socket(path.clone(), error))?;
        let alias = (system_name != interface).then(|| path_of(interface)).transpose()?;
        Ok(Self { path, alias: alias.map(|alias| (alias, system_name.into())), inode: None })
    }

    /// The same for a tunnel that its user runs without privileges.
    pub(super) fn prepare_personal(name: &str) -> Result<Self, Error> {
        let Some(folder) = pqwg_control::personal_run_dir() else {
            return Self::prepare(name, None);
        };
        let path = folder.join(name.to_owned() + ".sock");
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        if made.is_ok() && !pqwg_control::is_personal(&folder) {
            return Err(Error::Socket(path, io::Error::other("that folder is not yours alone")));
        }
        made.map_err(|error| Error::Socket(path.clone(), error))?;
        Ok(Self { path, alias: None, inode: None })
    }

    /// Makes the socket appear, already listening and closed to others.
    pub(super) fn publish(&mut self) -> Result<UnixListener, Error> {
        self.try_publish().map_err(|error| Error::Socket(self.path.clone(), error))
    }

    fn try_publish(&mut self) -> io::Result<UnixListener> {
        let staging = self.path.with_extension("new");
        let _ = fs::remove_file(&staging);
        let listener = UnixListener::bind(&staging)?;
        // systemd clears old files out of /tmp, unless they are sticky.
        let is_in_tmp = self.path.parent() == pqwg_control::personal_run_dir().as_deref();
        let mode = if is_in_tmp && cfg!(target_os = "linux") { 0o1600 } else { 0o600 };
        fs::set_permissions(&staging, Permissions::from_mode(mode))?;
        self.inode = Some(fs::metadata(&staging)?.ino());
        fs::rename(&staging, &self.path)?;

        if let Some((alias, system_name)) = &self.alias {
            // `wg` and `wg-quick` look the system's name up in a file.
            let name_files = [
                Some(alias.with_extension("name")),
                std::env::var_os("WG_TUN_NAME_FILE").map(PathBuf::from),
            ];
            for path in name_files.iter().flatten() {
                let mut options = File::options();
                options.write(true).create(true).truncate(true).mode(0o644);
                writeln!(options.open(path)?, "{system_name}")?;
            }
            let _ = fs::remove_file(alias);
            std::os::unix::fs::symlink(&self.path, alias)?;
        }
        Ok(listener)
    }

    pub(super) async fn removed(&self) {
        let wait = async {
            let watch = RemovalWatch::new(&self.path)?.register()?;
            while self.is_in_place() {
                watch.async_io(Interest::READABLE, RemovalWatch::take_event).await?;
            }
            io::Result::Ok(())
        };
        if let Err(error) = wait.await
            && self.is_in_place()
        {
            log::warn!("deleting the control socket will not stop the daemon: {error}");
            std::future::pending().await
        }
    }

    fn is_in_place(&self) -> bool {
        fs::metadata(&self.path).is_ok_and(|file| Some(file.ino()) == self.inode)
    }
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        let remove = |path: &Path| drop(fs::remove_file(path));
        if let Some((alias, _)) = self
            .alias
            .as_ref()
            .filter(|(alias, _)| fs::read_link(alias).is_ok_and(|target| target == self.path))
        {
            remove(&alias.with_extension("name"));
            remove(alias);
        }
        if self.is_in_place() {
            remove(&self.path);
        }
    }
}
