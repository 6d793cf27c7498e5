//! `pqwg proxy`, run as `nobody`, against a daemon and the kernel's own TCP.

mod clients;
mod names;
mod sockets;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use nix::sys::signal::Signal;

use crate::lab::{self, Host, PATIENCE, Process, Tunnel, assert_has, eventually};

const NEEDS: [&str; 2] = ["root", "setpriv"];
const NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups --bounding-set=-all";

/// The server is up. The client's config is /tmp/wg0.conf, and its /tmp is its own.
fn prepare() -> Tunnel {
    let tunnel = Tunnel::default();
    tunnel.server.sh("pqwg up wg0");
    tunnel.client.add_to_interface("DNS = 10.7.0.1, inside");
    tunnel.client.sh("mount -t tmpfs tmpfs /tmp; install -o 65534 -m 600 /etc/pqwg/wg0.conf /tmp");
    tunnel
}

fn start(client: &Host, flags: &str) -> Process {
    let proxy = client.spawn(format!("exec {NOBODY} pqwg proxy /tmp/wg0.conf {flags} 2>/tmp/log"));
    eventually("the proxy is ready", || client.exists("/tmp/pqwg-65534/wg0.sock"));
    proxy
}

fn listen(host: &Host, address: &str) -> TcpListener {
    host.enter(|| TcpListener::bind(address)).unwrap()
}

fn connect(host: &Host, address: &str) -> TcpStream {
    patient(host.enter(|| TcpStream::connect(address)).unwrap())
}

fn patient(stream: TcpStream) -> TcpStream {
    stream.set_read_timeout(Some(PATIENCE)).and(stream.set_write_timeout(Some(PATIENCE))).unwrap();
    stream
}

fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes
}

fn read_all(mut stream: &TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    bytes
}

fn read_head(reader: &mut impl BufRead) -> String {
    let mut head = String::new();
    while reader.read_line(&mut head).unwrap() > 2 {}
    head
}

/// A web server on port 80 that answers every request with `body`.
fn serve_web(host: &Host, body: Vec<u8>) {
    let (listener, body) = (listen(host, "[::]:80"), Arc::new(body));
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            read_head(&mut BufReader::new(&stream));
            let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len());
            let _ = stream.write_all(head.as_bytes()).and_then(|()| stream.write_all(&body));
        }
    });
}

#[test]
fn it_runs_without_privileges_and_can_be_shown_and_changed_and_stopped() {
    lab::run(&NEEDS, || {
        let Tunnel { server, client, server_keys, .. } = &prepare();
        let mut proxy = start(client, "--forward 2000=10.7.0.1:2000");
        let (listener, mut near) =
            (listen(server, "10.7.0.1:2000"), connect(client, "127.0.0.1:2000"));
        let mut far = patient(listener.accept().unwrap().0);
        server.ping("10.7.0.2");
        server.ping("fd07::2");
        assert!(!client.sh("ip link").contains("wg0"));
        for command in ["show", "show wg0"] {
            assert_has(client.sh(format!("{NOBODY} pqwg {command}")), "latest handshake");
        }
        assert_has(client.sh(format!("{NOBODY} pqwg health wg0")), ": ok");
        assert_eq!(client.sh("stat -c %a /tmp/pqwg-65534/wg0.sock"), "1600");
        for command in ["down", "reload", "reload --dry-run"] {
            let error = client.fails(format!("{NOBODY} pqwg {command} wg0"));
            assert_has(error, "`pqwg syncconf wg0 FILE` applies a changed file");
        }
        let again = client.fails(format!("{NOBODY} pqwg proxy /tmp/wg0.conf"));
        assert_has(again, "a tunnel named wg0 is running already");

        let fingerprint = server_keys.fingerprint;
        client.sh(format!("{NOBODY} pqwg set wg0 peer {fingerprint} allowed-ips fd07::/64"));
        // The reset may come before `connect` has returned.
        client.enter(|| patient(TcpStream::connect("127.0.0.1:2000")?).read(&mut [0])).unwrap_err();
        assert_has(client.read("/tmp/log"), "10.7.0.1 is outside the config's AllowedIPs");
        client.sh(format!("{NOBODY} pqwg set wg0 peer {fingerprint} allowed-ips 10.7.0.0/24"));

        proxy.signal(Signal::SIGTERM);
        assert!(proxy.wait().success() && !client.exists("/tmp/pqwg-65534/wg0.sock"));
        for stream in [&mut near, &mut far] {
            assert_eq!(
                stream.read(&mut [0]).unwrap_err().kind(),
                std::io::ErrorKind::ConnectionReset
            );
        }
    });
}

#[test]
fn the_socket_that_a_killed_one_leaves_hides_no_interface_and_hinders_no_restart() {
    lab::run(&NEEDS, || {
        let Tunnel { client, .. } = &prepare();
        let show = format!("{NOBODY} pqwg show wg0");
        let mut killed = start(client, "");
        killed.signal(Signal::SIGKILL);
        killed.wait();
        client.sh("sed -i /^DNS/d /etc/pqwg/wg0.conf; pqwg up wg0");
        assert_has(client.fails(&show), "not permitted");
        client.sh("pqwg down wg0");

        let _proxy = start(client, "");
        eventually("the new proxy answers", || {
            client.sh(format!("{show} || true")).contains("peer")
        });
    });
}

#[test]
fn it_falls_back_to_a_websocket_where_udp_is_blocked() {
    lab::run(&["root", "setpriv", "nft"], || {
        let Tunnel { server, client, .. } = &prepare();
        server.add_to_interface("WebSocketListen = 192.0.2.1:8080");
        server.sh("pqwg reload wg0; nft 'add table inet wall
                   add chain inet wall in { type filter hook input priority 0; }
                   add rule inet wall in udp dport 51820 drop'");
        client.sh("echo 'Fallback = ws://192.0.2.1:8080/' >>/tmp/wg0.conf");
        let body = noise(3_000_000);
        serve_web(server, body.clone());
        let _proxy = start(client, "--forward 8000=10.7.0.1:80");
        let mut stream = connect(client, "127.0.0.1:8000");
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
        assert!(read_all(&stream).ends_with(&body));
    });
}

#[test]
fn a_folder_that_another_user_planted_gets_no_control_socket() {
    lab::run(&NEEDS, || {
        let Tunnel { client, .. } = &prepare();
        client.sh("install -d -o 1234 -m 777 /tmp/pqwg-65534; touch /tmp/log");
        let _proxy = client.spawn(format!("exec {NOBODY} pqwg proxy /tmp/wg0.conf 2>/tmp/log"));
        eventually("it is ready", || client.read("/tmp/log").contains("socks5h://127.0.0.1:1080"));
        assert_has(client.read("/tmp/log"), "that folder is not yours alone");
        assert_eq!(client.sh("ls /tmp/pqwg-65534"), "");
    });
}

#[test]
fn another_user_is_not_served_whatever_the_sockets_mode() {
    lab::run(&NEEDS, || {
        let Tunnel { client, .. } = &prepare();
        let _proxy = start(client, "");
        // `pqwg show` trusts the owner of a folder that nobody else could have made.
        client.sh("install -d -m 755 /tmp/a; install -d -o 65534 -m 755 /tmp/a/b");
        client.sh("cd /tmp/pqwg-65534; chmod 755 .; chmod 666 wg0.sock; ln wg0.sock /tmp/a/b");
        let show = |user: u32| {
            let setpriv = format!("setpriv --reuid={user} --regid={user} --clear-groups");
            format!("env PQWG_RUN_DIR=/tmp/a/b {setpriv} pqwg show wg0")
        };
        client.sh(show(65534));
        client.fails(show(1234));
    });
}

#[test]
fn a_start_that_would_be_unsafe_or_useless_is_refused() {
    lab::run(&NEEDS, || {
        let Tunnel { client, .. } = &prepare();
        let _taken = listen(client, "127.0.0.1:1080");
        client.sh("echo me:hunter2 >/tmp/good; echo hunter2 >/tmp/bad");
        client.sh("grep -v ^Address /tmp/wg0.conf >/tmp/none.conf");
        for (arguments, reason) in [
            ("wg0.conf --socks 0.0.0.0:1081", "give --password-file or --allow-anyone"),
            ("wg0.conf --forward [::]:1081=a:1 --password-file good", "cannot ask for a password"),
            ("wg0.conf --password-file bad", "expected one line of USER:PASSWORD"),
            ("wg0.conf --password-file me:hunter2", "cannot read the file"),
            ("wg0.conf --expose 80=81 --expose 80=82", "port 80 is exposed twice"),
            ("wg0.conf", "cannot listen on 127.0.0.1:1080"),
            ("none.conf", "the config has no Address"),
        ] {
            let error =
                client.fails(format!("cd /tmp; timeout 20 {NOBODY} pqwg proxy {arguments}"));
            assert_has(&error, reason);
            assert!(!error.contains("hunter2"));
        }
    });
}
