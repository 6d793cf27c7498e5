//! Turns needs into a footprint for macOS, and a footprint's items into commands. No system calls.

use std::net::IpAddr;

use ipnet::IpNet;
use pqwg_config::config::Table;

use crate::footprint::{DnsManager, Footprint, Gateway, Item, MAIN_TABLE};
use crate::{Error, Needs};

/// How the host reaches the world, apart from tunnels.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Survey {
    /// The default routes, best first.
    pub(super) uplinks: Vec<Uplink>,
    /// The networks that need no gateway.
    pub(super) local_networks: Vec<IpNet>,
    pub(super) path_mtu: Option<u32>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Uplink {
    pub(super) ipv6: bool,
    pub(super) gateway: Gateway,
}

pub(super) fn plan(needs: &Needs<'_>, host: &Survey) -> Result<Footprint, Error> {
    let interface = needs.interface;
    if needs.fwmark().is_some() {
        return Err(Error::NotOnMacos("FwMark"));
    }
    if interface.kill_switch == pqwg_config::config::KillSwitch::On {
        return Err(Error::NotOnMacos("KillSwitch"));
    }
    if !matches!(interface.table, Table::Auto | Table::Off | Table::Id(MAIN_TABLE)) {
        return Err(Error::NotOnMacos("A Table other than auto, main or off"));
    }

    let mut items = needs.device(host.path_mtu)?;
    items.extend(needs.dns(DnsManager::Networksetup));
    for prefix in &needs.prefixes {
        if needs.shuts_off(*prefix) {
            // Quarters, so that they and the halves below can take over from each other with no gap.
            let quarters = prefix.subnets(2).into_iter().flatten();
            items.extend(quarters.map(|prefix| Item::Unreachable { table: MAIN_TABLE, prefix }));
            continue;
        }
        // Two halves outrank the default route and leave it in place.
        let parts = prefix.subnets(prefix.prefix_len().max(1)).into_iter().flatten();
        items.extend(parts.map(|prefix| Item::Route { table: MAIN_TABLE, prefix }));
    }
    let footprint = Footprint { items: items.into_iter().collect(), ..Footprint::default() };
    Ok(with_bypasses(footprint, &needs.endpoints, host))
}

/// Gives a host route to each endpoint that the footprint would otherwise route into the tunnel.
pub(super) fn with_bypasses(
    mut footprint: Footprint,
    endpoints: &[IpAddr],
    host: &Survey,
) -> Footprint {
    footprint.items.retain(|item| !matches!(item, Item::Bypass { .. }));
    for &endpoint in endpoints.iter().filter(|endpoint| !endpoint.is_loopback()) {
        let captured_by =
            std::iter::successors(Some(IpNet::from(endpoint)), IpNet::supernet).find(|&prefix| {
                let table = MAIN_TABLE;
                [Item::Route { table, prefix }, Item::Unreachable { table, prefix }]
                    .iter()
                    .any(|item| footprint.items.contains(item))
            });
        let Some(captured_by) = captured_by else { continue };
        let is_nearer = |network: &IpNet| {
            network.contains(&endpoint) && network.prefix_len() > captured_by.prefix_len()
        };
        if !host.local_networks.iter().any(is_nearer) {
            let uplink = host.uplinks.iter().find(|uplink| uplink.ipv6 == endpoint.is_ipv6());
            let gateway = uplink.map(|uplink| uplink.gateway.clone());
            footprint.items.insert(Item::Bypass { endpoint, gateway });
        }
    }
    footprint
}

/// Reads the default routes from the output of `netstat -nr`.
pub(super) fn uplinks(netstat: &str) -> Vec<Uplink> {
    let uplink = |line: &str| {
        let ["default", gateway, _flags, ref rest @ ..] =
            line.split_whitespace().collect::<Vec<_>>()[..]
        else {
            return None;
        };
        // Old versions print two counters before the device.
        let device = rest.iter().find(|word| word.parse::<u64>().is_err())?;
        let address: IpAddr = gateway.split('%').next()?.parse().ok()?;
        (!device.starts_with("utun")).then(|| Uplink {
            ipv6: address.is_ipv6(),
            gateway: Gateway { address: gateway.to_owned(), device: (*device).to_owned() },
        })
    };
    netstat.lines().filter_map(uplink).collect()
}

/// Reads the MTU from the output of `ifconfig DEVICE`.
pub(super) fn mtu(ifconfig: &str) -> Option<u32> {
    ifconfig.split_whitespace().skip_while(|&word| word != "mtu").nth(1)?.parse().ok()
}

/// Reads the device from the output of `route -n get`.
pub(super) fn routed_through(route: &str) -> Option<&str> {
    route.lines().find_map(|line| line.trim().strip_prefix("interface: "))
}

/// What a program has said of its own failure, whatever its exit status.
pub(crate) fn complaint(program: &str, stdout: &str, stderr: &str) -> Option<String> {
    let text = match program {
        "route" => stderr,
        "networksetup" if stdout.lines().any(|line| line.starts_with("** Error")) => stdout,
        _ => "",
    };
    Some(text.trim().replace('\n', " ")).filter(|text| !text.is_empty())
}

/// The command that adds or removes an item. No word of it holds a space.
pub(super) fn command(item: &Item, add: bool, device: &str) -> Option<String> {
    let family = |address: IpAddr| if address.is_ipv6() { "inet6" } else { "inet" };
    let verb = if add { "add" } else { "delete" };
    Some(match item {
        Item::DeviceUp { mtu } if add => format!("ifconfig {device} mtu {mtu} up"),
        Item::Address(net) if !add => {
            format!("ifconfig {device} {} {} -alias", family(net.addr()), net.addr())
        }
        // A utun is point-to-point, and IPv4 insists on an address for the other end.
        Item::Address(IpNet::V4(net)) => {
            format!("ifconfig {device} inet {net} {} alias", net.addr())
        }
        Item::Address(IpNet::V6(net)) => format!("ifconfig {device} inet6 {net} alias"),
        Item::Route { prefix, .. } => {
            format!("route -q -n {verb} -{} {prefix} -interface {device}", family(prefix.addr()))
        }
        Item::Unreachable { prefix, .. } => {
            format!("route -q -n {verb} -inet6 {prefix}{}", if add { " ::1 -reject" } else { "" })
        }
        Item::Bypass { endpoint, gateway } => {
            let via = match gateway {
                _ if !add => String::new(),
                Some(gateway) => format!(" -gateway {}", gateway.address),
                None if endpoint.is_ipv6() => " ::1 -blackhole".into(),
                None => " 127.0.0.1 -blackhole".into(),
            };
            format!("route -q -n {verb} -{} -host {endpoint}{via}", family(*endpoint))
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::footprint::Step;
    use crate::footprint::tests::net;
    use crate::needs::tests::config;

    const NETSTAT: &str = "Routing tables

Internet:
Destination        Gateway            Flags               Netif Expire
default            link#21            UCSIg           bridge100      !
default            192.168.1.1        UGScg                 en0
127                127.0.0.1          UCS                   lo0

Internet6:
Destination        Gateway            Flags               Netif Expire
default            fe80::%utun0       UGcIg               utun0
default            fe80::1%en0        UGcg                  en0
";

    fn home() -> Survey {
        Survey {
            uplinks: uplinks(NETSTAT),
            local_networks: vec![net("192.168.1.0/24")],
            path_mtu: None,
        }
    }

    fn planned(interface: &str, peer: &str) -> Result<Footprint, Error> {
        plan(&Needs::new("wg0", &config(interface, peer), &[]), &home())
    }

    fn commands(from: &Footprint, to: &Footprint) -> Vec<String> {
        let of_step = |step: &Step<'_>| -> Vec<_> {
            let add = matches!(step, Step::Add(_));
            step.items().iter().filter_map(|item| command(item, add, "utun4")).collect()
        };
        from.steps_to(to).iter().flat_map(of_step).collect()
    }

    fn bypasses(footprint: &Footprint) -> Vec<String> {
        commands(&Footprint::default(), footprint)
            .into_iter()
            .filter(|line| line.contains("-host"))
            .collect()
    }

    #[test]
    fn a_full_tunnel_is_two_halves_and_a_host_route() {
        let peer = "AllowedIPs = 0.0.0.0/0, ::/0\nEndpoint = 203.0.113.1:51820";
        assert_eq!(
            commands(
                &Footprint::default(),
                &planned("Address = 10.7.0.2/24, fd00::2/64", peer).unwrap()
            ),
            [
                "ifconfig utun4 mtu 1420 up",
                "ifconfig utun4 inet 10.7.0.2/24 10.7.0.2 alias",
                "ifconfig utun4 inet6 fd00::2/64 alias",
                "route -q -n add -inet -host 203.0.113.1 -gateway 192.168.1.1",
                "route -q -n add -inet 0.0.0.0/1 -interface utun4",
                "route -q -n add -inet 128.0.0.0/1 -interface utun4",
                "route -q -n add -inet6 ::/1 -interface utun4",
                "route -q -n add -inet6 8000::/1 -interface utun4",
            ]
        );
    }

    #[test]
    fn only_endpoints_that_the_tunnel_would_capture_get_a_host_route() {
        let of = |peer| bypasses(&planned("", peer).unwrap());
        assert!(of("AllowedIPs = 10.0.0.0/8\nEndpoint = 203.0.113.1:1").is_empty());
        assert!(of("AllowedIPs = 0.0.0.0/0\nEndpoint = 192.168.1.9:1").is_empty());
        assert_eq!(
            of("AllowedIPs = 2001:db8::/32\nEndpoint = [2001:db8::1]:1"),
            ["route -q -n add -inet6 -host 2001:db8::1 -gateway fe80::1%en0"]
        );
    }

    #[test]
    fn the_host_route_follows_the_gateway_and_never_loops() {
        let at_home = planned("", "AllowedIPs = 0.0.0.0/0\nEndpoint = 203.0.113.1:1").unwrap();
        let endpoints = [net("203.0.113.1/32").addr()];
        let cafe =
            Survey { uplinks: uplinks("default 10.1.0.1 UGSc 12 0 en1"), ..Survey::default() };
        let moved = commands(&at_home, &with_bypasses(at_home.clone(), &endpoints, &cafe));
        assert_eq!(moved[0], "route -q -n delete -inet -host 203.0.113.1");
        assert_eq!(moved[2], "route -q -n add -inet -host 203.0.113.1 -gateway 10.1.0.1");
        assert_eq!(
            bypasses(&with_bypasses(at_home, &endpoints, &Survey::default())),
            ["route -q -n add -inet -host 203.0.113.1 127.0.0.1 -blackhole"]
        );
    }

    #[test]
    fn the_host_route_is_made_anew_when_the_same_gateway_is_on_another_device() {
        let on_wifi = planned("", "AllowedIPs = 0.0.0.0/0\nEndpoint = 203.0.113.1:1").unwrap();
        let endpoints = [net("203.0.113.1/32").addr()];
        let deletions = |host: &Survey| -> Vec<_> {
            let next = with_bypasses(on_wifi.clone(), &endpoints, host);
            commands(&on_wifi, &next).into_iter().filter(|line| line.contains("delete")).collect()
        };
        let docked = Survey { uplinks: uplinks("default 192.168.1.1 UGScg en5"), ..home() };
        assert_eq!(deletions(&docked), ["route -q -n delete -inet -host 203.0.113.1"]);
        assert!(deletions(&home()).is_empty());
    }

    #[test]
    fn a_refusal_is_seen_although_the_program_exits_0() {
        let unreachable = "route: writing to routing socket: Network is unreachable";
        assert_eq!(complaint("route", "", &format!("{unreachable}\n")).unwrap(), unreachable);
        assert_eq!(complaint("route", "  interface: utun4\n", ""), None);
        let unknown =
            "VPN is not a recognized network service.\n** Error: The parameters were not valid.\n";
        assert!(complaint("networksetup", unknown, "").unwrap().starts_with("VPN is not"));
        assert_eq!(
            complaint("networksetup", "There aren't any DNS Servers set on VPN.\n", ""),
            None
        );
    }

    #[test]
    fn what_macos_lacks_is_refused_by_name() {
        for key in ["FwMark = 1", "KillSwitch = true", "Table = 100"] {
            let message = planned(key, "").unwrap_err().to_string();
            assert!(message.contains(key.split(' ').next().unwrap()), "{message}");
        }
    }

    #[test]
    fn the_output_of_ifconfig_and_route_is_understood() {
        assert_eq!(routed_through("   route to: 10.0.0.0\n  interface: utun4\n"), Some("utun4"));
        assert_eq!(mtu("en0: flags=8863<UP,BROADCAST> mtu 1492\n\tether 0:1:2:3:4:5"), Some(1492));
    }
}
