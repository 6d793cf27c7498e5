//! The invariants, judged from the wire and the config alone, never from what a core says of itself.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use pqwg_proto::{Psk, RekeyAfter};

use crate::datagram::OFFER_LEN;
use crate::{Datagram, Event, Host, HostId, Kind, Network, Tally, secs};

/// Orders events that happen at the same virtual time.
type Tick = u64;

#[derive(Default)]
pub(crate) struct Checker {
    pub(crate) tally: Tally,
    /// Packets that were offered and not yet delivered, with their senders.
    pub(crate) undelivered: BTreeMap<Vec<u8>, HostId>,
    /// When any host last sent anything.
    pub(crate) last_sent: Duration,
    tick: Tick,
    hellos: BTreeMap<u32, Hello>,
    /// By the responder's index.
    answers: BTreeMap<u32, Answer>,
    /// For each initiator's index, the responder's index that it chose.
    chosen: BTreeMap<u32, u32>,
    nonces: BTreeSet<(u32, u64)>,
    keystreams: BTreeSet<[u8; 12]>,
    last_arrival: Option<Datagram>,
    /// When a host last had to erase its sessions with a peer.
    revoked: BTreeMap<(HostId, HostId), Tick>,
    /// Every time that a host changed its psk for a peer.
    psk_changes: BTreeSet<(HostId, HostId, Tick)>,
}

struct Hello {
    host: HostId,
    tick: Tick,
    psks: BTreeMap<HostId, Psk>,
}

struct Answer {
    initiator_index: u32,
    psks_agree: bool,
    initiator: End,
    responder: End,
}

/// One side's part in a handshake.
#[derive(Clone, Copy)]
struct End {
    host: HostId,
    /// When it sent its hello or response.
    began: Tick,
    /// When the response or a confirmation first reached it.
    confirmed: Option<Tick>,
    born: Option<Duration>,
}

impl Checker {
    /// Notes that `host` is about to erase all that it shares with `peer`.
    pub(crate) fn revoke(&mut self, host: HostId, peer: HostId) {
        self.revoked.insert((host, peer), self.tick);
    }

    /// Notes that `host` is about to change its psk for `peer`.
    pub(crate) fn change_psk(&mut self, host: HostId, peer: HostId) {
        self.psk_changes.insert((host, peer, self.tick));
    }

    /// Takes the network's log, which must hold no more than one step's events.
    pub(crate) fn check(&mut self, net: &mut Network) {
        self.tally.steps += 1;
        for (_, host, event) in std::mem::take(&mut net.log) {
            self.tick += 1;
            match event {
                Event::Offered(packet) => drop(self.undelivered.insert(packet, host)),
                Event::Sent(datagram) => self.sent(net, host, &datagram),
                Event::Arrived(datagram) => self.arrived(host, datagram),
                Event::Delivered(packet) => self.delivered(net, host, &packet),
                Event::Established => self.tally.sessions += 1,
                Event::Trouble(_)
                | Event::PathChanged
                | Event::Disconnected
                | Event::Rejected(_)
                | Event::Letter(_)
                | Event::Exported(_) => {}
            }
        }
        net.hosts.iter().for_each(check_tables);
    }

    fn sent(&mut self, net: &Network, host: HostId, datagram: &Datagram) {
        self.tally.datagrams += 1;
        let began = self.tick;
        match datagram.kind() {
            Kind::Hello => {
                let peers = net.hosts[host].peers.iter();
                let psks = peers.map(|(&id, peer)| (id, peer.settings.psk.clone())).collect();
                self.hellos.entry(datagram.sender()).or_insert(Hello { host, tick: began, psks });
            }
            Kind::Response => {
                let hello = self.hellos.get(&datagram.receiver()).expect("unearned reply");
                let config = net.hosts[host].peers.get(&hello.host).expect("unearned reply");
                let psk = &config.settings.psk;
                let end = |host, began, born| End { host, began, confirmed: None, born };
                self.answers.entry(datagram.sender()).or_insert(Answer {
                    initiator_index: datagram.receiver(),
                    psks_agree: hello.psks.get(&host) == Some(psk) && *psk != Psk::Awaited,
                    initiator: end(hello.host, hello.tick, None),
                    responder: end(host, began, Some(net.time)),
                });
            }
            Kind::Data | Kind::Note | Kind::Keepalive => self.sealed(net, host, datagram),
            Kind::Cookie => self.tally.cookies += 1,
            Kind::Conf => {}
            Kind::Junk => panic!("host {host} sent junk"),
        }
        let longest = if datagram.is_transport() { 1452 } else { 1232 };
        assert!(datagram.bytes.len() <= longest, "oversized datagram");
        self.last_sent = net.time;
    }

    fn sealed(&mut self, net: &Network, host: HostId, datagram: &Datagram) {
        let index = datagram.receiver();
        // The two ciphers share one counter. Packets of one size begin alike, and so do Offers,
        // so equal ciphertext means an equal key and nonce.
        let is_fresh = self.nonces.insert((index, datagram.counter()))
            && self.keystreams.insert(datagram.field(16));
        assert!(is_fresh, "nonce reuse: host {host} sealed twice with one key and counter");

        // An initiator sends as soon as it accepts a response, so this is when its session began.
        if let Some(answer) = self.answers.get_mut(&index) {
            answer.initiator.born.get_or_insert(net.time);
            let chosen = *self.chosen.entry(answer.initiator_index).or_insert(index);
            assert_eq!(chosen, index, "two sessions came of one hello");
        }
        let (ours, theirs) = self.session(index).expect("unconfirmed: data for no session");
        self.check_use(net, ours, theirs.host, secs(5));

        let is_offer = datagram.bytes.len() == OFFER_LEN;
        let is_new = datagram.is_aes() || datagram.kind() == Kind::Note;
        let is_classic = !net.hosts[host].peers[&theirs.host].key.protocol().is_post_quantum();
        let is_unwanted = is_classic || (net.hosts[theirs.host].lacks_notes && !is_offer);
        assert!(!(is_new && is_unwanted), "notes: host {host} sent one to a peer that takes none");
        assert!(!datagram.is_aes() || net.hosts[host].allows_aes, "cipher: AES against the config");
        self.tally.notes += u64::from(datagram.kind() == Kind::Note);
    }

    fn arrived(&mut self, host: HostId, datagram: Datagram) {
        let end = match datagram.kind() {
            Kind::Response => self.answers.get_mut(&datagram.sender()).map(|it| &mut it.initiator),
            Kind::Conf | Kind::Data | Kind::Note | Kind::Keepalive => {
                self.answers.get_mut(&datagram.receiver()).map(|it| &mut it.responder)
            }
            _ => None,
        };
        if let Some(end) = end.filter(|end| end.host == host) {
            end.confirmed.get_or_insert(self.tick);
        }
        self.last_arrival = Some(datagram);
    }

    fn delivered(&mut self, net: &Network, host: HostId, packet: &[u8]) {
        self.tally.packets += 1;
        let sender = self.undelivered.remove(packet).expect("delivered twice, or never sent");
        let owner = net.hosts[host].routes.get(&packet[15].into());
        assert_eq!(owner, Some(&sender), "wrong source: host {host} took another's address");

        let index = self.last_arrival.as_ref().unwrap().receiver();
        let (theirs, ours) = self.session(index).unwrap();
        assert_eq!((theirs.host, ours.host), (sender, host), "wrong source: another's session");
        self.check_use(net, ours, sender, Duration::ZERO);
    }

    /// The sending and the receiving end of transport data for `index`.
    fn session(&self, index: u32) -> Option<(End, End)> {
        let answer = self.answers.get(self.chosen.get(&index).unwrap_or(&index))?;
        assert!(answer.psks_agree, "revoked: a session came of two different psks");
        Some(if index == answer.initiator_index {
            (answer.responder, answer.initiator)
        } else {
            (answer.initiator, answer.responder)
        })
    }

    fn check_use(&self, net: &Network, end: End, peer: HostId, margin: Duration) {
        let End { host, began, .. } = end;
        let confirmed = end.confirmed.expect("unconfirmed: a session was used too early");

        let revoked = self.revoked.get(&(host, peer)).is_some_and(|&tick| tick >= began);
        let mut changes = self.psk_changes.range((host, peer, began)..(host, peer, confirmed));
        assert!(!revoked, "revoked: host {host} used a session that it should have erased");
        assert!(changes.next().is_none(), "revoked: host {host} finished an old psk's handshake");

        let age = net.time - end.born.unwrap();
        let expiry = expiry(net.hosts[host].peers[&peer].settings.rekey_after);
        assert!(age + margin < expiry, "expired key: host {host} used a session aged {age:?}");
    }
}

fn expiry(rekey_after: RekeyAfter) -> Duration {
    secs(u64::from(rekey_after.as_secs()) + 60)
}

fn check_tables(host: &Host) {
    let (tables, peers) = (host.device.occupancy(), host.peers.len());
    // Besides its pending entries, a peer has at most an initiation and two sessions.
    let bounded = tables.indices <= tables.pending + 3 * peers
        && tables.pending <= 65_536
        && tables.inbox <= 4096
        && tables.partial_messages <= 4096
        && tables.tasks <= 2048 + 2 * peers + host.threads
        && tables.rate_limited_sources <= 8192
        && tables.staged_bytes <= 1024 * 1420 * peers
        && tables.queued_bytes <= 6 << 20
        && tables.unjoined_bytes <= 16 * 1420 * peers;
    assert!(bounded, "table bound: {tables:?} with {peers} peers");
}
