//! Machines that join a server, through loss, kills, replays and a thief's forgeries.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use chacha20poly1305::{AeadInOut, KeyInit, XChaCha20Poly1305};
use pqwg_proto::joining::{
    Claim, Door, Doors, Failure, Invitation, InvitationSecret, Joiner, Refusal, Welcome,
};
use pqwg_proto::{
    Fingerprint, NetworkKey, NetworkSigner, Path, PrivateKey, Protocol, PublicKey, Reply, Suite,
};

use crate::{Datagram, Event, HostId, Network, ms, secs};

/// All guests run on this host.
pub(crate) const GUESTS: HostId = 0;
pub(crate) const SERVER: HostId = 1;
const ELSEWHERE: ([u8; 4], u16) = ([203, 0, 113, 1], 1);

/// A server with one invitation, a model of its keeper, and those who hold the line.
pub(crate) struct Party {
    pub(crate) net: Network,
    pub(crate) invitation: Invitation,
    pub(crate) guests: Vec<Guest>,
    /// The server's config: the keys that it has admitted, and how many it may.
    pub(crate) admitted: Vec<PublicKey>,
    pub(crate) uses: usize,
    pub(crate) signer: NetworkSigner,
    pub(crate) keeper_is_busy: bool,
    secret: InvitationSecret,
    doors: Doors,
    read: usize,
}

pub(crate) struct Guest {
    key: PrivateKey,
    joiner: Option<Joiner>,
    pub(crate) outcome: Option<Result<Welcome, Failure>>,
}

impl Party {
    pub(crate) fn new(seed: u64, suite: Suite, guests: u8, uses: usize) -> Self {
        let (net, secret) = (Network::new(seed, 2), InvitationSecret::from_bytes([1; 32]));
        let signer = NetworkKey::from_bytes([2; 32]).signer().unwrap();
        let (endpoints, expires) =
            (["udp", "ws"].map(String::from), net.now(SERVER).unix + secs(3600));
        let invitation =
            Invitation::new(endpoints.into(), suite, signer.pin(), expires, secret.clone())
                .unwrap();
        let guest =
            |byte| Guest { key: PrivateKey::from_bytes([byte; 32]), joiner: None, outcome: None };
        let mut party = Self {
            doors: Doors { doors: vec![Door::new(&secret, suite, expires)], ..Doors::default() },
            guests: (0..guests).map(guest).collect(),
            admitted: Vec::new(),
            keeper_is_busy: false,
            read: 0,
            net,
            invitation,
            uses,
            signer,
            secret,
        };
        party.restart_server();
        party
    }

    pub(crate) fn restart_server(&mut self) {
        self.net.restart(SERVER);
        self.net.hosts[SERVER].claims.clear();
        self.net.rng.fill(&mut self.doors.challenge.0);
        self.post(Reply::Doors(self.doors.clone()));
    }

    /// Starts a guest, or kills it and starts it again with the key that it has stored.
    pub(crate) fn start(&mut self, guest: usize) {
        let (now, mut rng, this) =
            (self.net.now(GUESTS), self.net.rng.fork(), &mut self.guests[guest]);
        let entropy = move || std::array::from_fn(|_| rng.u8(..));
        this.joiner = Some(Joiner::new(now, &self.invitation, &this.key, entropy).unwrap());
        this.outcome = None;
    }

    pub(crate) fn run(&mut self, duration: Duration) {
        let end = self.net.time + duration;
        loop {
            self.serve();
            let joiners = self.guests.iter().flat_map(|guest| &guest.joiner);
            let due = joiners.map(Joiner::deadline).min().map_or(end, |due| due.min(end));
            if !self.net.step(due) && self.net.time >= end {
                return;
            }
        }
    }

    /// The datagrams that a host has sent.
    pub(crate) fn sent(&self, host: HostId) -> impl Iterator<Item = &Datagram> + Clone {
        self.net.log.iter().filter_map(move |(_, by, event)| match event {
            Event::Sent(datagram) if *by == host => Some(datagram),
            _ => None,
        })
    }

    #[cfg(test)]
    pub(crate) fn challenge(&self) -> pqwg_proto::joining::Challenge {
        self.doors.challenge
    }

    /// Seals any plaintext as a request or an answer, as a worker or a thief can, and delivers it.
    pub(crate) fn forge(&mut self, to: HostId, plain: &[u8]) {
        let (door, mut plain) = (&self.doors.to_bytes()[16..], plain.to_vec());
        let (kind, key) = if to == SERVER { (0x15, &door[16..48]) } else { (0x16, &door[48..80]) };
        if to == SERVER {
            plain.resize(1232 - 60, 0);
        }
        let (header, nonce) = ([&[kind, 0, 0, 0], &door[..16]].concat(), [7; 24]);
        let tag = XChaCha20Poly1305::new_from_slice(key)
            .unwrap()
            .encrypt_inout_detached((&nonce).into(), &header, plain.as_mut_slice().into())
            .unwrap();
        self.inject_from_elsewhere(to, [&header[..], &nonce, &plain, &tag].concat());
    }

    /// What a request says, to one who holds the invitation.
    pub(crate) fn open(&self, request: &Datagram) -> Vec<u8> {
        let (header, rest) = request.bytes.split_at(20);
        let (nonce, rest) = rest.split_first_chunk::<24>().unwrap();
        let (sealed, tag) = rest.split_last_chunk::<16>().unwrap();
        let mut plain = sealed.to_vec();
        XChaCha20Poly1305::new_from_slice(&self.doors.to_bytes()[32..64])
            .unwrap()
            .decrypt_inout_detached(nonce.into(), header, plain.as_mut_slice().into(), tag.into())
            .unwrap();
        plain
    }

    pub(crate) fn inject_from_elsewhere(&mut self, to: HostId, bytes: Vec<u8>) {
        let (from, to) = (SocketAddr::from(ELSEWHERE), self.net.hosts[to].address);
        self.net.inject(&Datagram { from, to, bytes });
    }

    fn serve(&mut self) {
        while !self.keeper_is_busy
            && let Some(claim) = self.net.hosts[SERVER].claims.pop()
        {
            self.judge(&claim);
        }
        let (now, paths) = (self.net.now(GUESTS), self.paths());
        for (_, host, event) in
            &self.net.log[std::mem::replace(&mut self.read, self.net.log.len())..]
        {
            let (GUESTS, Event::Arrived(datagram)) = (*host, event) else { continue };
            for guest in &mut self.guests {
                let Some(joiner) = &mut guest.joiner else { continue };
                guest.outcome =
                    joiner.receive(now, datagram.is_websocket().into(), &datagram.bytes);
                guest.joiner.take_if(|_| guest.outcome.is_some());
            }
        }
        for joiner in self.guests.iter_mut().flat_map(|guest| &mut guest.joiner) {
            for (endpoint, datagram) in joiner.poll(now) {
                self.net.send_datagram(GUESTS, paths[endpoint], datagram);
            }
            assert!(joiner.deadline() > now.monotonic, "busy loop");
        }
    }

    fn judge(&mut self, claim: &Claim) {
        let suite = self.invitation.suite();
        let key = claim.key(&self.secret, suite, self.doors.challenge);
        if self.admitted.len() < self.uses {
            self.admitted.extend(key.clone().filter(|key| !self.admitted.contains(key)));
        }
        let verdict = match key {
            None => claim.refuse(Refusal::Key),
            Some(key) if !self.admitted.contains(&key) => claim.refuse(Refusal::Used),
            Some(key) => {
                let own = self.net.hosts[SERVER].public_key(Protocol::PostQuantum(suite));
                let coins = std::array::from_fn(|_| self.net.rng.u8(..));
                claim.welcome(key.fingerprint(), (&own, "vpn"), &self.signer, &coins)
            }
        };
        self.post(Reply::Verdict(verdict));
    }

    pub(crate) fn post(&mut self, reply: Reply) {
        let now = self.net.now(SERVER);
        self.net.hosts[SERVER].device.post(now, reply);
        self.net.poll(SERVER);
    }

    fn paths(&self) -> [Path; 2] {
        [Path::udp(self.net.hosts[SERVER].address), Network::websocket_to(SERVER)]
    }

    fn id(&self, guest: &Guest) -> Fingerprint {
        guest.key.public_key(self.invitation.suite()).unwrap().fingerprint()
    }

    fn check(&self) {
        let ids: BTreeSet<_> = self.admitted.iter().map(PublicKey::fingerprint).collect();
        let own: BTreeMap<_, _> = self.guests.iter().map(|it| (self.id(it), &it.outcome)).collect();
        assert!(ids.iter().all(|id| own.contains_key(id)), "a key that nobody vouched for");
        let server =
            self.net.hosts[SERVER].public_key(Protocol::PostQuantum(self.invitation.suite()));
        for (id, outcome) in own {
            let Some(Ok(welcome)) = outcome else { continue };
            assert!(ids.contains(&id), "a welcome without admission");
            assert!(
                welcome.server_key == server && welcome.psk == self.secret.psk(id),
                "an impostor"
            );
        }
        let arrived = self.net.log.iter().filter(|it| matches!(it, (_, SERVER, Event::Arrived(_))));
        assert!(self.sent(SERVER).count() <= arrived.count(), "more answers than requests");
        assert!(self.sent(SERVER).all(|answer| answer.bytes.len() <= 1232), "a large answer");
        assert!(self.net.hosts[SERVER].device.occupancy().joining_bytes <= 2 << 20, "table bound");
    }
}

/// Lets three machines race for an invitation through the mishaps of `script`. On a mended network
/// it must then have exactly as many peers as uses, and the others must be told so.
pub fn simulate_joining(script: &[u8]) {
    let uses = 1 + script.len() % 2;
    let mut party = Party::new(1, Suite::default(), 3, uses);
    for &[what, how, much] in script.as_chunks().0 {
        let chance = f64::from(how) / 400.0;
        let recorded = |party: &Party, host| {
            let sent: Vec<_> = party.sent(host).collect();
            sent.iter().rev().nth(usize::from(how % 16)).map(|&it| it.clone())
        };
        match what % 12 {
            0..=2 => party.start(usize::from(how % 3)),
            3 => party.restart_server(),
            4 => (party.net.path.loss, party.net.path.duplication) = (chance, chance / 2.0),
            5 => party.net.path.jitter = ms(u64::from(how).pow(2) / 8),
            6 => party.net.lose = Box::new(move |it| how & 1 == 1 && !it.is_websocket()),
            7 => party.keeper_is_busy = how & 1 == 1,
            8 => {
                let (from, to) = if much & 1 == 1 { (GUESTS, SERVER) } else { (SERVER, GUESTS) };
                recorded(&party, from)
                    .inspect(|it| party.inject_from_elsewhere(to, it.bytes.clone()));
            }
            9 | 10 => {
                // It keeps a real attempt, and a counter that is still good.
                let Some(request) = recorded(&party, GUESTS) else { continue };
                let mut plain = party.open(&request);
                plain[16] = plain[16].wrapping_add(40);
                let to = if what % 12 == 9 { SERVER } else { GUESTS };
                let kind_at = if to == SERVER { 36 } else { 20 };
                plain[kind_at..][..7].copy_from_slice(&[
                    much % 6,
                    how / 64,
                    0,
                    how,
                    much / 8,
                    0,
                    0,
                ]);
                party.forge(to, &plain);
            }
            _ => party.run(secs((how % 12).into())),
        }
        party.run(ms((much % 64).into()));
    }
    party.check();

    party.net.path = crate::Quality { latency: ms(10), ..Default::default() };
    party.net.lose = Box::new(|_| false);
    party.keeper_is_busy = false;
    (0..3).for_each(|guest| party.start(guest));
    party.run(secs(20));
    party.check();
    let outcomes = party.guests.iter().map(|guest| guest.outcome.clone().expect("no outcome"));
    let refusals: Vec<_> = outcomes.filter_map(Result::err).collect();
    assert_eq!(refusals, vec![Failure::Refused(Refusal::Used); 3 - uses]);
}
