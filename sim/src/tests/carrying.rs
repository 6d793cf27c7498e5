//! How editions, questions and answers travel: rules K1 to K6. Host 0 is the server.

use std::time::Duration;

use pqwg_proto::{DropReason, Edition, Fingerprint, Letter, MAX_ANSWER, Reply, Standing};

use super::default_suite;
use crate::{Event, HostId, Network, Quality, ms, secs};

pub(super) fn edition(number: u8) -> Edition {
    Edition([number; 16])
}

/// A server whose followers all hold edition 1, which is current. There is no session yet.
pub(super) fn star(seed: u64, followers: usize) -> Network {
    let mut net = Network::new(seed, followers + 1);
    for host in 1..=followers {
        net.connect(0, host, default_suite());
        net.configure(host, 0, |it| (it.is_followed, it.edition) = (true, Some(edition(1))));
    }
    net.publish(1);
    net
}

impl Network {
    pub(super) fn fingerprint(&self, host: HostId) -> Fingerprint {
        self.hosts[host].public_key(default_suite()).fingerprint()
    }

    pub(super) fn publish(&mut self, number: u8) {
        let all = (1..self.hosts.len()).map(|host| (self.fingerprint(host), edition(number)));
        self.post(0, Reply::Editions(all.collect()));
    }

    /// Takes a host's letters out of the log.
    pub(super) fn letters(&mut self, host: HostId) -> Vec<Letter> {
        let is_letter =
            |it: &mut (_, HostId, Event)| it.1 == host && matches!(it.2, Event::Letter(_));
        let letter = |(_, _, event)| if let Event::Letter(it) = event { Some(it) } else { None };
        self.log.extract_if(.., is_letter).filter_map(letter).collect()
    }

    /// Answers each question, until host 1 has an outcome. Returns that, and the bytes sent meanwhile.
    fn fetch(&mut self, answer: &[u8], mut each_step: impl FnMut(&mut Self)) -> (Letter, usize) {
        self.log.clear();
        self.post(1, Reply::Ask(b"question".into()));
        let (end, mut bytes) = (self.time + secs(601), 0);
        loop {
            for (.., event) in std::mem::take(&mut self.log) {
                match event {
                    Event::Sent(datagram) => bytes += datagram.bytes.len(),
                    Event::Letter(Letter::Question(from, question)) => {
                        assert_eq!((from, &question[..]), (self.fingerprint(1), &b"question"[..]));
                        self.post(0, Reply::Answer(from, answer.into()));
                    }
                    Event::Letter(end @ (Letter::Answer(_) | Letter::NoAnswer)) => {
                        return (end, bytes);
                    }
                    _ => {}
                }
            }
            each_step(self);
            assert!(self.step(end), "the question has no outcome");
        }
    }

    fn questions(&mut self) -> Vec<(Fingerprint, Vec<u8>)> {
        let question =
            |it| if let Letter::Question(from, it) = it { Some((from, it)) } else { None };
        self.letters(0).into_iter().filter_map(question).collect()
    }

    #[track_caller]
    pub(super) fn assert_falls_silent(&mut self) {
        self.run(secs(500));
        for host in &self.hosts {
            assert_eq!((host.device.deadline(), host.device.occupancy().answer_bytes), (None, 0));
        }
    }
}

fn bytes(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

#[test]
fn each_session_and_each_change_brings_news_and_the_server_learns_what_is_held() {
    let mut net = star(1, 1);
    assert_eq!((net.info(0, 1).follower, net.info(1, 0).profile), (None, Some(Standing::Unknown)));
    let standing = |net: &Network| [net.info(0, 1).follower, net.info(1, 0).profile];
    for caller in [0, 1] {
        net.restart(caller);
        net.publish(1);
        net.run(secs(1));
        assert!(net.ping(caller, 1 - caller));
        assert_eq!(net.letters(1), [Letter::News(edition(1))]);
        assert_eq!(standing(&net), [Some(Standing::Current); 2]);
    }
    net.publish(2);
    net.run(ms(50));
    assert_eq!(net.letters(1), [Letter::News(edition(2))]);
    assert_eq!(standing(&net), [Some(Standing::Behind); 2]);
    net.configure(1, 0, |it| it.edition = Some(edition(2)));
    net.run(ms(50));
    assert_eq!(standing(&net), [Some(Standing::Current); 2]);
    assert_eq!(net.info(0, 1).history.holds, Some(edition(2)));

    net.configure(1, 0, |it| it.is_followed = false);
    net.run(ms(50));
    assert_eq!((standing(&net), net.info(0, 1).history.holds), ([None; 2], None));
    net.assert_falls_silent();
}

#[test]
fn a_change_is_repeated_until_it_is_heard_and_an_idle_tunnel_hears_it_at_its_next_handshake() {
    let mut net = star(1, 1);
    assert!(net.ping(1, 0));
    net.run(secs(20));
    net.cut();
    net.log.clear();
    net.publish(2);
    net.run(secs(60));
    net.mend();
    net.run(secs(5));
    assert_eq!(net.letters(1), [Letter::News(edition(2))]);

    net.assert_falls_silent();
    net.log.clear();
    net.publish(3);
    net.run(secs(60));
    assert_eq!(net.log, []);
    assert!(net.ping(1, 0));
    assert_eq!(net.letters(1), [Letter::News(edition(3))]);
}

#[test]
fn the_keeper_is_woken_once_by_a_follower_or_the_memory_of_one_and_by_no_other_peer() {
    let mut net = star(1, 2);
    net.restart(0);
    net.configure(2, 0, |it| it.is_followed = false);
    assert!(net.ping(2, 0) && net.letters(0).is_empty());
    net.configure(2, 0, |it| it.is_followed = true);
    assert!(net.ping(1, 0));
    assert_eq!(net.letters(0), [Letter::Followed]);

    let (id, history) = (net.fingerprint(1), net.info(0, 1).history);
    net.remove_peer(0, 1);
    net.restart(0);
    net.hosts[0].device.recall(id, history);
    net.add_peer(0, 1, default_suite());
    assert_eq!(net.letters(0), [Letter::Followed]);
    assert_eq!(net.info(0, 1).follower, Some(Standing::Unknown));
}

#[test]
fn a_peer_that_does_not_follow_and_a_server_that_does_not_publish_get_nothing_new() {
    let sent = |follows, publishes| {
        let mut net = star(1, 1);
        net.configure(1, 0, |it| it.is_followed = follows);
        net.post(
            0,
            Reply::Editions(Vec::from_iter(
                [(net.fingerprint(1), edition(2))].into_iter().filter(|_| publishes),
            )),
        );
        assert!(net.ping(1, 0));
        net.post(1, Reply::Ask(vec![1]));
        net.run(secs(60));
        assert_eq!(net.letters(1).contains(&Letter::NoAnswer), !(follows && publishes));
        [0, 1].map(|host| net.transmissions(host).count())
    };
    let plain = sent(false, false);
    assert_eq!([sent(true, false), sent(false, true)], [plain; 2]);
    assert_ne!(sent(true, true), plain);
}

#[test]
fn answers_of_any_size_arrive_with_little_overhead_on_the_narrowest_path() {
    let mut net = star(1, 1);
    net.path.max_len = Some(1232);
    assert!(net.fetch(b"first", |_| {}).0 == Letter::Answer(b"first".into()));
    for len in [1, 1186, 1187, 10_000, 11_861, 2_000_000, MAX_ANSWER] {
        net.run(secs(10));
        let (answer, start) = (bytes(len), net.time);
        let (outcome, sent) = net.fetch(&answer, |_| {});
        assert!(outcome == Letter::Answer(answer), "{len}");
        assert!(sent < len + len / 20 + 300, "{sent} bytes for {len}");
        assert!(len > 11_860 || net.time - start == ms(20), "more than a round trip");
    }
    for refused in [0, MAX_ANSWER + 1] {
        assert!(net.fetch(&bytes(refused), |_| {}).0 == Letter::NoAnswer);
    }
    net.assert_falls_silent();
}

#[test]
fn a_large_answer_outlasts_loss_reordering_and_rekeys() {
    for seed in 0..5 {
        let (mut net, answer) = (star(seed, 1), bytes(2_000_000));
        net.run(secs(119));
        assert!(net.ping(1, 0));
        net.run(secs(118));
        net.path = Quality { jitter: ms(30), loss: 0.2, duplication: 0.1, ..net.path };
        let (outcome, sent) = net.fetch(&answer, |_| {});
        assert!(outcome == Letter::Answer(answer) && net.handshakes()[1] > 1);
        assert!(sent < 3_000_000 && net.time < secs(237 + 60), "{sent} bytes by {:?}", net.time);
    }
}

#[test]
fn a_question_ends_without_an_answer_if_the_server_is_gone_or_has_forgotten_it() {
    let mut net = star(1, 1);
    net.cut();
    assert_eq!((net.fetch(b"x", |_| {}).0, net.time), (Letter::NoAnswer, secs(15)));
    net.mend();
    net.assert_falls_silent();

    let mut restart_at = Some(net.time + ms(200));
    let (outcome, _) = net.fetch(&bytes(2_000_000), |net| {
        if restart_at.take_if(|at| *at <= net.time).is_some() {
            net.restart(0);
            net.publish(1);
        }
    });
    assert!(outcome == Letter::NoAnswer && net.time < secs(15 + 500 + 10));

    net.post(1, Reply::Ask(vec![1]));
    net.remove_peer(1, 0);
    net.post(1, Reply::Ask(vec![2]));
    assert!(net.letters(1).ends_with(&[Letter::NoAnswer, Letter::NoAnswer]));
}

#[test]
fn a_slow_keeper_is_waited_for_and_its_answer_to_a_replaced_question_is_not_sent() {
    let mut net = star(1, 1);
    for question in 1..=3 {
        net.post(1, Reply::Ask(vec![question]));
        net.run(secs(40));
    }
    for question in [1, 3] {
        assert_eq!(net.questions(), [(net.fingerprint(1), vec![question])]);
        net.post(0, Reply::Answer(net.fingerprint(1), vec![question]));
        net.run(ms(50));
    }
    net.log.retain(|(.., it)| !matches!(it, Event::Letter(Letter::News(_))));
    assert_eq!(net.letters(1), [Letter::Answer(vec![3])]);
}

#[test]
fn a_follower_gets_five_answers_a_second() {
    let mut net = star(1, 1);
    net.path.latency = ms(1);
    let mut answers = 0;
    while net.time < secs(10) {
        assert_eq!(net.fetch(b"x", |_| {}).0, Letter::Answer(b"x".into()));
        answers += 1;
    }
    assert!((50..=60).contains(&answers), "{answers}");
}

#[test]
fn the_keeper_has_eight_questions_at_most_and_large_answers_give_way_to_small_ones() {
    let mut net = star(1, 12);
    (1..=12).for_each(|host| net.post(host, Reply::Ask(vec![host as u8])));
    net.run(ms(200));
    net.cut();
    let mut asked = net.questions();
    assert_eq!(asked.len(), 8);
    for turn in 0..12 {
        let len = if turn < 10 { MAX_ANSWER } else { 100_000 };
        net.post(0, Reply::Answer(asked[turn].0, vec![0; len]));
        asked.extend(net.questions());
        assert!(net.tables(0).answer_bytes <= 64 << 20);
    }
    assert_eq!(net.tables(0).answer_bytes, 7 * MAX_ANSWER + 200_000);
    net.run(secs(15));
    assert_eq!(net.tables(0).answer_bytes, 0);
}

#[test]
fn notes_that_do_not_fit_their_senders_role_are_refused() {
    let mut net = star(1, 1);
    assert!(net.ping(1, 0));
    net.log.clear();
    for (kind, from) in [(11, 1), (15, 1), (12, 0), (13, 0), (14, 0)] {
        net.send_plaintext(from, 1 - from, &[&[1, kind, 37, 0][..], &[9; 37]].concat());
        net.run(Duration::from_millis(50));
    }
    assert_eq!([0, 1].map(|host| net.drops(host, DropReason::BadNote)), [2, 3]);
    assert!(net.letters(0).is_empty() && net.letters(1).is_empty());
}

#[test]
fn answers_that_are_pulled_slowly_give_way_to_a_new_one() {
    let mut net = star(1, 9);
    net.path.latency = secs(1);
    (1..=8).for_each(|host| net.post(host, Reply::Ask(vec![1])));
    net.run(secs(6));
    for (from, _) in net.questions() {
        net.post(0, Reply::Answer(from, vec![0; MAX_ANSWER]));
    }
    net.run(secs(30));
    net.post(9, Reply::Ask(vec![1]));
    net.run(secs(6));
    assert_eq!(net.tables(0).answer_bytes, 8 * MAX_ANSWER);
    net.post(0, Reply::Answer(net.fingerprint(9), vec![0; MAX_ANSWER - 1]));
    assert_eq!(net.tables(0).answer_bytes, 8 * MAX_ANSWER - 1);
}

#[test]
fn a_follower_that_took_an_edition_which_was_never_named_is_told_the_current_one_again() {
    let mut net = star(1, 1);
    assert!(net.ping(1, 0));
    net.log.clear();
    net.configure(1, 0, |it| it.edition = Some(edition(2)));
    net.run(secs(60));
    assert_eq!(net.letters(1), [Letter::News(edition(1))]);
}
