//! Two stacks joined by a simulated link, in virtual time, for the tests and the fuzzer.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::{Batch, Event, Flow, MAX_CONNECTIONS, Stack};

pub(super) const PORT: u16 = 80;

/// The stream's bytes repeat with this period, which no block or segment shares.
const PERIOD: usize = 251;
const STEP: usize = 64 << 10;

/// What the socket to a local reader holds.
const SOCKET_BUFFER: usize = 2 << 20;

/// What the link does with a packet from this side, at this time: the delay of each copy that arrives.
pub(super) type Link<'a> = Box<dyn FnMut(usize, Duration, &mut Vec<u8>) -> Vec<Duration> + 'a>;

/// Side 0 calls, and side 1 answers.
pub(super) struct World<'a> {
    pub(super) now: Duration,
    pub(super) stacks: [Stack; 2],
    pub(super) programs: [Vec<Program>; 2],
    /// What side 1 does with a call.
    pub(super) answer: Option<Plan>,
    pub(super) link: Link<'a>,
    /// Whether the link changes packets, so that the streams prove nothing.
    pub(super) is_forged: bool,
    pub(super) server: SocketAddr,
    in_transit: BTreeMap<(Duration, u64), (usize, Vec<u8>)>,
    serial: u64,
    pattern: Vec<u8>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Plan {
    /// It closes its half after this many bytes.
    pub(super) sends: usize,
    /// Whether it sends only after the other's stream has ended.
    pub(super) waits: bool,
    /// It reads no more than this many bytes.
    pub(super) pauses_at: Option<usize>,
}

/// An application at one end of a connection.
pub(super) struct Program {
    pub(super) plan: Plan,
    pub(super) flow: Flow,
    pub(super) sent: usize,
    pub(super) received: usize,
    is_closed: bool,
    has_read_all: bool,
    /// Set when it has let go of the connection.
    pub(super) outcome: Option<Result<(), ErrorKind>>,
}

impl<'a> World<'a> {
    pub(super) fn new(is_v6: bool, link: Link<'a>) -> Self {
        let address = |side: u8| match is_v6 {
            true => [0xfd00, 0, 0, 0, 0, 0, 0, u16::from(side) + 1].into(),
            false => std::net::IpAddr::from([10, 0, 0, side + 1]),
        };
        let stack = |side: u8| Stack {
            secret: [side.into(); 2],
            ..Stack::new(vec![address(side).into()], 1420, [PORT, PORT + 1].into(), MAX_CONNECTIONS)
        };
        Self {
            now: Duration::ZERO,
            stacks: [0, 1].map(stack),
            programs: Default::default(),
            answer: Some(Plan::default()),
            link,
            is_forged: false,
            server: (address(1), PORT).into(),
            in_transit: BTreeMap::new(),
            serial: 0,
            pattern: (0..STEP + PERIOD).map(|at| (at % PERIOD) as u8).collect(),
        }
    }

    /// Returns false if the stack is full.
    pub(super) fn call(&mut self, plan: Plan) -> bool {
        let flow = self.stacks[0].connect(self.now, self.server);
        self.programs[0].extend(flow.map(|flow| Program::new(flow, plan)));
        flow.is_some()
    }

    /// Runs for this long, or until nothing is left to happen.
    pub(super) fn run(&mut self, span: Duration) {
        let (end, mut batch, mut scratch) = (self.now + span, Batch::default(), vec![0; STEP]);
        loop {
            while let Some(due) = self.in_transit.first_entry().filter(|it| it.key().0 <= self.now)
            {
                let (side, packet) = due.remove();
                self.stacks[side].receive(self.now, &packet);
            }
            for side in [0, 1] {
                while self.transmit(side, &mut batch) | self.run_programs(side, &mut scratch) {}
            }
            let arrival = self.in_transit.keys().next().map(|&(at, _)| at);
            let next = self.stacks.iter().filter_map(Stack::deadline).chain(arrival).min();
            let Some(next) = next else { return };
            // Timers and batches are no finer than this in real life.
            self.now = next.max(self.now + Duration::from_millis(1)).min(end);
            if self.now == end {
                return;
            }
        }
    }

    /// Whether both stacks have forgotten every connection, and hold no memory and no timer.
    pub(super) fn is_clean(&self) -> bool {
        let is_clean =
            |it: &Stack| it.sockets.is_empty() && it.timers.is_empty() && it.pool.used() == 0;
        self.stacks.iter().all(is_clean)
    }

    fn transmit(&mut self, side: usize, batch: &mut Batch) -> bool {
        self.stacks[side].transmit(self.now, batch);
        for packet in batch.packets() {
            assert!(
                self.is_forged || packet.len() <= 1420 && super::packet::parse(packet).is_some()
            );
            let mut packet = packet.to_vec();
            for delay in (self.link)(side, self.now, &mut packet) {
                self.serial += 1;
                self.in_transit.insert((self.now + delay, self.serial), (1 - side, packet.clone()));
            }
        }
        !batch.is_empty()
    }

    /// Returns whether any did something.
    fn run_programs(&mut self, side: usize, scratch: &mut [u8]) -> bool {
        let (stack, now, mut acted) = (&mut self.stacks[side], self.now, false);
        while let Poll::Ready(flow) = stack.poll_offer(Waker::noop()) {
            acted = true;
            match self.answer {
                Some(plan) => {
                    stack.answer(now, flow);
                    self.programs[side].push(Program::new(flow, plan));
                }
                None => stack.release(flow),
            }
        }
        for program in self.programs[side].iter_mut().filter(|it| it.outcome.is_none()) {
            let pattern = Some(&*self.pattern).filter(|_| !self.is_forged);
            let step = program.read(stack, now, scratch, pattern);
            let step =
                step.and_then(|has_read| Ok(program.write(stack, &self.pattern)? | has_read));
            acted |= step != Ok(false);
            if step.is_err() || program.is_closed && program.has_read_all {
                program.outcome = Some(step.map(drop));
                stack.release(program.flow);
            }
        }
        acted
    }
}

impl Program {
    fn new(flow: Flow, plan: Plan) -> Self {
        Self {
            plan,
            flow,
            sent: 0,
            received: 0,
            is_closed: false,
            has_read_all: false,
            outcome: None,
        }
    }

    fn poll(&self, stack: &mut Stack, event: Event) -> Result<Option<usize>, ErrorKind> {
        match stack.poll(self.flow, event, Waker::noop()) {
            Poll::Ready(result) => result.map(Some),
            Poll::Pending => Ok(None),
        }
    }

    fn read(
        &mut self,
        stack: &mut Stack,
        now: Duration,
        scratch: &mut [u8],
        pattern: Option<&[u8]>,
    ) -> Result<bool, ErrorKind> {
        let left = self.plan.pauses_at.unwrap_or(usize::MAX) - self.received;
        if left == 0 || self.has_read_all || self.poll(stack, Event::Readable)?.is_none() {
            return Ok(false);
        }
        let len = stack.peek(self.flow, &mut scratch[..left.min(STEP)]);
        assert!(pattern.is_none_or(|it| scratch[..len] == it[self.received % PERIOD..][..len]));
        stack.consume(now, self.flow, len, SOCKET_BUFFER.min(left - len));
        (self.received, self.has_read_all) = (self.received + len, len == 0);
        Ok(true)
    }

    fn write(&mut self, stack: &mut Stack, pattern: &[u8]) -> Result<bool, ErrorKind> {
        if self.is_closed || self.plan.waits && !self.has_read_all {
            return Ok(false);
        }
        let Some(room) = self.poll(stack, Event::Writable)? else { return Ok(false) };
        let len = room.min(STEP).min(self.plan.sends - self.sent);
        stack.write(self.flow, &pattern[self.sent % PERIOD..][..len]);
        self.sent += len;
        if self.sent == self.plan.sends {
            stack.close(self.flow);
            self.is_closed = true;
        }
        Ok(true)
    }
}

/// Has each byte of `script` decide the fate of a packet. Streams arrive whole unless some were forged,
/// and in the end nothing is left.
pub fn follow_script(script: &[u8]) {
    use smoltcp::wire::{IpAddress, TcpPacket};

    let Some((&[options, up, down], mut fates)) = script.split_first_chunk() else { return };
    let [is_v6, is_forged, waits] = [1, 2, 4].map(|bit| options & bit != 0);
    let link = |_, _, packet: &mut Vec<u8>| {
        let mut next = || usize::from(fates.split_off_first().copied().unwrap_or(0xff));
        let millis = |millis: usize| Duration::from_millis(millis as u64);
        match next() {
            0..32 => vec![],
            32..64 => vec![millis(next()), millis(4 * next())],
            64..128 if is_forged => {
                let parsed = super::packet::parse(packet).map(|(flow, _)| flow);
                let (at, start) = (next() % packet.len(), if is_v6 { 40 } else { 20 });
                packet[at] ^= next() as u8;
                if let Some(flow) = parsed {
                    let [from, to] = [flow.remote, flow.local].map(|it| IpAddress::from(it.ip()));
                    TcpPacket::new_unchecked(&mut packet[start..]).fill_checksum(&from, &to);
                }
                vec![millis(10)]
            }
            _ => vec![millis(10)],
        }
    };
    let mut world = World::new(is_v6, Box::new(link));
    let [up, down] = [up, down].map(|size| usize::from(size).pow(2) * 3);
    (world.is_forged, world.answer) =
        (is_forged, Some(Plan { sends: down, waits, pauses_at: None }));
    world.stacks[1].receive(world.now, script);
    world.call(Plan { sends: up, ..Plan::default() });
    world.run(Duration::from_secs(3600));
    for (side, expected) in [(0, down), (1, up)] {
        for program in &world.programs[side] {
            assert!(is_forged || program.outcome.is_some());
            assert!(is_forged || program.outcome != Some(Ok(())) || program.received == expected);
        }
    }
    assert!(is_forged || world.is_clean());
}
