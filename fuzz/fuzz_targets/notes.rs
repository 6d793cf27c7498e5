//! Any notes from a peer that holds the session's keys.
//!
//! None may deliver a packet from another's address or earn more than one answer. Afterwards the
//! tunnel must work, and then fall silent.
#![no_main]

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use pqwg_proto::{Protocol, Suite};
use pqwg_sim::{Event, Kind, Network, ms, secs};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = run(&mut Unstructured::new(input));
});

fn run(input: &mut Unstructured) -> Result<()> {
    let mut net = Network::pair(Protocol::PostQuantum(Suite::default()));
    let first = net.send(0, 1);
    net.run(secs(1));
    while !input.is_empty() && net.time < secs(40) {
        let (logged, plaintext) = (net.log.len(), note(input)?);
        assert!(net.send_plaintext(0, 1, &plaintext));
        net.run(ms(10));
        check_answers(&net, logged);
        net.run(ms(*input.choose(&[20, 20, 20, 990, 5000])?));
    }
    for (_, _, event) in net.log.drain(..) {
        if let Event::Delivered(packet) = event {
            assert_eq!(packet[12..16], first[12..16], "delivered from a wrong source");
        }
    }

    let last = [net.send(0, 1), net.send(1, 0)].map(Event::Delivered);
    net.run(secs(1));
    assert!(last.iter().all(|it| net.log.iter().any(|(.., event)| event == it)), "it is broken");
    net.run(secs(400));
    assert!(net.hosts.iter().all(|host| host.device.deadline().is_none()), "it is not silent");
    assert_eq!(net.hosts[1].device.occupancy().unjoined_bytes, 0);
    Ok(())
}

fn check_answers(net: &Network, since: usize) {
    let (mut hellos, mut responses, mut others) = (0, 0, 0);
    for (.., event) in net.log[since..].iter().filter(|(_, host, _)| *host == 1) {
        match event {
            Event::Arrived(datagram) if datagram.kind() == Kind::Hello => hellos += 1,
            Event::Sent(datagram) if datagram.kind() == Kind::Response => responses += 1,
            Event::Sent(_) => others += 1,
            _ => {}
        }
    }
    // A handshake may cross the note, and earns its own answer.
    assert!(responses <= hellos);
    // A keepalive may fall due beside it.
    assert!(others <= 2);
}

/// Mostly of a known kind, and with an honest length.
fn note(input: &mut Unstructured) -> Result<Vec<u8>> {
    let kind = input.int_in_range(0..=16)?;
    let len = input.int_in_range(0..=200)?.min(input.len());
    let claimed: u16 = if input.ratio(1, 8)? { input.arbitrary()? } else { len as u16 };
    Ok([&[1, kind], &claimed.to_le_bytes()[..], input.bytes(len.min(input.len()))?].concat())
}
