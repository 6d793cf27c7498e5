//! One host: its files, its programs and its daemons.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::{env, io::Write, panic, thread};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use pqwg_config::{PeerStatus, Status};
use pqwg_control::Client;

use super::eventually;

/// Where scripts and relative paths start.
const HOME: &str = "/run/home";

/// A network stack with a /run, an /etc and a state folder of its own. `pqwg` is in its PATH, by way of /run/bin,
/// and it has no DNS manager.
pub struct Host {
    pub name: String,
    net: File,
    mounts: File,
}

/// How a script ended.
#[derive(Debug)]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

/// A script in the background, with a process group of its own. It is killed when dropped.
pub struct Process(Child);

impl Host {
    pub fn new(name: &str) -> Self {
        let build = || {
            unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS).unwrap();
            furnish();
            ["net", "mnt"].map(|kind| File::open(format!("/proc/thread-self/ns/{kind}")).unwrap())
        };
        let [net, mounts] = thread::spawn(build).join().unwrap();
        let host = Self { name: name.into(), net, mounts };
        host.sysctl("net/ipv6/conf/default/accept_dad", "0");
        host.sh("ip link set lo up");
        host.hide("resolvconf");
        host
    }

    /// Runs `action` on this host: sockets, files and children that it makes belong here.
    pub fn enter<T: Send>(&self, action: impl FnOnce() -> T + Send) -> T {
        let inside = || {
            unshare(CloneFlags::CLONE_FS).unwrap();
            setns(&self.net, CloneFlags::CLONE_NEWNET).unwrap();
            setns(&self.mounts, CloneFlags::CLONE_NEWNS).unwrap();
            env::set_current_dir(HOME).unwrap();
            action()
        };
        thread::scope(|scope| {
            scope.spawn(inside).join().unwrap_or_else(|e| panic::resume_unwind(e))
        })
    }

    /// Runs a shell script that must succeed, and returns its output, trimmed.
    #[track_caller]
    pub fn sh(&self, script: impl AsRef<str>) -> String {
        let Outcome { status, stdout, stderr } = self.try_sh(&script);
        assert!(
            status.success(),
            "{}: `{}`: {status}\n{stdout}{stderr}",
            self.name,
            script.as_ref()
        );
        stdout.trim().to_owned()
    }

    /// Runs a shell script that must fail, and returns its standard error.
    #[track_caller]
    pub fn fails(&self, script: impl AsRef<str>) -> String {
        let Outcome { status, stdout, stderr } = self.try_sh(&script);
        assert!(
            !status.success(),
            "{}: `{}` succeeded\n{stdout}{stderr}",
            self.name,
            script.as_ref()
        );
        stderr
    }

    pub fn try_sh(&self, script: impl AsRef<str>) -> Outcome {
        let mut command = shell(script.as_ref());
        let output = self.enter(|| command.output()).unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Outcome {
            status: output.status,
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    /// Starts a script, whose output joins the test's. With `exec`, its process is the program's.
    pub fn spawn(&self, script: impl AsRef<str>) -> Process {
        let mut command = shell(script.as_ref());
        Process(self.enter(|| command.process_group(0).spawn()).unwrap())
    }

    /// Starts `pqwg daemon -f ARGUMENTS INTERFACE`, and waits for its control socket.
    pub fn daemon(&self, interface: &str, arguments: &str) -> Process {
        let process = self.spawn(format!("exec pqwg daemon -f {arguments} {interface}"));
        eventually("the daemon listens", || self.is_running(interface));
        process
    }

    /// Writes /etc/pqwg/INTERFACE.conf.
    pub fn configure(&self, interface: &str, config: impl AsRef<str>) {
        self.write(format!("/etc/pqwg/{interface}.conf"), config.as_ref());
    }

    /// Writes a config and runs `pqwg up`.
    #[track_caller]
    pub fn up(&self, interface: &str, config: impl AsRef<str>) {
        self.configure(interface, config);
        self.sh(format!("pqwg up {interface}"));
    }

    /// Replaces text, which must be there, in an interface's config.
    #[track_caller]
    pub fn edit(&self, interface: &str, old: &str, new: &str) {
        let config = self.read(format!("/etc/pqwg/{interface}.conf"));
        assert!(config.contains(old), "no {old:?} in the config");
        self.configure(interface, config.replacen(old, new, 1));
    }

    /// Writes a file that only root can read or run.
    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        let (path, contents) = (path.as_ref(), contents.as_ref());
        self.enter(|| {
            // A link in /etc leads to the real machine's file.
            if path.is_symlink() {
                fs::remove_file(path)?;
            }
            path.parent().map(fs::create_dir_all).transpose()?;
            File::options()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(0o700)
                .open(path)?
                .write_all(contents)
        })
        .unwrap();
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = path.as_ref();
        self.enter(|| fs::read_to_string(path)).unwrap()
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        let path = path.as_ref();
        self.enter(|| path.exists())
    }

    /// Sets a value under /proc/sys.
    pub fn sysctl(&self, path: &str, value: &str) {
        self.enter(|| fs::write(Path::new("/proc/sys").join(path), value)).unwrap();
    }

    /// Makes this host a router.
    pub fn forward(&self) {
        self.sysctl("net/ipv4/ip_forward", "1");
        self.sysctl("net/ipv6/conf/all/forwarding", "1");
    }

    /// Makes it look as if a program were not installed.
    pub fn hide(&self, program: &str) {
        let path = env::var_os("PATH").unwrap();
        self.enter(|| {
            let files = env::split_paths(&path).map(|directory| directory.join(program));
            files.filter(|file| file.is_file()).for_each(|file| bind("/dev/null", file));
        });
    }

    pub fn is_running(&self, interface: &str) -> bool {
        self.enter(|| UnixStream::connect(socket(interface)).is_ok())
    }

    pub fn control(&self, interface: &str) -> Client {
        self.enter(|| Client::connect_at(socket(interface))).unwrap()
    }

    pub fn status(&self, interface: &str) -> Status {
        self.control(interface).status(false).unwrap()
    }

    /// The interface's first peer.
    pub fn peer(&self, interface: &str) -> PeerStatus {
        self.status(interface).peers.remove(0)
    }

    pub fn daemon_pid(&self, interface: &str) -> Pid {
        let stream = self.enter(|| UnixStream::connect(socket(interface))).unwrap();
        let pid = pqwg_host::daemon_pid(&stream).unwrap();
        assert!(pid > 1);
        Pid::from_raw(pid)
    }

    /// `kill -9`s an interface's daemon, and waits for its device to go.
    pub fn kill_daemon(&self, interface: &str) {
        kill(self.daemon_pid(interface), Signal::SIGKILL).unwrap();
        let has_device = || self.enter(|| pqwg_host::device(interface).is_some());
        eventually("the daemon is gone", || !self.is_running(interface) && !has_device());
    }

    pub fn net_path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.net.as_raw_fd())
    }
}

impl Process {
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.0.id().try_into().unwrap())
    }

    /// Signals the whole group, as a terminal does.
    pub fn signal(&self, signal: Signal) {
        killpg(self.pid(), signal).unwrap();
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually("the process ends", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.0.try_wait().is_ok_and(|status| status.is_none()) {
            let _ = (killpg(self.pid(), Signal::SIGKILL), self.0.wait());
        }
    }
}

fn socket(interface: &str) -> String {
    format!("/run/wireguard/{interface}.sock")
}

fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-e", "-c", script]).stdin(Stdio::null()).env_clear();
    command
        .env("PATH", format!("/run/bin:{}", env::var("PATH").unwrap()))
        .env("TMPDIR", "/run/tmp");
    command
}

/// Covers /run, /etc and /var/lib in the calling thread's new mount namespace. The last two start as
/// links to the real ones' entries, which for /etc are read-only.
fn furnish() {
    let binary = env::var("PQWG_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_pqwg").into());
    let binary = File::open(binary).unwrap();
    let tmpfs = |target| {
        mount(Some("tmpfs"), target, Some("tmpfs"), MsFlags::empty(), Some("mode=755")).unwrap()
    };
    tmpfs("/run");
    for directory in [HOME, "/run/bin", "/run/etc", "/run/lib", "/run/tmp"] {
        fs::create_dir(directory).unwrap();
    }
    File::create("/run/bin/pqwg").unwrap();
    bind(format!("/proc/self/fd/{}", binary.as_raw_fd()), "/run/bin/pqwg");

    // faketime names files there after its process id, which repeats from one test to the next.
    tmpfs("/dev/shm");
    // With no generation id in sight, no daemon reads the real kernel's log.
    if Path::new("/sys/bus").exists() {
        tmpfs("/sys/bus");
    }

    bind("/var/lib", "/run/lib");
    tmpfs("/var/lib");
    for entry in fs::read_dir("/run/lib").unwrap().map(Result::unwrap) {
        if !entry.file_name().as_encoded_bytes().starts_with(b"pqwg") {
            symlink(entry.path(), Path::new("/var/lib").join(entry.file_name())).unwrap();
        }
    }

    bind("/etc", "/run/etc");
    // A user namespace may refuse this, but has no right to write there anyway.
    let read_only = MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY;
    let _ = mount(None::<&str>, "/run/etc", None::<&str>, read_only, None::<&str>);
    tmpfs("/etc");
    let own = [
        ("hosts", "127.0.0.1 localhost\n"),
        ("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"),
        ("resolv.conf", "nameserver 127.0.0.1\n"),
    ];
    for (name, contents) in own {
        fs::write(Path::new("/etc").join(name), contents).unwrap();
    }
    for entry in fs::read_dir("/run/etc").unwrap().map(Result::unwrap) {
        let link = Path::new("/etc").join(entry.file_name());
        if !link.exists()
            && !["pqwg", "resolvconf", "wireguard"].iter().any(|name| link.ends_with(name))
        {
            symlink(fs::read_link(entry.path()).unwrap_or(entry.path()), link).unwrap();
        }
    }
}

fn bind(source: impl AsRef<Path>, target: impl AsRef<Path>) {
    let flags = MsFlags::MS_BIND | MsFlags::MS_REC;
    mount(Some(source.as_ref()), target.as_ref(), None::<&str>, flags, None::<&str>).unwrap();
}
