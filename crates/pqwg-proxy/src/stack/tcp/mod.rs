//! One TCP connection (RFC 9293): the handshake, the checks on each segment, and its end.
//!
//! Sequence numbers appear only here. The two halves count positions, which never wrap.

mod congestion;
mod ranges;
mod receiver;
mod sender;

use std::io::ErrorKind;
use std::time::Duration;

use smoltcp::wire::{TcpControl, TcpRepr, TcpSeqNumber};

use self::receiver::Receiver;
use self::sender::Sender;
use super::memory::Pool;
use super::packet::{Batch, Complaint, Flow};

const WINDOW_SHIFT: u8 = 8;
const DEFAULT_SEGMENT: u16 = 536;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY: Duration = Duration::from_secs(4);
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(30);

/// After this silence the other end is asked for a sign of life, and so again at each interval.
const KEEPALIVE: Duration = Duration::from_secs(300);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(60);
const SILENCE_LIMIT: Duration = Duration::from_secs(900);

/// Two confused ends must not answer each other without pause.
const CHALLENGE_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// We have sent a SYN.
    Calling,
    /// A SYN has come, and waits for the application's answer.
    Offered,
    /// We have answered it.
    Answering,
    /// Either half may have been closed since.
    Open,
    Failed(ErrorKind),
}

pub(super) struct Connection {
    flow: Flow,
    state: State,
    /// The sequence numbers of each direction's first byte.
    own_base: u32,
    other_base: u32,
    /// The longest segment that our device takes.
    own_segment: u16,
    /// `None` if windows are not scaled.
    other_shift: Option<u8>,
    has_sack: bool,
    sender: Sender,
    receiver: Receiver,
    /// What the other end's SYN said of segments.
    other_segment: u16,
    owes_ack: bool,
    heard_at: Duration,
    /// When the next SYN or keepalive goes.
    ask_at: Duration,
    next_challenge: Duration,
}

impl Connection {
    pub(super) fn call(now: Duration, flow: Flow, first_number: u32, mtu: u16) -> Self {
        Self {
            flow,
            state: State::Calling,
            own_base: first_number.wrapping_add(1),
            other_base: 0,
            own_segment: flow.segment_within(mtu),
            other_shift: Some(0),
            has_sack: true,
            sender: Sender::new(now, 0, 0, FIRST_RETRY),
            receiver: Receiver::new(now),
            other_segment: DEFAULT_SEGMENT,
            owes_ack: false,
            heard_at: now,
            ask_at: now,
            next_challenge: now,
        }
    }

    /// Makes a connection that has sent nothing into the one that `syn` asks for.
    pub(super) fn offered(mut self, syn: &TcpRepr) -> Self {
        self.take_syn(syn);
        Self { state: State::Offered, ..self }
    }

    pub(super) fn answer(&mut self, now: Duration) {
        if self.state == State::Offered {
            (self.state, self.heard_at, self.ask_at) = (State::Answering, now, now);
        }
    }

    pub(super) fn state(&self) -> State {
        self.state
    }

    /// `Ok(0)` is the end of the stream. What came before a failure is still read.
    pub(super) fn readable(&self) -> Option<Result<usize, ErrorKind>> {
        match (self.receiver.unread(), self.state) {
            (0, _) if self.receiver.has_ended() => Some(Ok(0)),
            (0, State::Failed(cause)) => Some(Err(cause)),
            (0, _) => None,
            (len, _) => Some(Ok(len)),
        }
    }

    pub(super) fn peek(&self, out: &mut [u8]) -> usize {
        self.receiver.peek(out)
    }

    pub(super) fn consume(&mut self, pool: &mut Pool, now: Duration, len: usize, assured: usize) {
        self.receiver.assure(assured);
        self.receiver.consume(pool, now, self.sender.rtt(), len);
    }

    pub(super) fn writable(&self, pool: &Pool) -> Option<Result<usize, ErrorKind>> {
        match self.state {
            State::Failed(cause) => Some(Err(cause)),
            State::Open => Some(self.sender.room(pool)).filter(|&room| room > 0).map(Ok),
            _ => None,
        }
    }

    pub(super) fn write(&mut self, pool: &mut Pool, bytes: &[u8]) {
        if self.state == State::Open {
            self.sender.write(pool, bytes);
        }
    }

    pub(super) fn is_delivered(&self) -> bool {
        self.sender.unacked().start >= self.sender.written()
    }

    pub(super) fn close(&mut self) {
        self.sender.close();
    }

    /// Whether both streams were taken to their end, though ours may not have arrived yet.
    pub(super) fn is_closing(&self) -> bool {
        self.state == State::Open && self.sender.is_closed() && self.readable() == Some(Ok(0))
    }

    /// Whether our stream has ended with not a byte in answer, as when a client gives up.
    pub(super) fn is_abandoned(&self) -> bool {
        self.sender.is_closed() && self.receiver.expected() == 0
    }

    pub(super) fn is_done(&self) -> bool {
        self.sender.is_done() && self.receiver.has_ended()
    }

    /// Frees its memory, and resets it unless it is over. Returns its last acknowledgement, if it ended well.
    pub(super) fn end(mut self, pool: &mut Pool, out: &mut Batch) -> Option<TcpRepr<'static>> {
        if self.state == State::Open && self.is_done() {
            self.receiver.discard(pool);
            return Some(self.header(pool, TcpControl::None));
        }
        self.abort(pool, out);
        None
    }

    /// Resets it, and drops even what was not read yet.
    pub(super) fn abort(&mut self, pool: &mut Pool, out: &mut Batch) {
        if !matches!(self.state, State::Calling | State::Failed(_)) {
            out.tcp(self.flow, &self.header(pool, TcpControl::Rst));
        }
        self.fail(pool, ErrorKind::QuotaExceeded);
        self.receiver.discard(pool);
        // Or a stream whose end had arrived would look whole.
        self.receiver = Receiver::new(self.heard_at);
    }

    /// Takes a segment. An answer that cannot wait for [`Self::transmit`] goes to `out`.
    pub(super) fn receive(
        &mut self,
        pool: &mut Pool,
        now: Duration,
        segment: &TcpRepr,
        out: &mut Batch,
    ) {
        let acks_syn = segment.ack_number == Some(number(self.own_base, 0));
        match (self.state, segment.control) {
            (State::Failed(_), _) => out.reset(self.flow, segment),
            (State::Calling, TcpControl::Rst) if acks_syn => {
                self.fail(pool, ErrorKind::ConnectionRefused);
            }
            (State::Calling, TcpControl::Syn) if acks_syn => {
                self.take_syn(segment);
                self.open(now, segment.window_len.into());
                self.owes_ack = true;
            }
            // The other end remembers an earlier connection between these ports.
            (State::Calling, _) if segment.ack_number.is_some() && !acks_syn => {
                out.reset(self.flow, segment);
                self.ask_at = self.ask_at.min(now + CHALLENGE_INTERVAL);
            }
            (State::Calling, _) | (State::Offered | State::Answering, TcpControl::Syn) => {}
            _ => self.receive_in_step(pool, now, segment, out),
        }
    }

    /// Takes an ICMP error about the segment with this sequence number.
    pub(super) fn complain(
        &mut self,
        pool: &mut Pool,
        sequence: TcpSeqNumber,
        complaint: Complaint,
    ) {
        match (self.state, complaint) {
            (State::Calling, Complaint::Unreachable(cause))
                if sequence + 1 == number(self.own_base, 0) =>
            {
                self.fail(pool, cause);
            }
            (State::Open, Complaint::TooBig(mtu))
                if self
                    .own_position(sequence)
                    .is_some_and(|at| self.sender.unacked().contains(&at)) =>
            {
                self.sender.limit_segments(self.flow.segment_within(mtu).into());
            }
            _ => {}
        }
    }

    /// Runs the timers, and sends what is due. Returns false if `out` filled up first.
    pub(super) fn transmit(&mut self, pool: &mut Pool, now: Duration, out: &mut Batch) -> bool {
        match self.state {
            State::Offered | State::Failed(_) => {}
            _ if now >= self.give_up_at() => self.fail(pool, ErrorKind::TimedOut),
            State::Open => return self.transmit_open(pool, now, out),
            _ if now >= self.ask_at => self.transmit_syn(pool, now, out),
            _ => {}
        }
        true
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        let own = self.ask_at.min(self.give_up_at());
        match self.state {
            State::Offered | State::Failed(_) => None,
            _ => Some(self.sender.deadline().map_or(own, |sender| sender.min(own))),
        }
    }

    fn take_syn(&mut self, syn: &TcpRepr) {
        self.other_base = (syn.seq_number + 1).0.cast_unsigned();
        (self.other_shift, self.has_sack) = (syn.window_scale, syn.sack_permitted);
        self.other_segment = syn.max_seg_size.unwrap_or(DEFAULT_SEGMENT);
    }

    fn open(&mut self, now: Duration, window: u64) {
        let rtt = now.saturating_sub(self.heard_at).min(FIRST_RETRY);
        self.sender =
            Sender::new(now, self.own_segment.min(self.other_segment).into(), window, rtt);
        (self.state, self.heard_at, self.ask_at) = (State::Open, now, now + KEEPALIVE);
    }

    fn fail(&mut self, pool: &mut Pool, cause: ErrorKind) {
        self.state = State::Failed(cause);
        self.sender.discard(pool);
    }

    fn give_up_at(&self) -> Duration {
        self.heard_at + if self.state == State::Open { SILENCE_LIMIT } else { HANDSHAKE_LIMIT }
    }

    /// Takes a segment once both ends' numbers are known, with the checks of RFC 5961.
    fn receive_in_step(
        &mut self,
        pool: &mut Pool,
        now: Duration,
        segment: &TcpRepr,
        out: &mut Batch,
    ) {
        let (expected, len) = (self.receiver.expected(), segment.segment_len() as u64);
        let start = position(self.other_base, expected, segment.seq_number)
            .filter(|&start| start <= self.receiver.promised() && start + len.max(1) > expected);
        let start = match (segment.control, start) {
            (TcpControl::Rst, Some(start)) if start == expected => {
                // Once both streams are whole, a reset only says that the other end has forgotten us.
                return if !self.is_done() {
                    self.fail(pool, ErrorKind::ConnectionReset)
                };
            }
            (TcpControl::Rst, None) => return,
            (TcpControl::Rst | TcpControl::Syn, _) => return self.challenge(now),
            (_, None) if len == 0 => return self.challenge(now),
            (_, None) => return self.owes_ack = true,
            (_, Some(start)) => start,
        };
        let Some(ack_number) = segment.ack_number else { return };
        let (acked, unacked) = (self.own_position(ack_number), self.sender.unacked());
        let window = u64::from(segment.window_len) << self.other_shift.unwrap_or(0);
        match (self.state, acked) {
            (State::Answering, Some(0)) => self.open(now, window),
            (State::Open, Some(acked)) if acked < unacked.start => {}
            (State::Open, Some(acked)) if acked <= unacked.end => {
                if !self.has_sack && len == 0 {
                    self.sender.on_bare_ack(acked, window);
                }
                let base = self.own_base;
                let at = |edge: u32| position(base, acked, TcpSeqNumber(edge.cast_signed()));
                let selected = (segment.sack_ranges.into_iter().flatten())
                    .filter_map(|(start, end)| Some(at(start)?..at(end)?))
                    .filter(|range| range.end <= unacked.end);
                self.sender.on_ack(pool, now, (acked, window), selected);
            }
            (State::Open, _) => return self.challenge(now),
            _ => return out.reset(self.flow, segment),
        }
        (self.heard_at, self.ask_at) = (now, now + KEEPALIVE);
        if len > 0 {
            let is_last = segment.control == TcpControl::Fin;
            let opens_gap = self.receiver.accept(pool, start, segment.payload, is_last);
            self.owes_ack = true;
            // One acknowledgement serves a whole batch, but it can name only three ranges.
            if opens_gap || !self.has_sack && self.receiver.has_gap() {
                self.acknowledge(pool, out);
            }
        }
    }

    fn challenge(&mut self, now: Duration) {
        if now >= self.next_challenge {
            (self.owes_ack, self.next_challenge) = (true, now + CHALLENGE_INTERVAL);
        }
    }

    fn transmit_syn(&mut self, pool: &Pool, now: Duration, out: &mut Batch) {
        self.ask_at = now + now.saturating_sub(self.heard_at).clamp(FIRST_RETRY, MAX_RETRY);
        let header = self.header(pool, TcpControl::Syn);
        let syn = TcpRepr {
            seq_number: header.seq_number - 1,
            ack_number: header.ack_number.filter(|_| self.state == State::Answering),
            window_scale: self.other_shift.map(|_| WINDOW_SHIFT),
            max_seg_size: Some(self.own_segment),
            sack_permitted: self.has_sack,
            ..header
        };
        out.tcp(self.flow, &syn);
    }

    fn transmit_open(&mut self, pool: &Pool, now: Duration, out: &mut Batch) -> bool {
        if self.sender.run_timers(now) || now >= self.ask_at {
            // A segment from just before the window must be answered.
            let seq_number = number(self.own_base, self.sender.unacked().start) - 1;
            out.tcp(self.flow, &TcpRepr { seq_number, ..self.header(pool, TcpControl::None) });
            self.ask_at = self.ask_at.max(now + KEEPALIVE_INTERVAL);
        }
        // Segments with data have no room for ranges.
        if self.owes_ack && self.receiver.has_gap() {
            self.acknowledge(pool, out);
        }
        while !out.is_full() {
            let Some(range) = self.sender.next_segment(now) else {
                if self.owes_ack || self.receiver.has_news(pool, self.own_shift()) {
                    self.acknowledge(pool, out);
                }
                return true;
            };
            let written = self.sender.written();
            let control = match range.end.cmp(&written) {
                std::cmp::Ordering::Less => TcpControl::None,
                std::cmp::Ordering::Equal => TcpControl::Psh,
                std::cmp::Ordering::Greater => TcpControl::Fin,
            };
            let seq_number = number(self.own_base, range.start);
            let header = TcpRepr { seq_number, ..self.header(pool, control) };
            let len = (range.end.min(written) - range.start) as usize;
            out.tcp_with(self.flow, &header, len, |payload| self.sender.read(range.start, payload));
            self.owes_ack = false;
        }
        false
    }

    fn acknowledge(&mut self, pool: &Pool, out: &mut Batch) {
        let mut header = self.header(pool, TcpControl::None);
        let edge = |at| number(self.other_base, at).0.cast_unsigned();
        let ranges = self.receiver.recent_ranges().filter(|_| self.has_sack);
        for (slot, range) in header.sack_ranges.iter_mut().zip(ranges) {
            *slot = Some((edge(range.start), edge(range.end)));
        }
        out.tcp(self.flow, &header);
        self.owes_ack = false;
    }

    fn header(&mut self, pool: &Pool, control: TcpControl) -> TcpRepr<'static> {
        let shift = if control == TcpControl::Syn { 0 } else { self.own_shift() };
        TcpRepr {
            ack_number: Some(number(self.other_base, self.receiver.expected())),
            window_len: self.receiver.tell_window(pool, shift),
            ..self.flow.header(control, number(self.own_base, self.sender.position()))
        }
    }

    fn own_shift(&self) -> u8 {
        self.other_shift.map_or(0, |_| WINDOW_SHIFT)
    }

    fn own_position(&self, sequence: TcpSeqNumber) -> Option<u64> {
        position(self.own_base, self.sender.unacked().start, sequence)
    }
}

fn number(base: u32, position: u64) -> TcpSeqNumber {
    TcpSeqNumber(base.wrapping_add(position as u32).cast_signed())
}

/// Of the positions that have this sequence number, the one nearest to `near`.
fn position(base: u32, near: u64, sequence: TcpSeqNumber) -> Option<u64> {
    near.checked_add_signed(sequence.0.wrapping_sub(number(base, near).0).into())
}
