//! The name server that the daemon runs for `~domain` where there is no systemd-resolved.

use std::net::TcpListener;

use super::managers::Manager;
use super::site::{HOME, OFFICE, Site, name_server};
use crate::lab::{self, assert_has};

const FORWARDER: &str = "127.0.53.1:53";
const QUESTION: &[u8] = b"\0\x07\x01\0\0\x01\0\0\0\0\0\0\x02db\x04corp\x07example\0\0\x01\0\x01";

#[test]
fn it_tries_each_listed_server_by_udp_and_by_tcp() {
    Site::run(Manager::None, |site| {
        // The first is silent, and the second is closed.
        site.up("10.7.0.9, fd07::1, 10.7.0.1, ~corp.example");
        assert_eq!(site.look_up("db.corp.example"), OFFICE);
        site.office.answer_only_by_tcp();
        site.home.answer_only_by_tcp();
        assert_eq!(site.look_up("large.corp.example"), OFFICE);
        assert_eq!(site.look_up("www.example"), HOME);
        assert_eq!(site.office.take_questions(), ["db", "large"]);
        assert_eq!(site.home.take_questions(), ["www"]);
    });
}

#[test]
fn questions_for_a_silent_server_are_bounded_and_hold_up_no_other_name() {
    Site::run(Manager::None, |site| {
        site.up("10.7.0.9, ~corp.example");
        let (asker, pid) = (site.client.udp("127.0.0.1:0"), site.client.daemon_pid("wg0"));
        for len in (0..QUESTION.len()).chain([QUESTION.len(); 150]) {
            asker.send_to(&QUESTION[..len], FORWARDER).unwrap();
        }
        site.client.settle();
        let threads = lab::thread_status(pid, "Name").into_iter().filter(|it| it == "lookup");
        assert!(threads.count() <= 64);
        assert_eq!(site.look_up("www.example"), HOME);

        let mut reply = [0; 512];
        assert_eq!(asker.recv(&mut reply).unwrap(), QUESTION.len());
        assert_eq!(reply[..4], *b"\0\x07\x81\x82");
        assert_eq!(site.home.take_questions(), ["www"]);
    });
}

#[test]
fn it_answers_only_loopback_addresses() {
    Site::run(Manager::None, |site| {
        site.up("10.7.0.1, ~corp.example");
        for (source, expected) in [("192.0.2.2:0", &[][..]), ("127.0.0.1:0", &["db"])] {
            site.client.udp(source).send_to(QUESTION, FORWARDER).unwrap();
            site.client.settle();
            assert_eq!(site.office.take_questions(), expected);
        }
    });
}

#[test]
fn a_taken_port_fails_up_and_leaves_the_file_alone() {
    Site::run(Manager::None, |site| {
        let _other = site.client.enter(|| TcpListener::bind("0.0.0.0:53")).unwrap();
        let before = site.resolv_conf();
        site.client.add_to_interface("DNS = 10.7.0.1, ~corp.example");
        assert_has(site.client.fails("pqwg up wg0"), "port 53");
        assert_eq!(site.resolv_conf(), before);
    });
}

fn it_follows_the_records_in_their_order(site: &Site) {
    site.server.sh("ip address add 192.0.2.3/24 dev client");
    let _other = name_server(&site.server, "192.0.2.3", "192.0.2.33");
    site.up("10.7.0.1, ~corp.example");
    site.client.sh("echo nameserver 192.0.2.3 | resolvconf -a tun9");
    lab::eventually("the new server is asked", || site.look_up("www.example") == "192.0.2.33");
    site.client.sh("resolvconf -d tun9");
    assert_eq!(site.look_up("www.example"), HOME);
    assert_eq!(site.look_up("db.corp.example"), OFFICE);
}

#[test]
fn it_follows_openresolvs_records() {
    Site::run(Manager::Openresolv, it_follows_the_records_in_their_order);
}

#[test]
fn it_follows_debians_records() {
    Site::run(Manager::Debian, it_follows_the_records_in_their_order);
}
