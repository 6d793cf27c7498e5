//! SOCKS and HTTP, with real programs where there are any.

use std::io::{BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown};

use super::{
    NOBODY, connect, listen, noise, patient, prepare, read_all, read_head, serve_web, start,
};
use crate::lab::{self, NameServer, Tunnel, assert_has, eventually};

#[test]
#[ignore = "needs curl"]
fn curl_fetches_100_megabytes_intact_by_every_way() {
    lab::run(&["root", "setpriv", "curl"], || {
        let Tunnel { server, client, .. } = &prepare();
        let body = noise(100_000_000);
        client.write("/run/expected", &body);
        serve_web(server, body);
        let _proxy = start(client, "--socks 1080 --http 3128 --forward [::1]:8080=[fd07::1]:80");
        for way in [
            "-x socks5h://127.0.0.1:1080 http://10.7.0.1/",
            "-x http://127.0.0.1:3128 http://10.7.0.1/",
            "-x http://127.0.0.1:3128 --proxytunnel http://[fd07::1]/",
            "http://[::1]:8080/",
        ] {
            client.sh(format!("{NOBODY} curl -qsSfg -m 120 {way} | cmp - /run/expected"));
        }
    });
}

#[test]
#[ignore = "needs curl"]
fn names_go_through_the_tunnel_and_refusals_say_why() {
    lab::run(&["root", "setpriv", "curl"], || {
        let Tunnel { server, client, .. } = &prepare();
        let (inside, outside) = (NameServer::default(), NameServer::default());
        inside.serve(server, "10.7.0.1:53");
        outside.serve(client, "127.0.0.1:53");
        serve_web(server, b"hello".into());
        client.sh("echo me:secret >/tmp/password");
        let _proxy =
            start(client, "--socks 0.0.0.0:1080 --http 3128 --password-file /tmp/password");
        let curl = |proxy: &str, url: &str| {
            let outcome =
                client.try_sh(format!("curl -qsS -m 25 -w ' %{{http_code}}' -x {proxy} {url}"));
            outcome.stdout + &outcome.stderr
        };
        let [socks, http] =
            ["socks5h://me:secret@127.0.0.1:1080", "http://me:secret@127.0.0.1:3128"];

        // The first address is silent, and the second lies outside.
        for addresses in ["10.7.0.1", "fd07::1", "10.7.0.9 192.0.2.1 fd07::1"] {
            inside.answer(addresses);
            assert_eq!([socks, http].map(|proxy| curl(proxy, "http://web")), ["hello 200"; 2]);
        }
        inside.answer_only_by_tcp();
        assert_eq!(curl(socks, "http://web.example"), "hello 200");
        assert_eq!(
            (inside.take_questions(), outside.take_questions().len()),
            (vec!["web".into()], 0)
        );

        inside.refuse_all_but("inside");
        assert_eq!(curl(socks, "http://web.prod"), "hello 200");
        assert_has(curl(http, "http://web.example."), "10.7.0.1 refused to look the name up");
        inside.refuse_all_but("");

        // A cleaner of /tmp does not stop it.
        client.sh("rm /tmp/pqwg-65534/wg0.sock");
        eventually("it says so", || client.read("/tmp/log").contains("control socket is gone"));
        inside.answer("");
        // The web server does answer at 192.0.2.1, but not through the tunnel.
        assert_eq!(client.sh("curl -qsS http://192.0.2.1"), "hello");
        for (url, code, reason, status) in [
            ("http://192.0.2.1", "(2)", "192.0.2.1 is outside the config's AllowedIPs", " 403"),
            ("http://127.0.0.1", "(2)", "is not an address of another host", " 403"),
            ("http://10.7.0.1:81", "(5)", "10.7.0.1:81 refused the connection", " 502"),
            ("http://web", "(4)", "has no address for that name", " 502"),
        ] {
            assert_has(curl(socks, url), code);
            let answer = curl(http, url);
            assert!(answer.contains(reason) && answer.ends_with(status), "{answer}");
        }
        for user in ["", "me:wrong@"] {
            assert_has(
                curl(&format!("socks5h://{user}127.0.0.1:1080"), "http://10.7.0.1"),
                "curl: (97)",
            );
            assert_has(curl(&format!("http://{user}127.0.0.1:3128"), "http://10.7.0.1"), " 407");
        }
        assert!(!client.read("/tmp/log").contains("secret"));
    });
}

#[test]
#[ignore = "needs ssh and dropbear"]
fn ssh_carries_a_stream_both_ways() {
    lab::run(&["root", "setpriv", "ssh", "dropbear"], || {
        let Tunnel { server, client, .. } = &prepare();
        let key = client.sh("ssh-keygen -q -t ed25519 -N '' -f key; cat key.pub");
        server.write("/etc/passwd", "root::0:0::/run/home:/bin/sh\n");
        server.write("/run/home/.ssh/authorized_keys", key + "\n");
        server.sh("dropbearkey -t ed25519 -f host-key");
        let _sshd = server.spawn("exec dropbear -F -E -s -r host-key -P /run/pid -p 10.7.0.1:22");
        eventually("it listens", || !server.sh("ss -Hlnt sport 22").is_empty());
        let _proxy = start(client, "--forward 2222=10.7.0.1:22");
        client.write("sent", noise(5_000_000));
        client.sh(
            "timeout 60 ssh -F none -i key -p 2222 -o BatchMode=yes -o StrictHostKeyChecking=no \
                   -o UserKnownHostsFile=/dev/null root@127.0.0.1 cat <sent | cmp - sent",
        );
    });
}

#[test]
fn a_plain_request_carries_its_body_and_nothing_after_it() {
    lab::run(&super::NEEDS, || {
        let Tunnel { server, client, .. } = &prepare();
        let (listener, _proxy) = (listen(server, "10.7.0.1:80"), start(client, "--http 3128"));
        for (field, body) in [
            ("Content-Length: 5", "hello"),
            ("Transfer-Encoding: chunked", "5\r\nhello\r\n0\r\n\r\n"),
        ] {
            let mut near = connect(client, "127.0.0.1:3128");
            write!(near, "\r\nPUT http://me:secret@10.7.0.1/a HTTP/1.1\r\n{field}\r\n\r\n")
                .unwrap();
            let mut far = patient(listener.accept().unwrap().0);
            let expected = format!(
                "PUT /a HTTP/1.1\r\nHost: 10.7.0.1\r\n{field}\r\nConnection: close\r\n\r\n"
            );
            assert_eq!(read_head(&mut BufReader::new(&far)), expected);
            far.write_all(b"HTTP/1.1 100 Continue\r\n\r\n").unwrap();
            assert_eq!(read_head(&mut BufReader::new(&near)), "HTTP/1.1 100 Continue\r\n\r\n");
            write!(near, "{body}GET http://elsewhere/private HTTP/1.1\r\n\r\n").unwrap();
            near.shutdown(Shutdown::Write).unwrap();
            assert_eq!(read_all(&far), body.as_bytes());
            far.write_all(b"HTTP/1.1 200 OK\r\n\r\ndone").unwrap();
            drop(far);
            assert_eq!(read_all(&near), b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\ndone");
        }
        let mut near = connect(client, "127.0.0.1:3128");
        near.write_all(&[b'a'; 100_000]).unwrap();
        assert_has(String::from_utf8(read_all(&near)).unwrap(), "longer than 32 KiB");
    });
}

#[test]
fn socks_carries_udp_for_its_client_alone() {
    lab::run(&super::NEEDS, || {
        let Tunnel { server, client, .. } = &prepare();
        let names = NameServer::default();
        names.serve(server, "10.7.0.1:53");
        names.answer("10.7.0.1");
        let (far, _proxy) = (server.udp("[::]:7"), start(client, ""));
        let (mut control, mut reply) = (connect(client, "127.0.0.1:1080"), [0; 12]);
        control.write_all(&[5, 1, 0, 5, 3, 0, 1, 0, 0, 0, 0, 0, 0]).unwrap();
        control.read_exact(&mut reply).unwrap();
        assert_eq!(reply[..10], [5, 0, 5, 0, 0, 1, 127, 0, 0, 1]);
        let relay = (Ipv4Addr::LOCALHOST, u16::from_be_bytes([reply[10], reply[11]]));

        let (near, stranger) = (client.udp("127.0.0.1:0"), client.udp("127.0.0.2:0"));
        let v4 = &b"\0\0\0\x01\x0a\x07\0\x01\0\x07"[..];
        let v6 = &b"\0\0\0\x04\xfd\x07\0\0\0\0\0\0\0\0\0\0\0\0\0\x01\0\x07"[..];
        let mut buffer = [0; 100];
        for (to, from) in [(v4, v4), (v6, v6), (b"\0\0\0\x03\x04echo\0\x07", v4)] {
            stranger.send_to(&[v4, b"intruder"].concat(), relay).unwrap();
            near.send_to(&[to, b"ping"].concat(), relay).unwrap();
            let (len, source) = far.recv_from(&mut buffer).unwrap();
            assert_eq!(&buffer[..len], b"ping");
            far.send_to(b"pong", source).unwrap();
            let len = near.recv(&mut buffer).unwrap();
            assert_eq!(buffer[..len], [from, b"pong"].concat());
        }
        let is_open = || !client.sh(format!("ss -Hlnu sport {}", relay.1)).is_empty();
        assert!(is_open());
        drop(control);
        eventually("the association ends", || !is_open());
    });
}
