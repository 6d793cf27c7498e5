//! Connects the state machines of [`crate::notes`] to a peer's traffic, sessions and timers.

use std::net::SocketAddr;
use std::time::Duration;

use super::{Connection, Permit};
use crate::notes::{
    Adoption, Features, Note, Offer, Offers, PathLimit, PathSize, Probes, Purpose, Silence,
    SilenceStep, SizeProbe, parts,
};
use crate::paths::{PathKind, Way};
use crate::session::{Session, SessionId};
use crate::time::Moment;
use crate::wire::TRANSPORT_OVERHEAD;
use crate::{Cipher, Dismissal, DropReason, Now, RekeyAfter};

/// Notes that may wait for the control plane, per peer.
const MAX_QUEUED: usize = 32;

#[derive(Default)]
pub(crate) struct Notes {
    /// What we accept. `None` if this peer gets no notes at all, as a classical one does not.
    features: Option<Features>,
    offers: Offers,
    pub(super) probes: Probes,
    pub(super) adoption: Adoption,
    silence: Silence,
    path_size: PathSize,
    /// Only UDP has a size to find.
    is_off_udp: bool,
    asks_own_address: bool,
    pub(crate) seen: Option<Box<Seen>>,
    queued: Vec<(Note<'static>, Via)>,
    /// Probes of ours that were answered.
    pub(crate) echoes: u64,
    /// When the last of the peer's unfinished wholes will have expired.
    pub(crate) wholes_expire_at: Option<Moment>,
    next_whole: u32,
}

/// What a hub's latest Echo said of us.
#[derive(Clone, Copy)]
pub(crate) struct Seen {
    pub(crate) at: Moment,
    pub(crate) address: Option<SocketAddr>,
}

/// The session and path of one datagram.
#[derive(Clone, Copy)]
pub(crate) struct Via {
    pub(crate) session: SessionId,
    pub(crate) path: Way,
}

impl Notes {
    /// Rule N2: whether the peer may be sent notes other than Offers.
    pub(crate) fn holds_offer(&self) -> bool {
        self.offers.held().is_some()
    }

    pub(crate) fn are_on(&self) -> bool {
        self.features.is_some()
    }

    pub(crate) fn rtt(&self) -> Option<Duration> {
        self.probes.measured_rtt().filter(|_| self.holds_offer())
    }

    /// The largest packet that one datagram carries to the peer, if that has been tried.
    pub(crate) fn path_mtu(&self) -> Option<usize> {
        let size = self.path_size.known().filter(|_| self.holds_offer() && !self.is_off_udp)?;
        Some(usize::from(size) - TRANSPORT_OVERHEAD)
    }

    pub(super) fn path_limit(&self) -> Option<PathLimit> {
        self.path_size.limit().filter(|_| self.holds_offer() && !self.is_off_udp)
    }

    pub(super) fn accepts(&self, feature: Features) -> bool {
        self.features.is_some_and(|features| features.has(feature))
    }

    pub(super) fn peers_features(&self) -> Option<Features> {
        self.offers.held().map(|offer| offer.features)
    }

    pub(crate) fn ask_how_we_are_seen(&mut self) {
        self.asks_own_address = self.holds_offer();
    }

    pub(crate) fn forget_path_probes(&mut self) {
        self.probes.forget(|purpose| matches!(purpose, Purpose::Path(_)));
    }

    pub(super) fn agreed_period(&self, ours: RekeyAfter) -> RekeyAfter {
        self.offers.agreed(ours)
    }

    /// Numbers for so many wholes, from the one returned.
    pub(super) fn take_whole_numbers(&mut self, count: usize) -> u32 {
        let next = self.next_whole.wrapping_add(count as u32);
        std::mem::replace(&mut self.next_whole, next)
    }

    pub(super) fn data_sent(&mut self, now: Moment) {
        if self.holds_offer() {
            self.silence.data_sent(now, self.probes.rtt());
        }
    }

    /// `size` is that of the largest datagram that the data needs, and `full_size` what the MTU allows.
    pub(super) fn size_used(&mut self, size: usize, full_size: usize) {
        if self.holds_offer() && !self.is_off_udp {
            self.path_size.data_sent(size, full_size);
        }
    }

    pub(super) fn packet_received(&mut self) {
        self.silence.end();
    }

    pub(super) fn session_made(&mut self, now: Moment, session: SessionId, initiated: bool) {
        self.offers.session_made(now);
        if initiated && self.are_on() {
            self.offers.ask(now, session);
        }
    }

    pub(super) fn no_session_left(&mut self) {
        self.offers.forget();
        self.stop_probing();
        (self.probes, self.queued) = Default::default();
    }

    pub(super) fn path_changed(&mut self, to: PathKind) {
        self.path_size.path_changed();
        self.is_off_udp = to != PathKind::Udp;
        if self.is_off_udp {
            self.path_size.pause();
        }
        self.probes.forget(|purpose| matches!(purpose, Purpose::Size(_) | Purpose::Path(_)));
    }

    pub(super) fn deadline(&self) -> Option<Moment> {
        if !self.queued.is_empty() || self.asks_own_address {
            return Some(Moment::ZERO);
        }
        let probes = [self.silence.deadline(), self.path_size.deadline()];
        probes.into_iter().chain([self.offers.deadline(), self.wholes_expire_at]).flatten().min()
    }

    /// Has the control plane send a note.
    pub(super) fn queue(&mut self, note: Note<'static>, via: Via) -> Result<(), DropReason> {
        if self.queued.len() >= MAX_QUEUED {
            return Err(DropReason::TooManyNotes);
        }
        self.queued.push((note, via));
        Ok(())
    }

    fn stop_probing(&mut self) {
        self.silence.end();
        self.path_size.pause();
        self.asks_own_address = false;
    }
}

impl Connection {
    /// Sets what our Offer says, and tells a peer that holds an older one.
    pub(crate) fn set_offer(
        &mut self,
        now: Moment,
        features: Option<Features>,
        period: RekeyAfter,
    ) {
        let old = self.own_offer();
        (self.notes.features, self.own_period) = (features, period);
        if !self.notes.accepts(Features::ADOPT) {
            self.notes.adoption.forget_agreement();
        }
        if let Some(session) = &self.sessions.current
            && self.own_offer() != old
            && self.notes.holds_offer()
        {
            self.notes.offers.ask(now, session.keys.id);
        }
    }

    /// Acts on a fresh and authentic note, which had this `counter`. Parts and relaying are
    /// left to the caller.
    pub(crate) fn take_note(
        &mut self,
        now: Now,
        via: Via,
        counter: u64,
        note: Note,
    ) -> Result<(), DropReason> {
        match note {
            // Rule N1: an Offer that wants an answer gets ours, which wants none.
            Note::Offer { wants_answer, offer } => {
                self.take_offer(now.monotonic, via.session, counter, offer);
                match self.own_offer().filter(|_| wants_answer) {
                    Some(offer) => {
                        self.notes.queue(Note::Offer { wants_answer: false, offer }, via)?
                    }
                    None => self.notes.offers.stop_asking(via.session),
                }
            }
            Note::Probe { id, .. } if self.notes.holds_offer() => {
                self.paths.probe_came(now.monotonic, via.path);
                self.notes.queue(Note::Echo { id, source: via.path.udp_address() }, via)?;
            }
            Note::Probe { .. } => {}
            Note::Echo { id, source } => self.take_echo(now, id, source),
            // Rule 16: a late one on an older session says nothing of the newer.
            Note::Goodbye(Some(why))
                if self.sessions.current.as_ref().is_some_and(|it| it.keys.id == via.session) =>
            {
                self.take_dismissal(now.monotonic, why);
            }
            Note::Goodbye(_) => self.close(via.session),
            Note::Part(_) => self.notes.wholes_expire_at = Some(now.monotonic + parts::LIFETIME),
            Note::Addresses { wants_answer, addresses } => {
                self.paths.addresses_came(now.monotonic, wants_answer, addresses.iter());
            }
            Note::Adopt(timestamp) => self.take_adopt(now.monotonic, via, timestamp)?,
            Note::Adopted => self.take_adopted(via.session),
            Note::Relay { .. } | Note::Relayed { .. } => {}
            Note::Current(_)
            | Note::Holds(_)
            | Note::Question { .. }
            | Note::Pull { .. }
            | Note::Piece(_) => {
                self.take_profile_note(now.monotonic, (via.session, counter), note)?;
            }
        }
        Ok(())
    }

    /// The notes that are due, each with the permit to send it.
    pub(crate) fn due_notes(
        &mut self,
        now: Moment,
        mut random_id: impl FnMut() -> u64,
    ) -> Vec<(Note<'static>, Permit)> {
        let mut due = std::mem::take(&mut self.notes.queued);
        if let Some(session) = self.notes.offers.poll(now)
            && let Some((offer, path)) = self.own_offer().zip(self.path())
        {
            due.push((Note::Offer { wants_answer: true, offer }, Via { session, path }));
        }
        for (purpose, len) in self.due_probes(now) {
            let Some(via) = self.data_via() else { break };
            let id = random_id();
            self.notes.probes.sent(now, id, purpose);
            due.push((Note::Probe { id, len }, via));
        }
        due.into_iter().filter_map(|(note, via)| self.permit_note(now, note, via)).collect()
    }

    /// Rule N8: a Goodbye for each live session, after which none of them sends again.
    pub(crate) fn say_goodbye(
        &mut self,
        now: Moment,
        why: Option<Dismissal>,
    ) -> Vec<(Note<'static>, Permit)> {
        let Some(path) = self.path().filter(|_| self.notes.holds_offer()) else { return vec![] };
        let sessions: Vec<_> = self.sessions.iter().map(|session| session.keys.id).collect();
        let last_word = |session| {
            let goodbye = self.permit_note(now, Note::Goodbye(why), Via { session, path });
            self.close(session);
            goodbye
        };
        sessions.into_iter().filter_map(last_word).collect()
    }

    /// Asks the peer for a sign of life: an Echo if it can send one, and else a handshake.
    pub(crate) fn probe_now(&mut self, now: Moment) {
        if self.may_probe(now) {
            self.notes.silence.probe_now(now);
        } else {
            self.want_handshake();
        }
    }

    /// Rule N9: a keepalive gets no answer, and so would not show that the peer or the path has gone.
    /// Returns whether a Probe goes in its place.
    pub(super) fn probe_as_keepalive(&mut self, now: Moment) -> bool {
        let may_probe = self.may_probe(now);
        if may_probe {
            self.notes.silence.probe_after_rest(now);
        }
        may_probe
    }

    fn may_probe(&self, now: Moment) -> bool {
        let may_send = |session: &Session| session.may_send(now, self.period());
        self.notes.holds_offer() && self.sessions.current.as_deref().is_some_and(may_send)
    }

    fn own_offer(&self) -> Option<Offer> {
        Some(Offer { features: self.notes.features?, rekey_after: self.own_period.as_secs() })
    }

    fn take_offer(&mut self, now: Moment, session: SessionId, counter: u64, offer: Offer) {
        let Some(session) = self.sessions.get_mut(session) else { return };
        // An Offer that a later one has overtaken is out of date.
        if session.peers_offer.is_none_or(|(latest, _)| latest < counter) {
            session.peers_offer = Some((counter, offer.features));
            self.notes.offers.hold(offer);
            self.notes.probes.rtt_is_at_most(session.age(now));
            self.note_following(offer.features);
        }
    }

    fn take_echo(&mut self, now: Now, id: u64, source: Option<SocketAddr>) {
        let Some(purpose) = self.notes.probes.echoed(now.monotonic, id) else { return };
        self.notes.echoes += 1;
        match purpose {
            Purpose::Size(probe) => {
                self.notes.path_size.echoed(now.monotonic, self.notes.probes.rtt(), probe);
            }
            Purpose::Path(probe) => {
                let leads = self.wins_ties;
                self.change_paths(|paths| paths.echoed(now.monotonic, probe, leads));
            }
            Purpose::OwnAddress => {
                self.notes.seen = Some(Seen { at: now.monotonic, address: source }.into());
            }
            Purpose::Silence => {
                self.notes.probes.forget(|purpose| purpose == Purpose::Silence);
                // Rule N7: probes move no endpoint, so only this tells the peer of a new NAT mapping.
                self.send_keepalive_now(now.monotonic);
                // The peer is there, so it may have been their size that kept the packets from it.
                self.notes.path_size.check_soon();
            }
        }
    }

    /// Rule N8: stops sending on a session, and cancels the timers that would.
    pub(super) fn close(&mut self, session: SessionId) {
        if let Some(session) = self.sessions.get_mut(session) {
            (session.is_closed, self.newly_closed) = (true, true);
        }
        self.cancel_reply_timers();
        self.notes.offers.stop_asking(session);
        self.notes.stop_probing();
    }

    /// Each with the length of its note, where 0 is the shortest.
    fn due_probes(&mut self, now: Moment) -> Vec<(Purpose, usize)> {
        if !self.notes.holds_offer() {
            self.notes.stop_probing();
        }
        let rtt = self.notes.probes.rtt();
        let sized = |probe| match probe {
            SizeProbe::Large { size } => {
                (Purpose::Size(probe), usize::from(size) - TRANSPORT_OVERHEAD)
            }
            SizeProbe::Small { .. } => (Purpose::Size(probe), 0),
        };
        let mut due: Vec<_> = self.notes.path_size.poll(now, rtt).into_iter().map(sized).collect();
        match self.notes.silence.poll(now, rtt) {
            Some(SilenceStep::Probe) => due.push((Purpose::Silence, 0)),
            Some(SilenceStep::GiveUp) => {
                self.give_up_on_session();
                self.paths.fell_silent(now);
            }
            None => {}
        }
        if std::mem::take(&mut self.notes.asks_own_address) {
            due.push((Purpose::OwnAddress, 0));
        }
        due
    }

    fn permit_note(
        &mut self,
        now: Moment,
        note: Note<'static>,
        via: Via,
    ) -> Option<(Note<'static>, Permit)> {
        let mut permit = self.take_counters(now, via, 1)?;
        if let Note::Offer { offer, .. } = note {
            if offer.features.has(Features::AES_256_GCM) {
                permit.keys.accept_aes();
            }
            permit.cipher = Cipher::ChaCha20Poly1305;
        }
        if !note.kind().only_measures() {
            self.authenticated_packet_sent(now);
        }
        Some((note, permit))
    }
}
