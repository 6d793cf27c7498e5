//! Keys, and the two-host tunnel that most tests start from.

use pqwg_proto::{Fingerprint, PrivateKey, PublicKey, Suite};

use super::{Host, wire};

/// A key pair, in text form.
pub struct Keys {
    pub private: String,
    pub public: String,
    pub fingerprint: Fingerprint,
}

impl Keys {
    pub fn new(suite: Suite) -> Self {
        let private = PrivateKey::from_bytes(std::array::from_fn(|_| fastrand::u8(..)));
        let public: PublicKey = private.public_key(suite).unwrap();
        Self {
            private: private.reveal().to_string(),
            public: public.to_string(),
            fingerprint: public.fingerprint(),
        }
    }
}

impl Default for Keys {
    fn default() -> Self {
        Self::new(Suite::default())
    }
}

/// Two hosts on one wire, each with /etc/pqwg/wg0.conf. The client knows where the server is.
///
/// |        | Wire                         | Tunnel              |
/// |--------|------------------------------|---------------------|
/// | server | 192.0.2.1, 2001:db8::1, port 51820 | 10.7.0.1, fd07::1 |
/// | client | 192.0.2.2, 2001:db8::2       | 10.7.0.2, fd07::2   |
pub struct Tunnel {
    pub server: Host,
    pub client: Host,
    pub server_keys: Keys,
    pub client_keys: Keys,
}

impl Tunnel {
    /// Configured, but not yet up.
    pub fn new(suite: Suite) -> Self {
        let (server, client) = (Host::new("server"), Host::new("client"));
        wire(&server, "192.0.2.1/24 2001:db8::1/64", &client, "192.0.2.2/24 2001:db8::2/64");
        let (server_keys, client_keys) = (Keys::new(suite), Keys::new(suite));
        server.configure(
            "wg0",
            format!(
                "[Interface]\nPrivateKey = {}\nListenPort = 51820\nAddress = 10.7.0.1/24, fd07::1/64\n\
                 [Peer]\nName = client\nPublicKey = {}\nAllowedIPs = 10.7.0.2/32, fd07::2/128\n",
                server_keys.private, client_keys.public
            ),
        );
        client.configure(
            "wg0",
            format!(
                "[Interface]\nPrivateKey = {}\nAddress = 10.7.0.2/24, fd07::2/64\n\
                 [Peer]\nName = server\nPublicKey = {}\nAllowedIPs = 10.7.0.0/24, fd07::/64\n\
                 Endpoint = 192.0.2.1:51820\n",
                client_keys.private, server_keys.public
            ),
        );
        Self { server, client, server_keys, client_keys }
    }

    /// Up in the default suite, with a session.
    pub fn connected() -> Self {
        let tunnel = Self::default();
        tunnel.up();
        tunnel.client.ping("10.7.0.1");
        tunnel
    }

    /// Runs `pqwg up` on both.
    #[track_caller]
    pub fn up(&self) {
        self.server.sh("pqwg up wg0");
        self.client.sh("pqwg up wg0");
    }

    /// Makes the client's config send everything to the server, and gives it a default route.
    pub fn route_everything(&self) {
        self.client.edit("wg0", "10.7.0.0/24, fd07::/64", "0.0.0.0/0, ::/0");
        self.client.sh("ip route add default via 192.0.2.1; ip route add default via 2001:db8::1");
    }
}

impl Default for Tunnel {
    fn default() -> Self {
        Self::new(Suite::default())
    }
}

impl Host {
    /// Adds lines to the `[Interface]` of wg0.
    pub fn add_to_interface(&self, lines: &str) {
        self.edit("wg0", "[Peer]\n", &format!("{lines}\n[Peer]\n"));
    }

    /// Adds lines to the end of wg0's config: to its last `[Peer]`, or as new ones.
    pub fn append(&self, lines: &str) {
        self.configure("wg0", self.read("/etc/pqwg/wg0.conf") + lines + "\n");
    }
}
