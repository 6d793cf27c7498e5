//! A client with one name server on its own network, and another at the end of its tunnel.

use super::managers::Manager;
use crate::lab::{self, Host, Keys, NameServer, Tunnel, wire};

/// The address that each of the two gives every name.
pub const HOME: &str = "192.0.2.99";
pub const OFFICE: &str = "10.7.0.99";

pub struct Site {
    pub manager: Manager,
    pub client: Host,
    pub server: Host,
    /// At 192.0.2.1, with the search domain `lan`.
    pub home: NameServer,
    /// At 10.7.0.1.
    pub office: NameServer,
}

impl Site {
    /// The tunnel is a split one, so no routing rule keeps a lookup from the local network.
    pub fn run(manager: Manager, test: impl FnOnce(&Self)) {
        let Some(package) = manager.fetch() else { return };
        lab::run(manager.needs(), || {
            let Tunnel { client, server, .. } = Tunnel::default();
            server.sh("pqwg up wg0");
            let home = name_server(&server, "192.0.2.1", HOME);
            let office = name_server(&server, "10.7.0.1", OFFICE);
            let _services = manager.install(&client, &package);
            let site = Self { manager, client, server, home, office };
            assert_eq!(site.look_up("before"), HOME);
            assert_eq!(site.home.take_questions(), ["before"]);
            test(&site);
        });
    }

    #[track_caller]
    pub fn up(&self, dns: &str) {
        self.client.add_to_interface(&format!("DNS = {dns}"));
        self.client.sh("pqwg up wg0");
        self.client.ping("10.7.0.1");
    }

    /// Gives the client a wg1, not yet up, to a name server at 10.8.0.1.
    pub fn second_tunnel(&self, dns: &str, answer: &str) -> (Host, NameServer) {
        let (branch, ours, theirs) = (Host::new("branch"), Keys::default(), Keys::default());
        wire(&branch, "198.51.100.1/24", &self.client, "198.51.100.2/24");
        let config = |own: &Keys, interface: &str, other: &Keys, peer: &str| {
            let (private, public) = (&own.private, &other.public);
            format!(
                "[Interface]\nPrivateKey = {private}\n{interface}\n\
                 [Peer]\nPublicKey = {public}\nAllowedIPs = 10.8.0.0/24\n{peer}\n"
            )
        };
        branch.up("wg0", config(&theirs, "Address = 10.8.0.1/24\nListenPort = 51820", &ours, ""));
        let interface = format!("Address = 10.8.0.2/24\nDNS = {dns}");
        let peer = "Endpoint = 198.51.100.1:51820";
        self.client.configure("wg1", config(&ours, &interface, &theirs, peer));
        let server = name_server(&branch, "10.8.0.1", answer);
        (branch, server)
    }

    /// The address that libc finds, or nothing.
    pub fn look_up(&self, name: &str) -> String {
        // Where the server may be up, only its answer ends the wait: load cannot fail a lookup.
        let seconds =
            if self.server.is_running("wg0") && self.client.is_running("wg0") { 10 } else { 1 };
        let script = format!("RES_OPTIONS='timeout:{seconds} attempts:1' getent ahostsv4 {name}");
        self.client.try_sh(script).stdout.split(' ').next().unwrap().to_owned()
    }

    #[track_caller]
    pub fn assert_home_was_not_asked(&self) {
        self.client.settle();
        assert_eq!(self.home.take_questions(), [""; 0]);
    }

    /// All about the client's file, and what lies beside it.
    pub fn resolv_conf(&self) -> String {
        let file = "stat -c '%N %a %u %g' /etc/resolv.conf*; od -c /etc/resolv.conf";
        self.client.try_sh(format!("set +e; {file}; ls -A /run/wireguard")).stdout
    }
}

pub fn name_server(host: &Host, address: &str, answer: &str) -> NameServer {
    let server = NameServer::default();
    server.serve(host, &format!("{address}:53"));
    server.answer(answer);
    server
}
