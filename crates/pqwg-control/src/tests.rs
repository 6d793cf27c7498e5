use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;
use std::thread;

use pqwg_config::uapi::{Command, Decoder, encode_status};
use pqwg_config::{PeerChange, PeerStatus, Request, Status};
use pqwg_proto::{PrivateKey, Protocol, PublicKey, Suite};

use super::*;

/// Answers each message with the next reply. Gives the client's result and the messages.
fn converse<T>(replies: &[&str], client: impl FnOnce(Client) -> T) -> (T, String) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("wg0.sock");
    let listener = UnixListener::bind(&path).unwrap();
    thread::scope(|scope| {
        let server = scope.spawn(|| {
            let (mut stream, mut heard) =
                (BufReader::new(listener.accept().unwrap().0), String::new());
            for reply in replies {
                while stream.read_line(&mut heard).unwrap() > 1 {}
                let _ = stream.get_mut().write_all(reply.as_bytes());
            }
            heard
        });
        (client(Client::connect_at(&path).unwrap()), server.join().unwrap())
    })
}

/// The last whole request among the messages.
fn last_request(heard: &str) -> Option<Request> {
    let mut decoder = Decoder::new();
    let commands = heard.lines().filter_map(|line| decoder.feed(line.as_bytes()).unwrap());
    commands.last().and_then(|it| if let Command::Set(request) = it { Some(request) } else { None })
}

#[test]
fn text_cannot_add_a_line_to_a_request() {
    let mut peer = PeerChange::from(PublicKey::classic([1; 32]));
    peer.name = Some(Some("a\nremove=true".into()));
    let mut request = Request::default();
    request.peers.push(peer);
    let (result, heard) = converse(&[""], |mut client| client.apply(&request));
    assert!(matches!(result, Err(ClientError::Broken(..))));
    assert!(last_request(&heard).is_none());
}

#[test]
fn the_client_tells_a_refusal_from_a_foreign_or_absent_daemon() {
    let apply = |reply| converse(&[reply], |mut client| client.apply(&Request::default())).0;
    let refused = apply("errno=-98\nerror=port in use\n\n");
    assert!(
        matches!(refused, Err(ClientError::Refused { errno: 98, message }) if message == "port in use")
    );
    assert!(matches!(apply("errno=-22\n\n"), Err(ClientError::Foreign(_))));

    let status = |reply| converse(&[reply], |mut client| client.status(false)).0;
    assert!(matches!(status("listen_port=1\nerrno=0\n\n"), Err(ClientError::Foreign(_))));
    assert!(matches!(status("pqwg=1\nlisten_port=1\n"), Err(ClientError::Broken(..))));

    let folder = tempfile::tempdir().unwrap();
    let absent = Client::connect_at(folder.path().join("wg0.sock"));
    assert!(matches!(absent, Err(ClientError::NotRunning(_))));
}

#[test]
fn many_keys_are_sent_only_to_a_daemon_that_lacks_them() {
    let key = |byte| PrivateKey::from_bytes([byte; 32]).public_key(Suite::default()).unwrap();
    let mut request = Request::default();
    request.peers.extend((0..60).map(key).map(PeerChange::from));
    let sent_key = |protocol| {
        let mut status = Status::default();
        status.peers.push(PeerStatus::new(key(0).fingerprint(), protocol));
        let status: String = encode_status(&status, false).map(|it| it.to_string()).collect();
        let (result, heard) =
            converse(&[&status, "errno=0\n\n"], |mut client| client.apply(&request));
        result.unwrap();
        last_request(&heard).unwrap().peers.remove(0).public_key
    };
    assert_eq!(sent_key(key(0).protocol()), None);
    assert_eq!(sent_key(Protocol::Classic), Some(key(0)));
}

#[test]
fn an_interface_s_name_is_no_path_or_option() {
    for name in ["wg0", "a.b-c_d", "fifteen-letters"] {
        assert_eq!(validate_interface_name(name), Ok(()));
    }
    for name in ["", "..", "a/b", "-f", "a b", "a;b", "all", "sixteen--letters"] {
        assert_eq!(validate_interface_name(name), Err(BadInterfaceName));
    }
}
