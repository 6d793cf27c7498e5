//! UDP with segmentation offload, batched receives, a chosen source address, and ECN.

use std::io;
use std::mem::{size_of_val, zeroed};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6, UdpSocket};
use std::os::fd::AsRawFd;

use libc::{c_int, cmsghdr, in_pktinfo, in6_pktinfo, msghdr};
use nix::errno::Errno;
use pqwg_proto::{Arrival, Path};
use socket2::{SockAddr, SockRef};

use crate::sys::{ECN_BITS, MAX_RECEIVE, SLOT_LEN, SocketMemory, canonical};

/// The most slots filled by one receive.
pub(crate) const MAX_SLOTS: usize = 32;

const SOCKET_BUFFER: c_int = 4 << 20;

/// Room for a source address, a segment size and a traffic class, aligned as a `cmsghdr` must be.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
struct Control([u8; 96]);

pub(crate) fn tune_socket(socket: &UdpSocket, offload: bool) -> io::Result<()> {
    if socket.local_addr()?.is_ipv6() {
        set_option(socket, libc::IPPROTO_IPV6, libc::IPV6_RECVPKTINFO, 1)?;
        set_option(socket, libc::IPPROTO_IPV6, libc::IPV6_RECVTCLASS, 1)?;
    } else {
        set_option(socket, libc::IPPROTO_IP, libc::IP_PKTINFO, 1)?;
    }
    set_option(socket, libc::IPPROTO_IP, libc::IP_RECVTOS, 1)?;
    // As in WireGuard, outer packets may fragment.
    set_option(socket, libc::IPPROTO_IP, libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_DONT)?;
    for (forced, capped) in
        [(libc::SO_RCVBUFFORCE, libc::SO_RCVBUF), (libc::SO_SNDBUFFORCE, libc::SO_SNDBUF)]
    {
        set_option(socket, libc::SOL_SOCKET, forced, SOCKET_BUFFER)
            .or_else(|_| set_option(socket, libc::SOL_SOCKET, capped, SOCKET_BUFFER))?;
    }
    if offload && let Err(error) = set_option(socket, libc::SOL_UDP, libc::UDP_GRO, 1) {
        log::debug!("no UDP receive offload: {error}");
    }
    Ok(())
}

/// Linux before 4.18 ignores a request to segment, and sends the whole batch as one datagram.
pub(crate) fn can_segment(socket: &UdpSocket) -> bool {
    set_option(socket, libc::SOL_UDP, libc::UDP_SEGMENT, 0).is_ok()
}

/// Lets further sockets of ours bind the port, each getting a share of the sources.
pub(crate) fn share_port(socket: &socket2::Socket) -> io::Result<()> {
    socket.set_reuse_port(true)
}

pub(crate) fn set_mark(socket: &impl std::os::fd::AsFd, mark: u32) -> io::Result<()> {
    SockRef::from(socket).set_mark(mark)
}

/// All zeros before Linux 4.12.
pub(crate) fn socket_memory(socket: &UdpSocket) -> SocketMemory {
    const SO_MEMINFO: c_int = 55;
    let mut values = [0_u32; 3];
    let mut len = size_of_val(&values) as libc::socklen_t;
    // SAFETY: the pointer and the length are those of `values`.
    unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            SO_MEMINFO,
            values.as_mut_ptr().cast(),
            &raw mut len,
        )
    };
    let [unread, most_unread, unsent] = values.map(|value| value as usize);
    SocketMemory { unread, most_unread, unsent }
}

fn set_option(socket: &UdpSocket, level: c_int, name: c_int, value: c_int) -> io::Result<()> {
    // SAFETY: the pointer and the length are those of `value`.
    let result = unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            level,
            name,
            (&raw const value).cast(),
            size_of_val(&value) as _,
        )
    };
    Ok(Errno::result(result).map(drop)?)
}

/// Sends `bytes` as one datagram, or as many of `segment_len`. A dual-stack socket takes IPv4 addresses as they are.
pub(crate) fn send(
    socket: &UdpSocket,
    remote: SocketAddr,
    local: Option<IpAddr>,
    ecn: u8,
    bytes: &[u8],
    segment_len: Option<u16>,
) -> io::Result<()> {
    let address = SockAddr::from(remote);
    let mut slice =
        libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    let (mut control, mut used) = (Control([0; 96]), 0);
    match local {
        Some(IpAddr::V4(local)) => {
            let [ipi_spec_dst, ipi_addr] =
                [local.to_bits().to_be(), 0].map(|s_addr| libc::in_addr { s_addr });
            control.put(
                &mut used,
                libc::IPPROTO_IP,
                libc::IP_PKTINFO,
                in_pktinfo { ipi_ifindex: 0, ipi_spec_dst, ipi_addr },
            );
        }
        Some(IpAddr::V6(local)) => {
            let info = in6_pktinfo {
                ipi6_addr: libc::in6_addr { s6_addr: local.octets() },
                ipi6_ifindex: 0,
            };
            control.put(&mut used, libc::IPPROTO_IPV6, libc::IPV6_PKTINFO, info);
        }
        None => {}
    }
    if ecn != 0 {
        let (level, kind) = match remote.ip().to_canonical() {
            IpAddr::V4(_) => (libc::IPPROTO_IP, libc::IP_TOS),
            IpAddr::V6(_) => (libc::IPPROTO_IPV6, libc::IPV6_TCLASS),
        };
        control.put(&mut used, level, kind, c_int::from(ecn));
    }
    if let Some(segment_len) = segment_len {
        control.put(&mut used, libc::SOL_UDP, libc::UDP_SEGMENT, segment_len);
    }
    // SAFETY: all zeros is a valid `msghdr`.
    let mut message: msghdr = unsafe { zeroed() };
    (message.msg_name, message.msg_namelen) = (address.as_ptr().cast_mut().cast(), address.len());
    (message.msg_iov, message.msg_iovlen) = (&raw mut slice, 1);
    (message.msg_control, message.msg_controllen) = ((&raw mut control).cast(), used as _);
    // SAFETY: every pointer in `message` is to something that outlives the call, with its length; none is written through.
    let sent = unsafe { libc::sendmsg(socket.as_raw_fd(), &raw const message, libc::MSG_DONTWAIT) };
    Ok(Errno::result(sent).map(drop)?)
}

/// Fills as many of `buffer`'s slots as there are datagrams waiting, and describes each in `arrivals`,
/// with its length.
pub(crate) fn receive(
    socket: &UdpSocket,
    buffer: &mut [u8],
    arrivals: &mut Vec<(Arrival, usize)>,
) -> io::Result<()> {
    struct Slot {
        slice: libc::iovec,
        source: libc::sockaddr_in6,
        control: Control,
    }
    // SAFETY: all zeros is valid for each of these C types.
    let (mut slots, mut messages): ([Slot; MAX_SLOTS], [libc::mmsghdr; MAX_SLOTS]) =
        unsafe { zeroed() };
    let mut count = 0;
    for ((room, slot), message) in
        buffer.chunks_exact_mut(SLOT_LEN).zip(&mut slots).zip(&mut messages)
    {
        slot.slice = libc::iovec { iov_base: room.as_mut_ptr().cast(), iov_len: MAX_RECEIVE };
        let message = &mut message.msg_hdr;
        (message.msg_name, message.msg_namelen) =
            ((&raw mut slot.source).cast(), size_of_val(&slot.source) as _);
        (message.msg_iov, message.msg_iovlen) = (&raw mut slot.slice, 1);
        (message.msg_control, message.msg_controllen) =
            ((&raw mut slot.control).cast(), size_of::<Control>() as _);
        count += 1;
    }
    // SAFETY: the first `count` messages point to disjoint, live memory of the lengths that they state.
    let received = unsafe {
        libc::recvmmsg(
            socket.as_raw_fd(),
            messages.as_mut_ptr(),
            count,
            libc::MSG_DONTWAIT as _,
            std::ptr::null_mut(),
        )
    };
    for (message, slot) in messages.iter().zip(&slots).take(Errno::result(received)? as usize) {
        let len = message.msg_len as usize;
        let remote = source_address(&slot.source);
        let mut arrival = Arrival::new(remote.into(), len);
        slot.control.read(message.msg_hdr.msg_controllen as _, remote, &mut arrival);
        arrivals.push((arrival, len));
    }
    Ok(())
}

fn source_address(source: &libc::sockaddr_in6) -> SocketAddr {
    let port = u16::from_be(source.sin6_port);
    if c_int::from(source.sin6_family) == libc::AF_INET {
        // A `sockaddr_in` has its address where this has the flow label.
        return (source.sin6_flowinfo.to_ne_bytes(), port).into();
    }
    canonical(
        SocketAddrV6::new(source.sin6_addr.s6_addr.into(), port, 0, source.sin6_scope_id).into(),
    )
}

impl Control {
    const HEADER_LEN: usize = size_of::<cmsghdr>().next_multiple_of(size_of::<usize>());

    /// Appends a control message. `T` must have no padding.
    fn put<T: Copy>(&mut self, used: &mut usize, level: c_int, kind: c_int, value: T) {
        let len = Self::HEADER_LEN + size_of::<T>();
        let room = &mut self.0[*used..][..len];
        // SAFETY: all zeros is a valid `cmsghdr`.
        let mut header: cmsghdr = unsafe { zeroed() };
        (header.cmsg_len, header.cmsg_level, header.cmsg_type) = (len as _, level, kind);
        // SAFETY: `room` is as long as both together.
        unsafe {
            room.as_mut_ptr().cast::<cmsghdr>().write_unaligned(header);
            room.as_mut_ptr().add(Self::HEADER_LEN).cast::<T>().write_unaligned(value);
        }
        *used += len.next_multiple_of(size_of::<usize>());
    }

    fn read(&self, used: usize, remote: SocketAddr, arrival: &mut Arrival) {
        let mut rest = self.0.get(..used).unwrap_or_default();
        while rest.len() >= Self::HEADER_LEN {
            // SAFETY: `rest` is long enough, and any bytes are a valid `cmsghdr`.
            let header = unsafe { rest.as_ptr().cast::<cmsghdr>().read_unaligned() };
            let len: usize = header.cmsg_len as _;
            let Some(data) = rest.get(Self::HEADER_LEN..len) else { return };
            match (header.cmsg_level, header.cmsg_type) {
                (libc::SOL_UDP, libc::UDP_GRO) => {
                    arrival.segment_len = data
                        .first_chunk()
                        .map_or(arrival.segment_len, |&size| u32::from_ne_bytes(size) as usize);
                }
                (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO) => {
                    let local = data
                        .first_chunk()
                        .map(|&address| Ipv6Addr::from_octets(address).to_canonical());
                    arrival.from = Path::Udp { remote, local };
                }
                (libc::IPPROTO_IP, libc::IP_PKTINFO) => {
                    let local =
                        data.last_chunk().map(|&address| Ipv4Addr::from_octets(address).into());
                    arrival.from = Path::Udp { remote, local };
                }
                (libc::IPPROTO_IP, libc::IP_TOS) => {
                    arrival.ecn = data.first().map_or(0, |tos| tos & ECN_BITS);
                }
                (libc::IPPROTO_IPV6, libc::IPV6_TCLASS) => {
                    arrival.ecn = data
                        .first_chunk()
                        .map_or(0, |&class| u32::from_ne_bytes(class) as u8 & ECN_BITS);
                }
                _ => {}
            }
            rest = rest.get(len.next_multiple_of(size_of::<usize>())..).unwrap_or_default();
        }
    }
}
