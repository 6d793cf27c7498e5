//! What wakes the watcher.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use netlink_sys::Socket;
use netlink_sys::protocols::{NETLINK_NETFILTER, NETLINK_ROUTE};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};

use super::{dns, sysctl};

const ROUTING: [u32; 9] = [
    libc::RTNLGRP_LINK,
    libc::RTNLGRP_IPV4_IFADDR,
    libc::RTNLGRP_IPV6_IFADDR,
    libc::RTNLGRP_IPV4_ROUTE,
    libc::RTNLGRP_IPV6_ROUTE,
    libc::RTNLGRP_IPV4_RULE,
    libc::RTNLGRP_IPV6_RULE,
    libc::RTNLGRP_IPV4_NETCONF,
    libc::RTNLGRP_IPV6_NETCONF,
];
/// Netlink tells nobody when these change.
const SILENT_SYSCTLS: [&str; 2] = ["ipv4/conf/all/src_valid_mark", "ipv4/tcp_fwmark_accept"];

/// What an event says does not matter, nor whether some were lost: the next plan decides.
pub(crate) struct Events {
    netlink: Vec<Socket>,
    files: Option<Inotify>,
    dns: Option<UnixDatagram>,
}

impl Events {
    pub(crate) fn open(name: &str) -> io::Result<Self> {
        let mut netlink = vec![subscribe(NETLINK_ROUTE, &ROUTING)?];
        // A kernel without nftables has nothing of ours to lose there.
        netlink.extend(subscribe(NETLINK_NETFILTER, &[libc::NFNLGRP_NFTABLES.cast_unsigned()]));
        let files = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok();
        for (files, key) in files.iter().flat_map(|files| SILENT_SYSCTLS.map(|key| (files, key))) {
            let _ = files
                .add_watch(format!("{}/{key}", sysctl::ROOT).as_str(), AddWatchFlags::IN_MODIFY);
        }
        let dns = dns::watch(name).inspect_err(|error| log::error!("cannot watch DNS: {error}"));
        Ok(Self { netlink, files, dns: dns.ok() })
    }

    pub(crate) fn wait(&mut self, limit: Option<Duration>) -> io::Result<()> {
        let sockets = self.netlink.iter().map(AsFd::as_fd).chain(self.dns.iter().map(AsFd::as_fd));
        let descriptors = sockets.chain(self.files.iter().map(AsFd::as_fd));
        let mut ready: Vec<_> = descriptors.map(|it| PollFd::new(it, PollFlags::POLLIN)).collect();
        let limit = limit.map(|limit| limit.try_into().unwrap_or(PollTimeout::MAX));
        match poll(&mut ready, limit.unwrap_or(PollTimeout::NONE)) {
            Ok(_) | Err(Errno::EINTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    pub(crate) fn drain(&mut self) {
        // A flood of events must not keep the repair waiting.
        const MOST: usize = 100_000;
        for socket in &self.netlink {
            let has_more =
                |_: &usize| match socket.recv(&mut Vec::with_capacity(1), libc::MSG_DONTWAIT) {
                    Err(error) => error.raw_os_error() == Some(libc::ENOBUFS),
                    Ok(_) => true,
                };
            (0..MOST).take_while(has_more).for_each(drop);
        }
        while self.files.as_ref().is_some_and(|files| files.read_events().is_ok()) {}
        while self.dns.as_ref().is_some_and(|dns| dns.recv(&mut [0]).is_ok()) {}
    }
}

fn subscribe(protocol: isize, groups: &[u32]) -> io::Result<Socket> {
    let mut socket = Socket::new(protocol)?;
    socket.bind_auto()?;
    groups.iter().try_for_each(|&group| socket.add_membership(group))?;
    Ok(socket)
}
