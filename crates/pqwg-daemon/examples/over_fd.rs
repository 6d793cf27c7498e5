//! Two tunnels over packet devices and UDP sockets that the application owns.

use std::error::Error;
use std::net::UdpSocket;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use pqwg_daemon::proto::{PrivateKey, Suite};
use pqwg_daemon::{EndpointSpec, PeerChange, PrefixChange, Request, Tunnel};

fn new_key() -> Result<PrivateKey, Box<dyn Error>> {
    let mut seed = [0; 32];
    getrandom::fill(&mut seed).map_err(|error| error.to_string())?;
    Ok(PrivateKey::from_bytes(seed))
}

fn main() -> Result<(), Box<dyn Error>> {
    let keys = [new_key()?, new_key()?];
    let sockets = [UdpSocket::bind("127.0.0.1:0")?, UdpSocket::bind("127.0.0.1:0")?];

    let mut ends = Vec::new();
    for (us, them, their_ip) in [(0, 1, "10.7.0.2/32"), (1, 0, "10.7.0.1/32")] {
        // A mobile VPN service would pass the descriptor that the system gave it.
        let (device, application) = UnixDatagram::pair()?;
        let tunnel = Tunnel::over_fd(device.into()).socket(sockets[us].try_clone()?).start()?;

        let mut peer = PeerChange::from(keys[them].public_key(Suite::default())?);
        peer.endpoint = Some(EndpointSpec::Address(sockets[them].local_addr()?));
        peer.allowed_ips.push(PrefixChange::Add(their_ip.parse()?));
        let mut request = Request::default();
        request.private_key = Some(Some(keys[us].clone()));
        request.peers.push(peer);
        tunnel.apply(request)?;
        ends.push((tunnel, application));
    }

    let packet =
        [&[0x45, 0, 0, 25, 0, 0, 0, 0, 64, 253, 0, 0, 10, 7, 0, 1, 10, 7, 0, 2][..], b"hello"]
            .concat();
    ends[0].1.send(&packet)?;
    let mut buffer = [0; 1500];
    ends[1].1.set_read_timeout(Some(Duration::from_secs(10)))?;
    let len = ends[1].1.recv(&mut buffer)?;
    if buffer[..len] != packet {
        return Err("the packet changed on its way".into());
    }
    let session = ends[1].0.status()?.peers[0].session.ok_or("there is no session")?;
    println!("the packet arrived through a {session} session");
    Ok(())
}
