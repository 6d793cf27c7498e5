//! macOS and iOS, which have no offloads, queues, marks or capabilities.

use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::time::ClockId;
use pqwg_proto::Arrival;
use socket2::{Domain, SockAddr, SockRef, Socket, Type};

use super::{ECN_BITS, Framing, MAX_RECEIVE, SLOT_LEN, SocketMemory, Tun, canonical};
use crate::parts::Event;

/// Unlike on Linux, this one runs during sleep.
pub(super) const SLEEPLESS_CLOCK: ClockId = ClockId::CLOCK_MONOTONIC;

pub(crate) const HAS_QUEUES: bool = false;
pub(crate) const MAX_SLOTS: usize = 16;

const SOCKET_BUFFER: usize = 2 << 20;

/// Makes `utunN` if that is the name, and else the next free one.
#[cfg(target_os = "macos")]
pub(crate) fn create_tun(name: &str, mtu: u16, _queues: usize, _offload: bool) -> io::Result<Tun> {
    use std::os::fd::AsFd;
    let mut builder =
        tun_rs::DeviceBuilder::new().mtu(mtu).associate_route(false).inherit_enable_state();
    if name.strip_prefix("utun").is_some_and(|number| number.parse::<u32>().is_ok()) {
        builder = builder.name(name);
    }
    Ok(adopt_tun(builder.build_sync()?.as_fd().try_clone_to_owned()?))
}

#[cfg(target_os = "ios")]
pub(crate) fn create_tun(_: &str, _mtu: u16, _queues: usize, _offload: bool) -> io::Result<Tun> {
    Err(io::Error::other("on iOS only the system makes interfaces"))
}

/// Asks the descriptor what it is. Anything but a utun device carries bare packets.
pub(crate) fn adopt_tun(fd: OwnedFd) -> Tun {
    // A Unix socket would take the option's number for one of its own. A kernel control socket
    // has only a peer's address.
    let is_system = SockRef::from(&fd)
        .peer_addr()
        .is_ok_and(|address| i32::from(address.family()) == libc::AF_SYSTEM);
    let name = is_system.then(|| utun_name(&fd)).flatten();
    Tun { queues: vec![fd], framing: if is_system { Framing::Family } else { Framing::Bare }, name }
}

#[cfg(target_os = "macos")]
fn utun_name(fd: &OwnedFd) -> Option<String> {
    use nix::sys::socket::{getsockopt, sockopt};
    getsockopt(fd, sockopt::UtunIfname).ok()?.into_string().ok()
}

/// A name serves to follow the routes, which on iOS the app does.
#[cfg(target_os = "ios")]
fn utun_name(_: &OwnedFd) -> Option<String> {
    None
}

pub(crate) fn tune_socket(socket: &UdpSocket, _offload: bool) -> io::Result<()> {
    let socket = SockRef::from(socket);
    // A dual-stack socket reports the class of IPv4 datagrams under the IPv6 option too.
    if socket.local_addr()?.is_ipv6() {
        socket.set_recv_tclass_v6(true)?;
    } else {
        socket.set_recv_tos_v4(true)?;
    }
    socket.set_nonblocking(true)?;
    socket.set_recv_buffer_size(SOCKET_BUFFER)?;
    socket.set_send_buffer_size(SOCKET_BUFFER)
}

pub(crate) fn can_segment(_socket: &UdpSocket) -> bool {
    false
}

/// The system charges no socket for datagrams that wait at an interface, and has fair queues there.
pub(crate) fn socket_memory(_socket: &UdpSocket) -> SocketMemory {
    SocketMemory { unread: 0, most_unread: 0, unsent: 0 }
}

pub(crate) fn share_port(_socket: &Socket) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(crate) fn set_mark(_socket: &impl std::os::fd::AsFd, _mark: u32) -> io::Result<()> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "macOS has no packet marks; remove FwMark"))
}

/// Datagrams leave without ECN, as in the compatibility mode of RFC 6040.
pub(crate) fn send(
    socket: &UdpSocket,
    remote: SocketAddr,
    _local: Option<IpAddr>,
    _ecn: u8,
    bytes: &[u8],
    _segment_len: Option<u16>,
) -> io::Result<()> {
    let address = match remote {
        SocketAddr::V4(address) if socket.local_addr()?.is_ipv6() => {
            (address.ip().to_ipv6_mapped(), address.port()).into()
        }
        address => address,
    };
    socket.send_to(bytes, address).map(drop)
}

pub(crate) fn receive(
    socket: &UdpSocket,
    buffer: &mut [u8],
    arrivals: &mut Vec<(Arrival, usize)>,
) -> io::Result<()> {
    for room in buffer.chunks_exact_mut(SLOT_LEN) {
        match receive_one(socket, &mut room[..MAX_RECEIVE]) {
            Ok(arrival) => arrivals.push((arrival, arrival.segment_len)),
            Err(error) if arrivals.is_empty() => return Err(error),
            Err(_) => break,
        }
    }
    Ok(())
}

fn receive_one(socket: &UdpSocket, room: &mut [u8]) -> io::Result<Arrival> {
    /// The one control message that was asked for: a byte from IPv4, and an integer from IPv6.
    #[repr(C)]
    struct Class(libc::cmsghdr, [u8; 4]);

    let mut slice = libc::iovec { iov_base: room.as_mut_ptr().cast(), iov_len: room.len() };
    // SAFETY: all zeros is valid for each of these C types.
    let (mut message, mut class): (libc::msghdr, Class) = unsafe { std::mem::zeroed() };
    (message.msg_iov, message.msg_iovlen) = (&raw mut slice, 1);
    (message.msg_control, message.msg_controllen) =
        ((&raw mut class).cast(), size_of::<Class>() as _);
    // SAFETY: every pointer in `message` is to live memory of the length beside it, and the
    // address's length is the one that the call reports.
    let (len, source) = unsafe {
        SockAddr::try_init(|address, address_len| {
            (message.msg_name, message.msg_namelen) = (address.cast(), *address_len);
            let len = Errno::result(libc::recvmsg(socket.as_raw_fd(), &raw mut message, 0))?;
            *address_len = message.msg_namelen;
            Ok(len as usize)
        })
    }?;
    let source = source.as_socket().ok_or(io::ErrorKind::InvalidData)?;
    let mut arrival = Arrival::new(canonical(source).into(), len);
    // Every Mac is little-endian, so the class is the first byte of either.
    if matches!(class.0.cmsg_type, libc::IP_RECVTOS | libc::IPV6_TCLASS) {
        arrival.ecn = class.1[0] & ECN_BITS;
    }
    Ok(arrival)
}

/// Reads the MTU again whenever the routing socket has news of any kind.
pub(crate) struct HostNews {
    socket: Socket,
    name: String,
    has_reported: bool,
}

impl HostNews {
    pub(crate) fn new(name: &str) -> io::Result<Self> {
        let socket = Socket::new(Domain::from(libc::PF_ROUTE), Type::RAW, None)?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, name: name.into(), has_reported: false })
    }

    /// Fails with `WouldBlock` if nothing has happened.
    pub(crate) fn take_event(&mut self) -> io::Result<Option<Event>> {
        if std::mem::replace(&mut self.has_reported, true) && self.socket.read(&mut [0; 2048])? == 0
        {
            return Ok(None);
        }
        // `_IOWR('i', 51, struct ifreq)`
        const SIOCGIFMTU: libc::c_ulong = 0xc020_6933;
        // SAFETY: all zeros is a valid `ifreq`.
        let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
        for (to, from) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(self.name.bytes()) {
            *to = from.cast_signed();
        }
        let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
        // SAFETY: the request reads and writes one `ifreq`.
        Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), SIOCGIFMTU, &raw mut request) })?;
        // SAFETY: the request fills in this member of the union.
        Ok(u16::try_from(unsafe { request.ifr_ifru.ifru_mtu }).ok().map(Event::Mtu))
    }
}

impl AsRawFd for HostNews {
    fn as_raw_fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }
}
