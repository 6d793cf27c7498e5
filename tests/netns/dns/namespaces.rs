//! `up` in a network namespace that sees the host's files.

use super::managers::Manager;
use super::site::{HOME, OFFICE, Site};
use crate::lab::{Process, assert_has};

const IN_BOX: &str = "PQWG_RUN_DIR=/run/box ip netns exec box";

/// A namespace with a wire of its own to the server. The process stands for the host's init.
fn make_box(site: &Site) -> Process {
    let init = site.client.spawn("exec sleep 300");
    site.client.sh(format!(
        "ip netns add box; ip -n box link set lo up
         ip -n box link add eth0 type veth peer name box netns {}
         ip -n box address add 198.51.100.2/24 dev eth0; ip -n box link set eth0 up",
        site.server.net_path()
    ));
    site.server.sh("ip address add 198.51.100.1/24 dev box; ip link set box up");
    site.client.edit("wg0", "192.0.2.1:", "198.51.100.1:");
    site.client.add_to_interface("DNS = 10.7.0.1");
    init
}

fn the_hosts_lookups_stay_as_they_are(site: &Site) {
    let (client, _init, before) = (&site.client, make_box(site), site.resolv_conf());
    assert_has(client.fails(format!("{IN_BOX} pqwg up wg0")), "/etc/netns/NAME/resolv.conf");
    assert_eq!(site.resolv_conf(), before);

    client.write("/etc/netns/box/resolv.conf", "nameserver 198.51.100.1\n");
    client.sh(format!("{IN_BOX} pqwg up wg0"));
    assert_has(client.sh(format!("{IN_BOX} getent ahostsv4 inside.example")), OFFICE);
    assert_eq!(site.look_up("outside.example"), HOME);
    assert_eq!(site.office.take_questions(), ["inside"]);
    assert_eq!(site.resolv_conf(), before);

    client.sh(format!("{IN_BOX} pqwg down wg0"));
    assert_eq!(client.read("/etc/netns/box/resolv.conf"), "nameserver 198.51.100.1\n");
}

#[test]
fn a_namespace_leaves_the_hosts_file_alone() {
    Site::run(Manager::None, the_hosts_lookups_stay_as_they_are);
}

#[test]
fn a_namespace_leaves_the_hosts_resolvconf_alone() {
    Site::run(Manager::Debian, the_hosts_lookups_stay_as_they_are);
}

#[test]
fn a_namespace_leaves_the_hosts_resolved_alone_and_is_refused_if_libc_would_ask_that() {
    Site::run(Manager::Resolved, |site| {
        the_hosts_lookups_stay_as_they_are(site);
        site.client.write("/etc/nsswitch.conf", "passwd: files\nhosts: files resolve dns\n");
        let refusal = site.client.fails(format!("{IN_BOX} pqwg up wg0"));
        assert_has(refusal, "/etc/netns/NAME/nsswitch.conf");
    });
}

#[test]
fn recover_in_a_namespace_leaves_the_hosts_cover_on() {
    Site::run(Manager::None, |site| {
        let _init = make_box(site);
        site.client.sh("pqwg up wg0");
        site.client.kill_daemon("wg0");
        let covered = site.resolv_conf();
        site.client.sh(format!("{IN_BOX} pqwg recover"));
        assert_eq!(site.resolv_conf(), covered);
        assert_has(site.client.read("/etc/resolv.conf"), "\nnameserver 10.7.0.1\n");
    });
}
