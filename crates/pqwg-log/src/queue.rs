//! The process's lines on their way out. One thread writes them, so only that one ever waits for a reader.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io::{self, Write};
use std::thread;
use std::time::{Duration, Instant};

use log::Level;
use nix::sys::signal::{SigSet, SigmaskHow};
use parking_lot::{Condvar, Mutex, MutexGuard};

const MAX_BYTES: usize = 256 << 10;
/// A write that has taken this long is not waited for.
const STALL: Duration = Duration::from_secs(1);
const FLUSH_LIMIT: Duration = Duration::from_secs(3);

type Sink = fn(Level, String);

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    stage: Stage::Direct,
    lines: VecDeque::new(),
    bytes: 0,
    max_bytes: MAX_BYTES,
    writing_since: None,
    dropped: 0,
    unreported: 0,
});
static CHANGED: Condvar = Condvar::new();

struct Queue {
    stage: Stage,
    lines: VecDeque<(Sink, Level, String)>,
    bytes: usize,
    max_bytes: usize,
    writing_since: Option<Instant>,
    dropped: u64,
    /// Those of `dropped` that no line has told of yet.
    unreported: u64,
}

#[derive(PartialEq)]
enum Stage {
    /// Each line is written at once, as a short command wants.
    Direct,
    Held,
    Started,
}

/// Writes a line to standard error.
pub fn say(text: impl Display) {
    send(|_, line| drop(io::stderr().write_all((line + "\n").as_bytes())), Level::Info, text);
}

/// Gives a line to `sink`. After [`hold`] or [`start`] this never waits, and drops what finds no room.
pub fn send(sink: Sink, level: Level, text: impl Display) {
    let (line, mut queue) = (text.to_string(), QUEUE.lock());
    if queue.stage == Stage::Direct {
        drop(queue);
        sink(level, line);
    } else if queue.bytes >= queue.max_bytes {
        queue.dropped += 1;
        queue.unreported += 1;
    } else {
        queue.push(sink, level, line);
        CHANGED.notify_all();
    }
}

/// From now on, lets at least so many bytes wait besides the usual.
pub fn make_room(bytes: usize) {
    let mut queue = QUEUE.lock();
    queue.max_bytes = queue.max_bytes.max(MAX_BYTES + bytes);
}

/// Keeps lines back until [`start`], for a process that must have no thread before it drops its privileges.
pub fn hold() {
    let mut queue = QUEUE.lock();
    if queue.stage == Stage::Direct {
        queue.stage = Stage::Held;
    }
}

/// Starts the thread that writes. The process must [`flush`] before it ends.
pub fn start() {
    let mut queue = QUEUE.lock();
    if queue.stage == Stage::Started {
        return;
    }
    // Signals are for the threads that expect them.
    let unblocked = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK);
    let writer = thread::Builder::new().name("pqwg-log".into()).spawn(|| {
        let mut queue = QUEUE.lock();
        loop {
            write_all(&mut queue);
            CHANGED.wait(&mut queue);
        }
    });
    let _ = unblocked.and_then(|mask| mask.thread_set_mask());
    queue.stage = if writer.is_ok() { Stage::Started } else { Stage::Direct };
    if writer.is_err() {
        write_all(&mut queue);
    }
}

/// Waits until every line is written, unless the reader has stopped or is very slow.
pub fn flush() {
    if QUEUE.lock().stage == Stage::Held {
        start();
    }
    let (end, mut queue) = (Instant::now() + FLUSH_LIMIT, QUEUE.lock());
    while !queue.lines.is_empty() || queue.writing_since.is_some() {
        let end = queue.writing_since.map_or(end, |since| end.min(since + STALL));
        if Instant::now() >= end {
            return;
        }
        CHANGED.wait_until(&mut queue, end);
    }
}

/// How many lines have found no room.
pub fn dropped() -> u64 {
    QUEUE.lock().dropped
}

fn write_all(queue: &mut MutexGuard<Queue>) {
    while let Some((sink, level, line)) = queue.lines.pop_front() {
        (queue.bytes, queue.writing_since) = (queue.bytes - line.len(), Some(Instant::now()));
        CHANGED.notify_all();
        MutexGuard::unlocked(queue, || sink(level, line));
        if queue.lines.is_empty() && queue.unreported > 0 {
            let count = std::mem::take(&mut queue.unreported);
            let notice =
                format!("pqwg: warning: the log was not read, and lost {count} of its lines");
            queue.push(sink, Level::Warn, notice);
        }
    }
    queue.writing_since = None;
    CHANGED.notify_all();
}

impl Queue {
    fn push(&mut self, sink: Sink, level: Level, line: String) {
        self.bytes += line.len();
        self.lines.push_back((sink, level, line));
    }
}
