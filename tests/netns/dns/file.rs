//! /etc/resolv.conf on a host where nothing manages it.

use super::managers::Manager;
use super::site::{HOME, OFFICE, Site, name_server};
use crate::lab::{assert_has, eventually};

const OWN: &str = r"printf '# B\374ro\r\nnameserver 192.0.2.1\n\noptions ndots:2'";

/// Each makes a file of one kind, with `own` for its text.
const SHAPES: [&str; 5] = [
    "own > /etc/resolv.conf; chgrp 6 /etc/resolv.conf || true; chmod 664 /etc/resolv.conf",
    "own > /run/own; ln -s ../run/own /etc/resolv.conf",
    "ln -s /run/nowhere/resolv.conf /etc/resolv.conf",
    "true",
    "own > /run/own; touch /etc/resolv.conf; mount --bind /run/own /etc/resolv.conf",
];

fn shape(site: &Site, script: &str) {
    site.client.sh(format!("own() {{ {OWN}; }}; rm -f /etc/resolv.conf; {script}"));
}

#[test]
fn whatever_was_there_comes_back_after_down_and_after_a_power_cut() {
    Site::run(Manager::None, |site| {
        let client = &site.client;
        client.add_to_interface("DNS = 10.7.0.1");
        for script in SHAPES {
            shape(site, script);
            let before = site.resolv_conf();
            client.sh("pqwg up wg0");
            assert_eq!(site.look_up("www.example."), OFFICE, "{script}");
            client.sh("pqwg down wg0");
            assert_eq!(site.resolv_conf(), before, "{script}");

            client.sh("pqwg up wg0");
            client.kill_daemon("wg0");
            client.sh("cp -a /run/wireguard /run/kept; rm -r /run/wireguard");
            assert_ne!(site.resolv_conf(), before, "{script}");
            client.sh("pqwg recover");
            assert_eq!(site.resolv_conf(), before, "{script}");
            // No real reboot has cleared the routing rules.
            client.sh("cp -a /run/kept/. /run/wireguard; rm -r /run/kept; pqwg down wg0");
        }
        site.assert_home_was_not_asked();
    });
}

#[test]
fn a_mounted_file_is_kept_covered_though_etc_is_read_only() {
    Site::run(Manager::None, |site| {
        let client = &site.client;
        shape(site, SHAPES[4]);
        client.add_to_interface("DNS = 10.7.0.1");
        client.sh("mount -o remount,ro /etc; pqwg up wg0; echo nameserver 192.0.2.7 > /run/own");
        eventually("it is covered again", || client.read("/run/own").contains("10.7.0.1"));
        assert_eq!(client.sh("pqwg down wg0; cat /etc/resolv.conf"), "nameserver 192.0.2.7");

        client.sh("mount -o remount,bind,ro /etc/resolv.conf");
        assert_has(client.fails("pqwg up wg0"), "/etc/resolv.conf is read-only");
        client.sh("umount /etc/resolv.conf");
        assert_has(client.fails("pqwg up wg0"), "/etc is read-only");
    });
}

#[test]
fn a_split_follows_the_host_to_another_network() {
    Site::run(Manager::None, |site| {
        let client = &site.client;
        site.server.sh("ip address add 192.0.2.3/24 dev client");
        let _hotel = name_server(&site.server, "192.0.2.3", "192.0.2.33");
        shape(site, SHAPES[1]);
        site.up("10.7.0.1, ~corp.example");
        assert_eq!(site.look_up("www.example."), HOME);
        client.sh("echo nameserver 192.0.2.3 > /run/new; mv /run/new /run/own");
        assert_eq!(site.look_up("www.example."), "192.0.2.33");
        assert_eq!(site.look_up("db.corp.example."), OFFICE);
    });
}

#[test]
fn a_handwritten_file_comes_back_intact_beside_an_idle_openresolv() {
    Site::run(Manager::Openresolv, |site| {
        site.client.sh("resolvconf -d server.dhcp");
        shape(site, SHAPES[0]);
        let before = site.resolv_conf();
        site.up("10.7.0.1");
        assert_eq!(site.look_up("www.example."), OFFICE);
        site.client.sh("pqwg down wg0");
        assert_eq!(site.resolv_conf(), before);
    });
}

#[test]
fn the_endpoints_name_is_still_asked_of_the_covered_files_server() {
    Site::run(Manager::None, |site| {
        let client = &site.client;
        site.home.answer("192.0.2.1");
        site.up("10.7.0.1");
        client.edit("wg0", "Endpoint = 192.0.2.1", "Endpoint = vpn.example");
        client.sh("pqwg reload wg0");
        eventually("the name is asked for", || site.home.take_questions().contains(&"vpn".into()));
        client.ping("10.7.0.1");
    });
}
