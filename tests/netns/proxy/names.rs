//! A name server that is of no use, in the proxy's lookups and in the daemon's beside its tunnel.

use std::io::Write;
use std::thread;

use pqwg_config::Problem;

use super::{NEEDS, connect, prepare, read_all, serve_web, start};
use crate::lab::{self, Host, NameServer, Tunnel, assert_has, eventually};

type Answer = fn(&[u8]) -> Vec<u8>;

const USELESS: [(Answer, &str); 2] =
    [(bare_refusal, "refused to look the name up"), (referral, "does not look up names outside")];

fn bare_refusal(query: &[u8]) -> Vec<u8> {
    [&query[..2], b"\x81\x05\0\0\0\0\0\0\0\0"].concat()
}

/// To a root server.
fn referral(query: &[u8]) -> Vec<u8> {
    let record = b"\0\0\x02\0\x01\0\0\0\x3c\0\x03\x01a\0";
    [&query[..2], b"\x81\0\0\x01\0\0\0\x01\0\0", &query[12..], record].concat()
}

fn serve(host: &Host, address: &str, answer: Answer) {
    let socket = host.udp(&format!("{address}:53"));
    socket.set_read_timeout(None).unwrap();
    thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((len, from)) = socket.recv_from(&mut query) {
            let _ = socket.send_to(&answer(&query[..len]), from);
        }
    });
}

#[test]
fn the_proxy_asks_the_next_server_or_names_the_cause() {
    lab::run(&NEEDS, || {
        let Tunnel { server, client, .. } = &prepare();
        let good = NameServer::default();
        good.serve(server, "10.7.0.1:53");
        good.answer("10.7.0.1");
        serve_web(server, b"hello".into());
        server.sysctl("net/ipv4/icmp_ratelimit", "0");
        let servers = USELESS.map(|(answer, cause)| (Some(answer), cause));
        let closed = (None, "takes no questions on port 53");
        for ((answer, cause), number) in servers.into_iter().chain([closed]).zip(10..) {
            let address = format!("10.7.0.{number}");
            server.sh(format!("ip address add {address}/32 dev lo"));
            answer.inspect(|&answer| serve(server, &address, answer));
            for (next, expected) in
                [(", 10.7.0.1", "hello".into()), ("", format!("{address} {cause}"))]
            {
                client.sh(format!(
                    "sed -i 's/^DNS.*/DNS = {address}{next}/' /tmp/wg0.conf; rm -rf /tmp/pqwg-65534"
                ));
                let _proxy = start(client, "--http 3128");
                let mut stream = connect(client, "127.0.0.1:3128");
                stream.write_all(b"GET http://web.example/ HTTP/1.0\r\n\r\n").unwrap();
                assert_has(String::from_utf8(read_all(&stream)).unwrap(), &expected);
            }
        }
    });
}

#[test]
fn the_daemon_asks_the_next_server_or_names_the_cause() {
    lab::run(&["nft"], || {
        for (answer, cause) in USELESS {
            let (tunnel, good) = (Tunnel::default(), NameServer::default());
            let Tunnel { server, client, .. } = &tunnel;
            server.sh("ip address add 192.0.2.10/32 dev lo; ip address add 192.0.2.11/32 dev lo");
            serve(server, "192.0.2.10", answer);
            serve(server, "192.0.2.11", answer);
            good.serve(server, "192.0.2.1:53");
            good.answer("192.0.2.1");
            client.install_resolvconf();
            client.edit("wg0", "192.0.2.1", "vpn.example");
            client.add_to_interface("KillSwitch = true\nDNS = 10.7.0.1");
            client.write("/etc/resolv.conf", "nameserver 192.0.2.10\nnameserver 192.0.2.1\n");
            tunnel.up();
            client.ping("10.7.0.1");

            // Behind the kill switch, the system's resolver cannot find it for us.
            client.kill_daemon("wg0");
            server.sh("ip address add 192.0.2.7/32 dev lo");
            good.answer("192.0.2.7");
            client.sh("pqwg up wg0");
            assert_eq!(client.peer("wg0").endpoint.unwrap().ip().to_string(), "192.0.2.7");

            // The fallback lets it come up without the name.
            client.sh("pqwg down wg0; echo nameserver 192.0.2.11 >/etc/resolv.conf");
            client.append("Fallback = ws://192.0.2.1:1/");
            client.sh("pqwg up wg0");
            eventually(
                "it says why",
                || matches!(client.peer("wg0").problem, Some(Problem::Unresolved(why)) if why.contains(cause)),
            );
        }
    });
}

#[test]
fn a_proxy_that_follows_knows_the_members_by_name_with_no_name_server() {
    lab::run(&NEEDS, || {
        let Tunnel { server, client, .. } = &Tunnel::default();
        server.sh("pqwg init vpn --endpoint 192.0.2.1 --address 10.7.0.1/24; pqwg up vpn");
        client.write("/run/job.conf", server.sh("pqwg peer add vpn job --mesh"));
        serve_web(server, b"hello".into());
        let _proxy = client.spawn("exec pqwg proxy /run/job.conf --http 3128");
        eventually("it listens", || !client.sh("ss -Hlnt sport 3128").is_empty());
        let is_served = |name: &str| {
            let mut stream = connect(client, "127.0.0.1:3128");
            write!(stream, "GET http://{name}/ HTTP/1.0\r\n\r\n").unwrap();
            read_all(&stream).ends_with(b"hello")
        };
        eventually("it has its profile", || is_served("vpn"));
        assert!(is_served("VPN.vpn.internal.") && !is_served("vpn.") && !is_served("nas"));

        server.edit("vpn", "[Interface]\n", "[Interface]\nDomain = office.internal\n");
        server.sh("pqwg reload vpn");
        eventually("it has the new domain", || is_served("vpn.office.internal"));
        assert!(!is_served("vpn.vpn.internal"));
        assert_eq!(client.read("/etc/hosts"), "127.0.0.1 localhost\n");
    });
}
