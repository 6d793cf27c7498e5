//! What an hour without traffic costs a phone. docs/mobile.md has the figures.

use pqwg_proto::RekeyAfter;

use super::*;

/// An IPv4 and a UDP header.
const HEADERS_LEN: usize = 28;

#[derive(Debug, Default, PartialEq)]
struct Cost {
    /// Seconds in which a timer of host 0 fired, or a datagram left or reached it.
    wakeups: usize,
    /// In both directions.
    bytes: usize,
    handshakes: u64,
}

/// The second hour after a last packet, with these rekey periods at the phone and at the server.
fn hour(keepalive: u16, periods: [u16; 2]) -> Cost {
    let mut net = Network::pair(default_suite());
    for (host, period) in periods.into_iter().enumerate() {
        net.configure(host, 1 - host, |it| it.rekey_after = RekeyAfter::from_secs(period).unwrap());
    }
    net.configure(0, 1, |settings| settings.persistent_keepalive = keepalive);
    assert!(net.ping(0, 1));
    net.run_until(secs(3600));
    net.log.clear();
    let (before, mut seconds, mut bytes) = (net.handshakes()[0], BTreeSet::new(), 0);
    loop {
        let timer = net.hosts[0].next_activity();
        if !net.step(secs(7200)) {
            break;
        }
        seconds.extend(timer.filter(|&at| at <= net.time).map(|at| at.as_secs()));
    }
    for (time, host, event) in &net.log {
        if let (0, Event::Sent(datagram) | Event::Arrived(datagram)) = (*host, event) {
            seconds.insert(time.as_secs());
            bytes += HEADERS_LEN + datagram.bytes.len();
        }
    }
    let cost = Cost { wakeups: seconds.len(), bytes, handshakes: net.handshakes()[0] - before };
    println!("keepalive {keepalive} s, rekey periods {periods:?} s: {cost:?}");
    cost
}

#[test]
fn an_idle_hour_costs_nothing() {
    assert_eq!([hour(0, [120, 120]), hour(0, [300, 300])], [Cost::default(), Cost::default()]);
}

#[test]
fn a_longer_period_saves_handshakes_only_where_the_server_allows_it() {
    let [usual, alone, agreed] = [[120, 120], [300, 120], [300, 300]].map(|it| hour(25, it));
    assert!((28..=30).contains(&usual.handshakes) && (28..=30).contains(&alone.handshakes));
    assert!((11..=12).contains(&agreed.handshakes));
    assert!(5 * agreed.bytes < 3 * usual.bytes && (144..=usual.wakeups).contains(&agreed.wakeups));
}
