//! Nameless network namespaces joined by veth pairs, which vanish with this process.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::signal::{Signal, kill};
use nix::time::ClockId;
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::memory::{self, Peak};

pub const PORT: u16 = 51820;

pub struct Lab {
    pub hosts: [Host; 2],
    folder: TempDir,
}

pub struct Host {
    namespace: File,
    /// The last byte of its addresses.
    pub number: usize,
}

/// Ended when dropped.
pub struct Process(Child);

impl Lab {
    pub fn new() -> Result<Self> {
        let hosts = [Host::new(1)?, Host::new(2)?];
        hosts[0].plug("wire", &hosts[1])?;
        for host in &hosts {
            host.run(&format!("ip address add {}/24 dev wire", host.outer()))?;
            host.run("ip link set wire up")?;
            host.run("ip link set lo up")?;
        }
        Ok(Self { hosts, folder: TempDir::new()? })
    }

    /// The two hosts with a third between them, which does not forward yet.
    pub fn with_router() -> Result<(Self, Host)> {
        let router = Host::new(9)?;
        router.run("ip link set lo up")?;
        let hosts = [Host::behind(&router, 1)?, Host::behind(&router, 2)?];
        Ok((Self { hosts, folder: TempDir::new()? }, router))
    }

    pub fn write(&self, name: &str, text: &str) -> Result<PathBuf> {
        let path = self.folder.path().join(name);
        fs::write(&path, text)?;
        Ok(path)
    }
}

impl Host {
    fn new(number: usize) -> Result<Self> {
        let namespace = on_own_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET)
                .context("cannot make a network namespace; run as root")?;
            Ok(File::open("/proc/thread-self/ns/net")?)
        })?;
        Ok(Self { namespace, number })
    }

    /// The router reaches it by the device `toNUMBER`.
    pub fn behind(router: &Self, number: usize) -> Result<Self> {
        let (host, device) = (Self::new(number)?, format!("to{number}"));
        router.plug(&device, &host)?;
        for (us, them, device) in [(router, &host, &*device), (&host, router, "wire")] {
            us.run(&format!("ip address add {} peer {} dev {device}", us.outer(), them.outer()))?;
            us.run(&format!("ip link set {device} up"))?;
        }
        host.run("ip link set lo up")?;
        host.run(&format!("ip route add default via {}", router.outer()))?;
        Ok(host)
    }

    /// Joins our `device` to the other host's `wire`.
    fn plug(&self, device: &str, other: &Self) -> Result<()> {
        let other = format!("/proc/{}/fd/{}", std::process::id(), other.namespace.as_raw_fd());
        self.run(&format!("ip link add {device} type veth peer name wire netns {other}")).map(drop)
    }

    /// Turns on a switch under this namespace's /proc/sys/net.
    pub fn turn_on(&self, switch: &str) -> Result<()> {
        self.within(|| Ok(fs::write(format!("/proc/sys/net/{switch}"), "1")?))
    }

    /// Does `work` while `device` sends at that rate and can queue a second's worth, as a bad modem does.
    pub fn slowed<T>(
        &self,
        device: &str,
        megabits: u32,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        // Two milliseconds' worth, so that a late timer costs no throughput.
        let burst = (megabits * 250).max(4000);
        self.run(&format!(
            "tc qdisc add dev {device} root tbf rate {megabits}mbit burst {burst} latency 1s"
        ))?;
        let result = work();
        self.run(&format!("tc qdisc del dev {device} root"))?;
        result
    }

    pub fn outer(&self) -> String {
        format!("192.0.2.{}", self.number)
    }

    pub fn inner(&self) -> String {
        format!("10.7.0.{}", self.number)
    }

    /// Unique on the machine, since control sockets share one folder.
    pub fn interface(&self) -> String {
        format!("b{}-{}", std::process::id(), self.number)
    }

    pub fn within<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_own_thread(|| {
            setns(&self.namespace, CloneFlags::CLONE_NEWNET)?;
            work()
        })
    }

    /// Runs words separated by spaces, and returns their output.
    pub fn run(&self, line: &str) -> Result<String> {
        let output =
            self.within(|| command(line).output().with_context(|| format!("cannot run `{line}`")))?;
        let [stdout, stderr] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        ensure!(output.status.success(), "`{line}` failed: {stderr}{stdout}");
        Ok(stdout)
    }

    pub fn spawn(&self, line: &str) -> Result<Process> {
        let spawn = || {
            command(line)
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .with_context(|| format!("cannot run `{line}`"))
        };
        self.within(spawn).map(Process)
    }
}

impl Process {
    pub fn has_ended(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }

    /// Of all its threads, past and present, and its children's.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let seconds =
            |pid| Ok(Duration::from(ClockId::pid_cpu_clock_id(pid)?.now()?).as_secs_f64());
        self.family()?.into_iter().map(seconds).sum()
    }

    /// With its children.
    pub fn peak_memory(&self) -> Result<Peak> {
        memory::peak(&self.family()?)
    }

    fn family(&self) -> Result<Vec<Pid>> {
        let pid = |entry: fs::DirEntry| entry.file_name().to_str()?.parse().ok().map(Pid::from_raw);
        let is_child = |&pid: &Pid| status_field(pid, "PPid:") == Some(self.pid().as_raw());
        let children = fs::read_dir("/proc")?.flatten().filter_map(pid).filter(is_child);
        Ok(children.chain([self.pid()]).collect())
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.0.id().cast_signed())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = kill(self.pid(), Signal::SIGTERM);
        if wait_for("an exit", || self.has_ended()).is_err() {
            let _ = self.0.kill();
            let _ = self.0.wait();
        }
    }
}

pub fn wait_for(what: &str, mut happened: impl FnMut() -> bool) -> Result<()> {
    let start = Instant::now();
    while !happened() {
        ensure!(start.elapsed() < Duration::from_secs(60), "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(2));
    }
    Ok(())
}

pub fn status_field(pid: Pid, name: &str) -> Option<i32> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

fn command(line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).stdin(Stdio::null()).env("PQWG_STATE_DIR", "off");
    command
}

/// A namespace belongs to a thread, and to what that thread starts.
fn on_own_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        scope.spawn(work).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
