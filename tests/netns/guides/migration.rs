use super::{attach, follow};
use crate::lab::{self, Host, Keys, assert_has};

/// Gives a host a running wg-quick interface.
fn run_wg_quick(host: &Host, config: String) {
    let peers =
        std::env::var("PQWG_PEERS_DIR").expect("PQWG_PEERS_DIR, the folder of the programs");
    host.write("/run/bin/wireguard-go", format!("#!/bin/sh\nexec '{peers}/wireguard-go' \"$@\"\n"));
    // The kernel's WireGuard is gone when `down` returns, but wireguard-go takes a moment more.
    let wait = "while [ $1 = down ] && [ -e /run/wireguard/wg0.sock ]; do sleep 0.05; done";
    let real = host.sh("command -v wg-quick");
    host.write("/run/bin/wg-quick", format!("#!/bin/sh -e\n{real} \"$@\"\n{wait}\n"));
    host.write("/etc/hosts", "203.0.113.2 vpn.example.com\n");
    host.write("/etc/wireguard/wg0.conf", config);
    host.sh("wg-quick up wg0");
}

#[test]
#[ignore = "needs wireguard-go in PQWG_PEERS_DIR"]
fn the_migration_guide_works_as_written() {
    lab::run(&["wg-quick", "root"], || {
        let guide = include_str!("../../../docs/migration.md");
        let internet = Host::new("internet");
        internet.forward();
        let server = attach("server", &internet, "203.0.113");
        let laptop = attach("laptop", &internet, "192.168.1");
        let desktop = attach("desktop", &internet, "192.168.2");
        let [server_keys, laptop_keys, desktop_keys] = [(); 3].map(|()| Keys::classic());
        let client = |keys: &Keys, number: u8| {
            format!(
                "[Interface]\nPrivateKey = {}\nAddress = 10.0.0.{number}/24\nMTU = 1300\n\
                 PostUp = echo up >> hook.log\n[Peer]\nPublicKey = {}\nPersistentKeepalive = 1\n\
                 Endpoint = vpn.example.com:51820\nAllowedIPs = 10.0.0.0/24, 172.16.0.0/16\n",
                keys.private, server_keys.public
            )
        };
        run_wg_quick(
            &server,
            format!(
                "[Interface]\nPrivateKey = {}\nAddress = 10.0.0.1/24\nListenPort = 51820\nMTU =\n\
                 Table =\nPostUp =\n\n# Client: laptop (1)\n[Peer]\nPublicKey = {}\n\
                 AllowedIPs = 10.0.0.2/32\n\n[Peer]\nPublicKey = {}\nAllowedIPs = 10.0.0.3/32\n",
                server_keys.private, laptop_keys.public, desktop_keys.public
            ),
        );
        run_wg_quick(&laptop, client(&laptop_keys, 2));
        laptop.reach("10.0.0.1");
        let hosts = [&server, &laptop];

        follow(guide, "1. Move the server", &hosts);
        run_wg_quick(&desktop, client(&desktop_keys, 3));
        desktop.reach("10.0.0.1");

        // Only its keepalive tells the server where the laptop is.
        follow(guide, "2. Upgrade a device", &hosts);
        server.reach("10.0.0.2");
        assert_has(laptop.sh("pqwg show"), "session: mlkem768-x25519");
        assert_has(laptop.sh("ip link show wg0"), "mtu 1300");
        assert_has(laptop.sh("ip route get 172.16.0.1"), "dev wg0");
        assert_eq!(laptop.read("hook.log"), "up\nup\n");

        follow(guide, "3. Phones", &hosts);
        server.sh("pqwg peer remove wg0 phone; pqwg peer remove wg0 peer1");
        follow(guide, "4. Finish", &hosts);
        let status = server.status("wg0");
        assert!(!status.allow_classic && status.classic_private_key.is_none());
        laptop.reach("10.0.0.1");
    });
}
