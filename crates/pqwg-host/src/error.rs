//! Why the host could not be changed.

use std::fmt::Display;
use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;

use ipnet::IpNet;
use pqwg_control::ClientError;

/// A refusal, made before anything changes, or a failure along the way.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message describes its variant")]
pub enum Error {
    #[error(
        "DNS is set, but {} is read-only here; make it writable (under systemd, with ReadWritePaths), or remove the DNS line", .0.display()
    )]
    ReadOnlyDns(PathBuf),
    #[error(
        "DNS is set, but this network namespace shares /etc/resolv.conf with another; give it its own, as /etc/netns/NAME/resolv.conf, or remove the DNS line"
    )]
    SharedResolvConf,
    #[error(
        "DNS is set, but programs here ask the systemd-resolved of another network namespace; write `hosts: files dns` in /etc/netns/NAME/nsswitch.conf, or remove the DNS line"
    )]
    SharedResolved,
    #[error(
        "`~domain` in DNS needs port 53 of a loopback address, which cannot be had: {0}; make this host's own name server listen on single addresses"
    )]
    NoForwarder(io::Error),
    #[error("[Interface] has no PrivateKey; `pqwg genkey` makes one")]
    NoKey,
    #[error("{0}")]
    Refused(String),
    #[error("{0} was not started by `pqwg up`, or its daemon is gone; run `pqwg up` first")]
    NotUp(String),
    #[error(
        "KillSwitchAllow has {0}, which leaves nothing to protect; name the networks that you need"
    )]
    AllowsEverything(IpNet),
    #[error("{0} is up already; `pqwg reload` applies changes to its file")]
    UpAlready(String),
    #[error(
        "another program has a device called {0}; take that down before `pqwg up`, or rename the config"
    )]
    ForeignDevice(String),
    #[error("the daemon could not start")]
    NoStart,
    #[error("interrupted")]
    Interrupted,
    #[error("gave up waiting for {what} after {seconds} s")]
    TimedOut { what: String, seconds: u64 },
    #[error("{label} failed ({status})")]
    Hook { label: String, status: ExitStatus },
    #[error(
        "{} is a link, or another user could have written it; run this as that user, or delete the file", .0.display()
    )]
    Planted(PathBuf),
    #[error("{} is a journal of format {version}, from a newer pqwg; run `down` with that one", path.display())]
    JournalVersion { path: PathBuf, version: u32 },
    #[error(transparent)]
    Daemon(#[from] ClientError),
    #[error(transparent)]
    Edit(#[from] pqwg_edit::Error),
    #[error("{context}: {cause}")]
    Within { context: String, cause: Box<Self> },
    #[error(
        "Table names a table that is not in /etc/iproute2/rt_tables; add it there, or give its number"
    )]
    UnknownTable,
    #[error("{0} needs the `nft` program and a kernel with nftables; install nftables")]
    NoNft(&'static str),
    #[error(
        "{0} needs {1}, and /proc/sys is read-only; set it from outside, as with `docker run --sysctl {1}`"
    )]
    ReadOnlySysctl(&'static str, String),
    #[error(
        "Address has IPv6, which is off on this host; remove those entries, or set net.ipv6.conf.default.disable_ipv6=0"
    )]
    NoIpv6,
    #[error("MTU = {0} is too small for the IPv6 in Address or AllowedIPs; use 1280 or more")]
    MtuBelowIpv6(u32),
    #[error("{0} does not exist on macOS; remove that line")]
    NotOnMacos(&'static str),
    #[error("the device of {0} is gone; run `pqwg up` again")]
    NoDevice(String),
    #[error(
        "another pqwg command has been working on {0} for too long; a hook cannot itself run up, down, reload or peer"
    )]
    Busy(String),
    #[error("{}:{line}: this line is damaged; undo what the file lists by hand, then delete it", path.display())]
    Journal { path: PathBuf, line: usize },
    #[error("{cause}; {} lists what is left to undo: run `pqwg down` again, or delete that file to give up", journal.display())]
    Unfinished { cause: Box<Self>, journal: PathBuf },
    #[error("`{command}` failed: {cause}")]
    Tool { command: String, cause: String },
    #[error("cannot {action}: {cause}{}", hint(cause))]
    System { action: String, cause: io::Error },
}

impl Error {
    /// Puts the file that was at fault, or the outcome, ahead of the message.
    pub(crate) fn within(self, context: impl Display) -> Self {
        Self::Within { context: context.to_string(), cause: Box::new(self) }
    }
}

fn hint(cause: &io::Error) -> &'static str {
    if cause.kind() == io::ErrorKind::PermissionDenied { "; run this as root" } else { "" }
}

/// Says what was being done when a system call failed.
pub(crate) trait Doing<T> {
    fn doing(self, action: impl ToString) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, action: impl ToString) -> Result<T, Error> {
        self.map_err(|cause| Error::System { action: action.to_string(), cause: cause.into() })
    }
}
