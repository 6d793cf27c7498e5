//! Two tunnels on one host.

use super::{FULL, Hotel, WEB};
use crate::lab::{self, eventually};

/// Gives the client a second tunnel, wg1, to the web host.
fn add_second(Hotel { client, web, .. }: &Hotel, routes: &str) {
    let config = web.sh(format!(
        "pqwg init wg1 --address 10.8.0.1/24 --endpoint {} >&2; pqwg peer add wg1 laptop {routes}; pqwg up wg1",
        WEB[0]
    ));
    client.configure("wg1", config);
}

#[test]
fn a_second_tunnel_works_in_either_order_and_its_traffic_never_enters_the_first() {
    lab::run(&["nft"], || {
        let hotel = Hotel::new(FULL);
        let Hotel { client, server, .. } = &hotel;
        add_second(&hotel, "");
        server.sh("ip address add 10.8.0.9/32 dev lo");
        for [first, second] in [["wg0", "wg1"], ["wg1", "wg0"]] {
            client.sh(format!("pqwg up {first}; pqwg up {second}"));
            client.reach("10.7.0.1");
            client.reach("10.8.0.1");
            client.kill_daemon("wg1");
            client.assert_blocked(server, "10.8.0.9");
            client.sh("pqwg down wg1");
            eventually("the first has it", || client.ping_arrives(server, "10.8.0.9", 56));
            client.sh("pqwg down wg0");
        }
    });
}

#[test]
fn a_second_full_tunnel_runs_inside_the_first() {
    lab::run(&["nft"], || {
        let hotel = Hotel::connected(FULL);
        add_second(&hotel, "--routes 0.0.0.0/0 --may-reach any");
        hotel.client.sh("pqwg up wg1");
        hotel.client.reach("10.8.0.1");
        assert_eq!(hotel.web.peer("wg1").endpoint.unwrap().ip().to_string(), "10.7.0.2");
        for _ in 0..4 {
            hotel.client.sh("ip rule add lookup main; pqwg reload wg1; pqwg reload wg0");
            lab::assert_has(hotel.client.sh("ip route get 8.8.8.8"), "dev wg1");
        }
    });
}
