//! The guide to exported keys, run from its own text against wireguard-go and strongSwan.

use crate::guides::{attach, broker, follow};
use crate::lab::{self, Host, Keys, assert_has, eventually};

const GUIDE: &str = include_str!("../../../docs/exported-keys.md");
const ADDRESSES: [&str; 2] = ["203.0.113.2", "198.51.100.2"];

/// Stands in for systemd, with the commands that the units have.
const SYSTEMCTL: &str = r#"#!/bin/sh -e
case "$*" in
    'restart wg-quick@wg0')
        wg-quick down wg0 || true
        while [ -e /run/wireguard/wg0.sock ]; do sleep 0.1; done
        wg-quick up wg0 ;;
    'enable --now pqwg-exchange@keys') pqwg exchange keys >/run/exchange.log 2>&1 & ;;
    'restart strongswan')
        charon-systemd >/run/charon.log 2>&1 &
        until swanctl --load-all --noprompt >/dev/null 2>&1; do sleep 0.1; done ;;
    *) exit 1 ;;
esac
"#;

/// The office and the branch, paired, and the router between them.
fn gateways() -> ([Host; 2], Host) {
    let internet = Host::new("internet");
    internet.forward();
    let hosts =
        [attach("office", &internet, "203.0.113"), attach("branch", &internet, "198.51.100")];
    hosts.iter().for_each(|host| host.write("/run/bin/systemctl", SYSTEMCTL));
    hosts[1].write("/etc/hosts", "203.0.113.2 office.example.com\n");
    follow(GUIDE, "Pair the gateways", &hosts.each_ref());
    (hosts, internet)
}

/// Waits until `command` prints the same on both, and not what it printed before.
fn await_new_key(hosts: &[Host; 2], command: &str, last: &mut String) {
    eventually("both ends have a new key", || {
        let [ours, theirs] = hosts.each_ref().map(|host| host.try_sh(command).stdout);
        !ours.is_empty() && ours == theirs && std::mem::replace(last, ours) != theirs
    });
}

/// A handshake now, and not in two minutes.
fn change_key(branch: &Host) {
    branch.sh("pqwg setconf keys /etc/pqwg/keys.conf");
}

#[test]
#[ignore = "needs wireguard-go in PQWG_PEERS_DIR"]
fn wireguard_carries_traffic_across_key_changes_and_none_when_the_keys_differ() {
    lab::run(&["wg-quick", "root"], || {
        let (hosts, _internet) = gateways();
        let (keys, [office, branch]) = ([Keys::classic(), Keys::classic()], &hosts);
        let programs = std::env::var("PQWG_PEERS_DIR").expect("PQWG_PEERS_DIR");
        for (us, them) in [(0, 1), (1, 0)] {
            let config = format!(
                "[Interface]\nPrivateKey = {}\nListenPort = 51820\nAddress = 10.9.0.{}/24\n\
                 [Peer]\nPublicKey = {}\nAllowedIPs = 10.9.0.0/24\nEndpoint = {}:51820\n",
                keys[us].private,
                us + 1,
                keys[them].public,
                ADDRESSES[them]
            );
            hosts[us].write("/etc/wireguard/wg0.conf", config);
            hosts[us].sh(format!("ln -s '{programs}/wireguard-go' /run/bin; wg-quick up wg0"));
        }
        branch.ping("10.9.0.1");

        follow(GUIDE, "WireGuard", &hosts.each_ref());
        let (psk, mut last) = ("wg show wg0 preshared-keys | cut -f2", String::new());
        await_new_key(&hosts, psk, &mut last);
        branch.reach("10.9.0.1");
        let latest_handshake = || office.sh("wg show wg0 latest-handshakes; sleep 1");
        for _ in 0..3 {
            let pinger = branch.keep_pinging("10.9.0.1");
            change_key(branch);
            await_new_key(&hosts, psk, &mut last);
            pinger.finish();
            // WireGuard would keep its session for two minutes, and leave the new key unused.
            let before = latest_handshake();
            branch.sh("wg showconf wg0 | wg setconf wg0 /dev/stdin");
            branch.reach("10.9.0.1");
            assert_ne!(latest_handshake(), before);
        }

        branch.sh("pqwg down keys");
        hosts.iter().for_each(|host| drop(host.sh("systemctl restart wg-quick@wg0")));
        let mut wire = branch.capture("internet");
        branch.nudge("10.9.0.1");
        let is_response = |packet: &lab::Packet| packet.udp().is_some_and(|it| it.2[0] == 2);
        eventually("the office answers the handshake", || wire.take().iter().any(is_response));
        branch.assert_blocked(office, "10.9.0.1");
    });
}

/// strongSwan with a connection `site`, and ESP in userspace for kernels that have none.
fn install_strongswan(host: &Host, us: usize) {
    host.sh(format!(
        "rm /etc/swanctl /etc/strongswan.d; cp -r /run/etc/strongswan.d /etc
         sed -i 's/load = no/load = yes/' /etc/strongswan.d/charon/kernel-libipsec.conf
         sed -i 's/load = yes/load = no/' /etc/strongswan.d/charon/bypass-lan.conf
         mkdir -p /etc/swanctl/conf.d; ip address add 10.9.{us}.1 dev lo"
    ));
    host.write("/run/bin/pqwg-ppk", include_str!("../../../packaging/pqwg-ppk"));
    let config = include_str!("site.conf")
        .replace("REMOTE_ADDRESS", ADDRESSES[1 - us])
        .replace("LOCAL_NET", &format!("10.9.{us}.0/24"))
        .replace("REMOTE_NET", &format!("10.9.{}.0/24", 1 - us));
    host.write("/etc/swanctl/swanctl.conf", config);
}

#[test]
#[ignore = "needs strongSwan"]
fn strongswan_carries_traffic_across_key_changes_and_none_when_the_keys_differ() {
    lab::run(&["charon-systemd", "swanctl", "ping", "root"], || {
        let (hosts, _internet) = gateways();
        let [office, branch] = &hosts;
        hosts.iter().zip(0..).for_each(|(host, us)| install_strongswan(host, us));

        follow(GUIDE, "IPsec", &hosts.each_ref());
        let (ppk, mut last) = ("cat /etc/swanctl/conf.d/pqwg-site.conf", String::new());
        await_new_key(&hosts, ppk, &mut last);
        branch.reach("10.9.0.1");
        let tunnels = || office.sh("swanctl --list-sas");
        let name = |tunnels: &str| tunnels.split(',').next().unwrap().to_owned();
        let mut ping = branch.spawn("exec ping -q -i 0.02 -w 120 10.9.0.1 > /run/pings");
        for _ in 0..3 {
            let before = name(&tunnels());
            change_key(branch);
            await_new_key(&hosts, ppk, &mut last);
            eventually("only a newly authenticated tunnel is left", || {
                let now = tunnels();
                now.contains("INSTALLED") && !now.contains(&format!("{before},"))
            });
            assert_has(tunnels(), "/PPK");
            branch.reach("10.9.0.1");
        }
        ping.signal(nix::sys::signal::Signal::SIGINT);
        ping.wait();
        println!("across three key changes: {}", branch.read("/run/pings"));

        branch.sh("pqwg down keys; swanctl --terminate --ike site; pqwg genpsk | pqwg-ppk site");
        assert_has(branch.try_sh("swanctl --initiate --child site").stdout, "AUTH_FAILED");
        branch.assert_blocked(office, "10.9.0.1");
    });
}

#[test]
#[ignore = "needs strongSwan"]
fn the_brokers_key_is_mixed_into_ipsec_and_its_refusal_replaces_the_ppk() {
    lab::run(&["charon-systemd", "swanctl", "ping", "root", &broker::program()], || {
        let (hosts, internet) = gateways();
        let [office, branch] = &hosts;
        hosts.iter().zip(0..).for_each(|(host, us)| install_strongswan(host, us));
        let keys = broker::start_and_join(broker::GUIDE, &internet, [office, branch]);
        for host in &hosts {
            host.sh("echo 'RekeyAfter = 30' >> /etc/pqwg/keys.conf");
        }
        follow(GUIDE, "IPsec", &hosts.each_ref());
        let (ppk, mut last) = ("cat /etc/swanctl/conf.d/pqwg-site.conf", String::new());
        await_new_key(&hosts, ppk, &mut last);

        follow(broker::GUIDE, "IPsec and kernel WireGuard", &hosts.each_ref());
        await_new_key(&hosts, ppk, &mut last);
        let brokers = office.sh("pqwg-broker key /var/lib/pqwg-device branch");
        eventually("the exchange has the broker's key", || {
            office.peer("keys").psk.is_some_and(|key| *key.reveal() == brokers)
        });
        branch.reach("10.9.0.1");

        // The branch does not hear of it, and keeps its last key.
        branch.sh("ip route add prohibit 192.0.2.2");
        follow(broker::GUIDE, "Revoke a device", &[&keys]);
        broker::in_the_end("the office is refused", || office.peer("keys").psk.is_none());
        eventually("the branch cannot authenticate again", || {
            let again = "swanctl --terminate --ike site || true; swanctl --initiate --child site";
            branch.try_sh(again).stdout.contains("AUTH_FAILED")
        });
        branch.assert_blocked(office, "10.9.0.1");
    });
}
