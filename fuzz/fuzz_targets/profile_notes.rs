//! Any of the notes that carry profiles, from a follower or its server, while both keepers work.
//!
//! No letter may be oversized or unearned. Afterwards a question must get its answer, and the tunnel fall silent.
#![no_main]

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use pqwg_proto::{Edition, Letter, MAX_ANSWER, MAX_QUESTION, Protocol, Reply, Suite};
use pqwg_sim::{Event, Network, ms, secs};

const SERVER: usize = 0;
const FOLLOWER: usize = 1;
const ANSWER: [u8; 15_000] = [7; 15_000];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = run(&mut Unstructured::new(input));
});

#[derive(Default)]
struct Keepers {
    is_asking: bool,
    is_asked: bool,
    answer: Option<Vec<u8>>,
}

fn run(input: &mut Unstructured) -> Result<()> {
    let mut net = Network::pair(Protocol::PostQuantum(Suite::default()));
    let (id, mut keepers) = (net.info(SERVER, FOLLOWER).key.fingerprint(), Keepers::default());
    net.configure(FOLLOWER, SERVER, |settings| settings.is_followed = true);
    net.post(SERVER, Reply::Editions(vec![(id, Edition([1; 16]))]));
    net.send(FOLLOWER, SERVER);
    net.run(secs(1));
    while !input.is_empty() && net.time < secs(40) {
        match input.int_in_range(0..=7)? {
            0 if !std::mem::replace(&mut keepers.is_asking, true) => {
                net.post(FOLLOWER, Reply::Ask(vec![1]));
            }
            1 if std::mem::take(&mut keepers.is_asked) => {
                let len = input.int_in_range(0..=ANSWER.len())?;
                net.post(SERVER, Reply::Answer(id, ANSWER[..len].into()));
            }
            2 => net.post(SERVER, Reply::Editions(vec![(id, Edition([input.arbitrary()?; 16]))])),
            _ => {
                let from = input.int_in_range(SERVER..=FOLLOWER)?;
                net.send_plaintext(from, 1 - from, &note(input)?);
            }
        }
        net.run(ms(*input.choose(&[0, 10, 20, 990, 5000])?));
        keepers.read(&mut net);
        assert!(net.hosts[SERVER].device.occupancy().answer_bytes <= ANSWER.len());
    }

    net.hosts[FOLLOWER].epoch += secs(1);
    net.restart(FOLLOWER);
    net.post(FOLLOWER, Reply::Ask(vec![1]));
    (keepers.is_asking, keepers.answer) = (true, None);
    for _ in 0..5 {
        if std::mem::take(&mut keepers.is_asked) {
            net.post(SERVER, Reply::Answer(id, ANSWER.into()));
        }
        net.run(secs(1));
        keepers.read(&mut net);
    }
    assert!(keepers.answer.is_some_and(|answer| answer == ANSWER), "it is broken");
    net.run(secs(500));
    assert!(net.hosts.iter().all(|host| host.device.deadline().is_none()), "it is not silent");
    assert_eq!(net.hosts[SERVER].device.occupancy().answer_bytes, 0);
    Ok(())
}

impl Keepers {
    fn read(&mut self, net: &mut Network) {
        for (_, host, event) in net.log.drain(..) {
            match (host, event) {
                (SERVER, Event::Letter(Letter::Question(_, question))) => {
                    assert!(question.len() <= MAX_QUESTION);
                    assert!(!std::mem::replace(&mut self.is_asked, true), "two questions at once");
                }
                (FOLLOWER, Event::Letter(Letter::News(_))) => {}
                (FOLLOWER, Event::Letter(Letter::Answer(answer))) => {
                    assert!(std::mem::take(&mut self.is_asking) && answer.len() <= MAX_ANSWER);
                    self.answer = Some(answer);
                }
                (FOLLOWER, Event::Letter(Letter::NoAnswer)) => {
                    assert!(std::mem::take(&mut self.is_asking));
                }
                (_, Event::Letter(letter)) => panic!("host {host} gave {letter:?}"),
                _ => {}
            }
        }
    }
}

/// With an honest length. Zeros may fill it to that of a whole piece.
fn note(input: &mut Unstructured) -> Result<Vec<u8>> {
    let kind = input.int_in_range(11..=15)?;
    let len = input.int_in_range(0..=40)?.min(input.len());
    let mut body = input.bytes(len)?.to_vec();
    if input.ratio(1, 4)? {
        body.resize(1196, 0);
    }
    Ok([&[1, kind], &(body.len() as u16).to_le_bytes()[..], &body].concat())
}
