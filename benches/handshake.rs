//! Whole handshakes, both sides, through the public API: fresh ephemeral keys, MACs, and the first packet.

mod common;

use std::time::Duration;

use boringtun::noise::{Tunn, TunnResult};
use boringtun::x25519::{PublicKey, StaticSecret};
use nix::time::ClockId;
use pqwg_proto::{Protocol, Suite};

use common::{Pair, random};

const ROUNDS: usize = 201;
const HANDSHAKES_A_ROUND: u32 = 10;

type Handshake = Box<dyn FnMut()>;

/// Short interleaved rounds, timed by CPU, give steady ratios on a machine whose speed drifts.
/// Arguments name the suites to measure; without any, all are.
fn main() -> nix::Result<()> {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|it| !it.starts_with('-')).collect();
    let mut handshakes: Vec<(String, Handshake)> = Vec::new();
    for protocol in Suite::available().map(Protocol::PostQuantum).chain([Protocol::Classic]) {
        if wanted.is_empty() || wanted.iter().any(|name| name == protocol.name()) {
            let mut pair = Pair::new(protocol);
            let is_default = protocol == Protocol::PostQuantum(Suite::default());
            let name =
                format!("`{}`{}", protocol.name(), if is_default { " (default)" } else { "" });
            handshakes.push((name, Box::new(move || pair.connect())));
        }
    }
    let mut pair = boringtun_pair();
    handshakes.push(("boringtun 0.7.1".into(), Box::new(move || boringtun_handshake(&mut pair))));

    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let round = handshakes.iter_mut().map(|(_, handshake)| microseconds(handshake));
        rounds.push(round.collect::<nix::Result<Vec<_>>>()?);
    }
    println!("| Handshake | µs | ÷ boringtun |\n|---|--:|--:|");
    for (row, (name, _)) in handshakes.iter().enumerate() {
        let time = median(rounds.iter().map(|round| round[row]).collect());
        let ratio =
            median(rounds.iter().map(|round| round[row] / round[round.len() - 1]).collect());
        println!("| {name} | {time:.0} | {ratio:.2} |");
    }
    Ok(())
}

fn microseconds(handshake: &mut Handshake) -> nix::Result<f64> {
    let cpu_time = || ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from);
    // The first one fills the caches.
    handshake();
    let start = cpu_time()?;
    (0..HANDSHAKES_A_ROUND).for_each(|_| handshake());
    Ok(((cpu_time()? - start) / HANDSHAKES_A_ROUND).as_secs_f64() * 1e6)
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

fn boringtun_pair() -> [Tunn; 2] {
    let secrets = [random(), random()].map(StaticSecret::from);
    [0, 1].map(|us| {
        // Its own limiter would take a benchmark for an attack.
        let limiter = boringtun::noise::rate_limiter::RateLimiter::new(
            &PublicKey::from(&secrets[us]),
            u64::MAX,
        );
        Tunn::new(
            secrets[us].clone(),
            PublicKey::from(&secrets[1 - us]),
            None,
            None,
            us as u32,
            Some(limiter.into()),
        )
    })
}

fn boringtun_handshake([initiator, responder]: &mut [Tunn; 2]) {
    let [mut first, mut second, mut third] = [[0; 256]; 3];
    let initiation = datagram(initiator.format_handshake_initiation(&mut first, true));
    let response = datagram(responder.decapsulate(None, initiation, &mut second));
    let keepalive = datagram(initiator.decapsulate(None, response, &mut third));
    assert!(matches!(responder.decapsulate(None, keepalive, &mut first), TunnResult::Done));
}

fn datagram(result: TunnResult<'_>) -> &[u8] {
    let TunnResult::WriteToNetwork(datagram) = result else { unreachable!("the handshake failed") };
    datagram
}
