//! WebSockets between embedded tunnels, and what else may connect to the listener.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use pqwg_config::{FallbackSpec, ProxyChoice};
use pqwg_proto::DropReason;
use pqwg_tunnel::{Error, WebSocketCall};

use crate::end::{End, PATIENCE, SOCKETS, eventually, loopback, with};

const UPGRADE: &[u8] =
    b"GET / HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\
    Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n";

fn listen(server: &End, address: Option<SocketAddr>) -> Result<(), Error> {
    server.apply(|request| request.websocket_listen = Some(address))
}

fn server() -> (End, SocketAddr) {
    let server = End::new(1);
    listen(&server, Some(([127, 0, 0, 1], 0).into())).unwrap();
    let address = server.status().websocket_listen.unwrap();
    (server, address)
}

/// Neither is told the other's UDP port.
fn introduce(client: &End, server: &End, address: SocketAddr) {
    server.set_peer(with(client.as_peer(), |peer| peer.endpoint = None));
    let url = format!("ws://{address}/").parse().unwrap();
    client.set_peer(with(server.as_peer(), |peer| {
        (peer.endpoint, peer.fallback) = (None, Some(vec![FallbackSpec::WebSocket(url)]));
    }));
}

fn connect(address: SocketAddr, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    // It may be closed on us halfway.
    let _ = stream.write_all(bytes);
    stream
}

/// All that comes before the server closes the connection.
#[track_caller]
fn rest_of(mut stream: TcpStream) -> String {
    let mut bytes = Vec::new();
    let error = stream.read_to_end(&mut bytes).err().map(|error| error.kind());
    assert!(matches!(error, None | Some(io::ErrorKind::ConnectionReset)), "{error:?}");
    String::from_utf8_lossy(&bytes).into()
}

#[test]
fn a_new_key_takes_over_the_connection() {
    let (server, address) = server();
    let dials = Arc::new(AtomicUsize::new(0));
    let count = dials.clone();
    let client = End::build(2, |builder| {
        builder.socket(loopback()).protect(move |_: std::os::fd::BorrowedFd<'_>| {
            count.fetch_add(1, Relaxed);
            Ok(())
        })
    });
    introduce(&client, &server, address);
    client.exchange(&server);
    let (before, fallback) = (dials.load(Relaxed), client.peer().fallback);
    assert_eq!(client.peer().answering_way.as_ref(), fallback.first());
    let peer = with(server.as_peer(), |it| (it.endpoint, it.fallback) = (None, Some(fallback)));
    crate::following::rotate(&server, &client, peer);
    assert_eq!(dials.load(Relaxed), before);
}

#[test]
fn packets_of_any_size_pass_on_a_socket_that_the_application_has_seen() {
    let (server, address) = server();
    let seen = Arc::new(AtomicUsize::new(0));
    let count = seen.clone();
    let protect = move |_: std::os::fd::BorrowedFd<'_>| {
        count.fetch_add(1, Relaxed);
        Ok(())
    };
    let client = End::build(2, |builder| builder.socket(loopback()).protect(protect));
    introduce(&client, &server, address);
    client.exchange(&server);
    for len in [0, 1400, 9000, 65_000] {
        let packet = client.packet(&server, &vec![7; len]);
        client.send(&packet);
        assert!(server.receive() == packet, "{len}");
    }
    assert_eq!(seen.load(Relaxed), 1);

    client.tunnel.network_changed();
    eventually("it dials again, unasked", || seen.load(Relaxed) == 2);
    client.exchange(&server);
}

#[test]
fn the_applications_entropy_is_drawn_for_a_handshake() {
    let (server, address) = server();
    let draws = Arc::new(AtomicUsize::new(0));
    let count = draws.clone();
    let extra = move || [count.fetch_add(1, Relaxed) as u8; 32];
    let client = End::build(2, |builder| builder.entropy(extra));
    introduce(&client, &server, address);
    let before = draws.load(Relaxed);
    client.exchange(&server);
    assert!(draws.load(Relaxed) > before);
}

#[test]
fn a_socket_that_the_application_cannot_exempt_is_not_used() {
    let (server, address) = server();
    let refuse = |_: std::os::fd::BorrowedFd<'_>| Err(io::Error::other("no\nway"));
    let client = End::build(2, |builder| builder.socket(loopback()).protect(refuse));
    introduce(&client, &server, address);
    client.send(&client.packet(&server, b"hello"));
    let expected = Some(format!("127.0.0.1 port {}: no?way", address.port()));
    eventually("it says why", || client.peer().websocket_warning == expected);
    assert_eq!(server.peer().handshakes, 0);
}

#[test]
fn a_refused_address_leaves_the_listener_and_its_connections_as_they_were() {
    let _turn = SOCKETS.write();
    let ((server, address), client) = (server(), End::new(2));
    listen(&server, Some(address)).unwrap();
    introduce(&client, &server, address);
    client.exchange(&server);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let refusal = listen(&server, taken.local_addr().ok()).unwrap_err().to_string();
    assert!(refusal.contains("WebSocketListen"), "{refusal}");
    client.exchange(&server);
    assert!(rest_of(connect(address, b"GET / HTTP/1.1\r\n\r\n")).contains("404"));

    listen(&server, None).unwrap();
    assert_eq!(server.status().websocket_listen, None);
    eventually("the client is turned away", || client.peer().websocket_warning.is_some());
}

#[test]
fn whatever_is_not_ours_gets_the_same_plain_404() {
    let (_server, address) = server();
    let huge = format!("GET / HTTP/1.1\r\nCookie: {}", "a".repeat(50_000));
    for request in
        ["GET / HTTP/1.1\r\nHost: a\r\n\r\n", "POST / HTTP/1.0\r\n\r\nbody", "\x16\x03\x01", &huge]
    {
        assert_eq!(
            rest_of(connect(address, request.as_bytes())),
            "HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
        );
    }
}

#[test]
fn strangers_get_no_datagram_are_closed_and_keep_no_peer_out() {
    let ((server, address), client) = (server(), End::new(2));
    let upgraded = |frames: &[u8]| [UPGRADE, frames].concat();
    let junk = [&b"\x82\xfe\x04\x00\0\0\0\0"[..], &[9; 1024]].concat();
    let openings = [
        Vec::new(),
        UPGRADE[..30].to_vec(),
        upgraded(b""),
        upgraded(b"\x82\xfe\xff\xff\0\0\0\0the start of a frame"),
        upgraded(b"\x82\xff\x7f\xff\xff\xff\xff\xff\xff\xff\0\0\0\0"),
        upgraded(b"\x82\x01a frame without a mask"),
        upgraded(&junk.repeat(200)),
    ];
    let strangers: Vec<_> =
        openings.iter().cycle().take(140).map(|opening| connect(address, opening)).collect();
    introduce(&client, &server, address);
    client.exchange(&server);
    assert!(server.drops(DropReason::Malformed) > 0);
    for stranger in strangers {
        let answer = rest_of(stranger);
        assert!(answer.is_empty() || answer.ends_with("=\r\n\r\n"), "{answer:?}");
    }
    // The last of them has run out of time by now, and so would the peer have.
    server.exchange(&client);
}

#[test]
fn a_change_of_network_ends_a_dial_before_its_time_limit() {
    let (server, client) = (End::new(1), End::new(2));
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    introduce(&client, &server, silent.local_addr().unwrap());
    client.send(&client.packet(&server, b"hello"));
    let mut first = silent.accept().unwrap().0;
    first.read_exact(&mut [0; 4]).unwrap();
    client.tunnel.network_changed();
    let _second = silent.accept().unwrap();
    assert_eq!(client.status().peers[0].websocket_warning, None);
}

#[test]
fn a_path_that_stalls_costs_packets_and_is_replaced() {
    let ((server, address), client) = (server(), End::new(2));
    let middle = TcpListener::bind("127.0.0.1:0").unwrap();
    introduce(&client, &server, middle.local_addr().unwrap());
    // Like a web server with endless buffers, it takes all. It passes on only so much.
    let pass_on = |limit| {
        let (near, far) = (middle.accept().unwrap().0, TcpStream::connect(address).unwrap());
        let (mut from, mut to) = (far.try_clone().unwrap(), near.try_clone().unwrap());
        thread::spawn(move || io::copy(&mut from, &mut to));
        thread::spawn(move || {
            let _ = io::copy(&mut (&near).take(limit), &mut &far);
            io::copy(&mut &near, &mut io::sink()).unwrap_or(0)
        })
    };
    let hello = client.packet(&server, b"hello");
    client.send(&hello);
    let stalled = pass_on(30_000);
    assert_eq!(server.receive(), hello);
    (0..2000).for_each(|_| client.send(&client.packet(&server, &[0; 1400])));
    let swallowed = stalled.join().unwrap();
    assert!((5000..250_000).contains(&swallowed), "{swallowed}");

    pass_on(u64::MAX);
    client.send(&hello);
    while server.receive() != hello {}
    // They were too old by the time that there was room.
    assert!(client.drops(DropReason::QueueDelay) + client.drops(DropReason::QueueOverflow) > 1500);
}

/// Takes one CONNECT, leads it to `server` whatever it names, and gives its head.
fn http_proxy(server: SocketAddr) -> (ProxyChoice, std::sync::mpsc::Receiver<String>) {
    let (listener, (sender, heads)) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), std::sync::mpsc::channel());
    let choice = format!("http://Aladdin:open%20sesame@{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        let (mut near, mut head) = (listener.accept().unwrap().0, String::new());
        let mut reader = io::BufReader::new(&near);
        while io::BufRead::read_line(&mut reader, &mut head).unwrap() > 2 {}
        sender.send(head).unwrap();
        near.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        let far = TcpStream::connect(server).unwrap();
        thread::scope(|scope| {
            for (mut from, mut to) in [(&near, &far), (&far, &near)] {
                scope.spawn(move || io::copy(&mut from, &mut to));
            }
        });
    });
    (choice.parse().unwrap(), heads)
}

#[test]
fn an_embedded_tunnel_goes_through_its_proxy_and_moves_to_a_new_one() {
    let ((server, address), client) = (server(), End::new(2));
    let (proxy, heads) = http_proxy(address);
    client.apply(|request| request.http_proxy = Some(proxy)).unwrap();
    introduce(&client, &server, ([127, 0, 0, 1], 1).into());
    client.exchange(&server);
    let head = heads.recv_timeout(PATIENCE).unwrap();
    assert!(
        head.starts_with("CONNECT 127.0.0.1:1 ") && head.contains("QWxhZGRpbjpvcGVuIHNlc2FtZQ==")
    );

    let (proxy, heads) = http_proxy(address);
    client.apply(|request| request.http_proxy = Some(proxy)).unwrap();
    eventually("it calls the new proxy", || {
        client.send(&client.packet(&server, b"again"));
        heads.try_recv().is_ok()
    });
}

#[test]
fn a_call_without_a_tunnel_passes_datagrams_both_ways() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (proxy, _heads) = http_proxy(listener.local_addr().unwrap());
    thread::spawn(move || {
        let mut socket = tungstenite::accept(listener.accept().unwrap().0).unwrap();
        while let Ok(message) = socket.read() {
            if message.is_binary() {
                socket.send(message).unwrap();
            }
        }
    });
    let mut call = WebSocketCall::dial(
        pqwg_tunnel::Tunnel::over_packets(|_| {}).0,
        &"ws://127.0.0.1:1/".parse().unwrap(),
        &proxy,
    )
    .unwrap();
    assert_eq!(call.receive(Duration::from_millis(10)).unwrap(), None);
    for number in 0..100 {
        call.send(&[number; 1200]).unwrap();
        assert_eq!(call.receive(PATIENCE).unwrap(), Some(vec![number; 1200]));
    }
}
