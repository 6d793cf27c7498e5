//! The guides, run from their own text.

mod blocked_networks;
pub mod broker;
mod mesh;
mod migration;

use crate::lab::{self, Host, assert_has, eventually, wire};

/// Runs the prompted commands under one heading. `scp` is a stand-in, and an invitation or a pin is
/// pasted into the next command that needs it.
pub fn follow(guide: &str, heading: &str, hosts: &[&Host]) {
    let section = guide.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    let steps: Vec<_> = section.lines().filter_map(|line| line.split_once("# ")).collect();
    assert!(!steps.is_empty(), "nothing to do under {heading}");
    let mut clipboard = String::new();
    for (prompt, command) in steps {
        let host = hosts.iter().find(|host| host.name == prompt).unwrap();
        let ["scp", from, to] = command.split(' ').collect::<Vec<_>>()[..] else {
            let command = command.replace("= PIN", &format!("= {clipboard}"));
            if command.starts_with("pqwg invite") || command.starts_with("pqwg pin") {
                clipboard = host.sh(command);
            } else if command.starts_with("pqwg join") {
                println!("{}", host.sh(format!("exec 2>&1; echo '{clipboard}' | {command}")));
            } else {
                println!("{prompt}# {command}\n{}", host.sh(format!("exec 2>&1; {command}")));
            }
            continue;
        };
        // The first host is the one with a public name.
        let [from, to] = [from, to].map(|place| {
            place.split_once(':').map_or((*host, place), |(_, path)| (hosts[0], path))
        });
        to.0.write(to.1, from.0.read(from.1));
    }
}

/// Puts a host on a network of its own behind `router`, as its address 2.
pub fn attach(name: &str, router: &Host, network: &str) -> Host {
    let host = Host::new(name);
    wire(router, &format!("{network}.1/24"), &host, &format!("{network}.2/24"));
    host.sh(format!("ip route add default via {network}.1"));
    host
}

#[test]
fn the_remote_access_guide_works_as_written() {
    lab::run(&["nft", "ping"], || {
        let guide = include_str!("../../docs/remote-access.md");
        let internet = Host::new("internet");
        internet.forward();
        let server = attach("server", &internet, "203.0.113");
        let web = attach("web", &internet, "198.51.100");
        let laptop = attach("laptop", &internet, "192.168.1");
        let desktop = attach("desktop", &internet, "192.168.2");
        server.sysctl("net/ipv4/ip_forward", "0");
        for client in [&laptop, &desktop] {
            client.write("/etc/hosts", "203.0.113.2 vpn.example.com\n");
        }
        let hosts = [&server, &laptop, &desktop];
        let web_sees = || laptop.transfer(&web, "198.51.100.2", 1 << 20).to_string();

        follow(guide, "Connect", &hosts);
        assert_eq!(web_sees(), "203.0.113.2");
        assert_eq!(laptop.sh("grep ^nameserver /etc/resolv.conf"), "nameserver 9.9.9.9");
        laptop.ping("192.168.1.1");

        follow(guide, "Change something", &hosts);
        eventually("it follows", || laptop.read("/etc/resolv.conf").contains("149.112.112.112"));

        follow(guide, "Block the local network", &hosts);
        assert_eq!(web_sees(), "203.0.113.2");
        laptop.assert_blocked(&internet, "192.168.1.1");

        follow(guide, "Add a client", &hosts);
        desktop.ping("10.7.0.2");

        follow(guide, "Disconnect", &hosts);
        assert_eq!(web_sees(), "192.168.1.2");
        desktop.assert_blocked(&server, "10.7.0.1");
    });
}

#[test]
fn the_site_to_site_guide_works_as_written() {
    lab::run(&["ping", "sysctl"], || {
        let guide = include_str!("../../docs/site-to-site.md");
        let internet = Host::new("internet");
        internet.forward();
        let office = attach("office", &internet, "203.0.113");
        let branch = attach("branch", &internet, "198.51.100");
        let printer = attach("printer", &office, "192.168.10");
        let till = attach("till", &branch, "192.168.20");
        let camera = attach("camera", &branch, "192.168.21");
        branch.write("/etc/hosts", "203.0.113.2 office.example.com\n");
        let hosts = [&office, &branch];

        follow(guide, "Connect", &hosts);
        follow(guide, "Forward", &hosts);
        assert_eq!(printer.transfer(&till, "192.168.20.2", 1 << 20).to_string(), "192.168.10.2");
        assert_eq!(till.transfer(&printer, "192.168.10.2", 1 << 20).to_string(), "192.168.20.2");
        camera.assert_blocked(&printer, "192.168.10.2");

        let handshakes = office.peer("site").handshakes;
        follow(guide, "Add a network", &hosts);
        camera.ping("192.168.10.2");
        assert_eq!(office.peer("site").handshakes, handshakes);

        // A site added to the running interface gets its route at once.
        office.sh("pqwg peer add site depot --subnets 192.168.30.0/24");
        assert_has(office.sh("ip route get 192.168.30.1"), "dev site");
    });
}

#[test]
fn the_container_guide_works_as_written() {
    lab::run(&["nft", "ping", "sysctl", "root"], || {
        let guide = include_str!("../../docs/containers.md");
        let internet = Host::new("internet");
        internet.forward();
        let server = attach("server", &internet, "203.0.113");
        let web = attach("web", &internet, "198.51.100");
        let host = attach("host", &internet, "192.168.1");
        host.write("/run/bin/pqwg-daemon", "#!/bin/sh\nexec pqwg daemon \"$@\"\n");
        let hosts = [&server, &host];
        let web_sees_the_box_as = || {
            let mut wire = web.capture("internet");
            host.sh("ip netns exec box ping -c 1 -W 30 198.51.100.2");
            let ping = wire.take().into_iter().find(|packet| packet.protocol == 1);
            ping.map(|packet| packet.source.to_string())
        };

        follow(guide, "Make a client config", &hosts);
        follow(guide, "A namespace with only the tunnel", &hosts);
        assert_eq!(web_sees_the_box_as().as_deref(), Some("203.0.113.2"));
        assert_eq!(host.sh("ip netns exec box cat /etc/resolv.conf"), "nameserver 9.9.9.9");
        host.sh("pqwg show box; pqwg reload ./box.conf");
        follow(guide, "Stop it", &hosts);
        assert_eq!(host.sh("ip -n box -brief link | cut -d ' ' -f 1"), "lo");

        follow(guide, "A container with a network of its own", &hosts);
        assert_eq!(web_sees_the_box_as().as_deref(), Some("203.0.113.2"));
        assert_eq!(host.transfer(&web, "198.51.100.2", 1000).to_string(), "192.168.1.2");
    });
}
