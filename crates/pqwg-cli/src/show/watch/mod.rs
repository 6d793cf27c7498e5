//! `show --watch`: a table of peers that is renewed every second.

mod table;
mod terminal;

use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use pqwg_config::PeerStatus;
use pqwg_control::Client;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP, SIGWINCH};
use signal_hook::iterator::Signals;

use self::table::Table;
use self::terminal::{Key, Terminal};
use crate::output;

const INTERVAL: Duration = Duration::from_secs(1);
const ANSWER_LIMIT: Duration = Duration::from_secs(3);

enum Event {
    Table(Table),
    Key(Key),
    Signal(i32),
}

/// Asks an interface for its peers, and keeps the last answer for the rates.
struct Sampler {
    interface: String,
    peer: Option<String>,
    last: Vec<PeerStatus>,
    taken: Instant,
}

/// `peers` have only just been fetched. Without a terminal it prints one table, for the next second.
pub(super) fn run(interface: &str, peer: Option<&str>, peers: Vec<PeerStatus>) -> Result<()> {
    let mut table = Table::new(interface, &peers, None);
    let (interface, peer) = (interface.to_owned(), peer.map(String::from));
    let mut sampler = Sampler { interface, peer, last: peers, taken: Instant::now() };
    if !Terminal::is_there() {
        return output::print(sampler.next()?.to_plain());
    }

    // Before the terminal is changed, so that no signal leaves it so.
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGWINCH])?;
    let mut terminal = Terminal::enter()?;
    let (sender, events) = mpsc::channel();
    feed(&sender, move || signals.forever().next().map(Event::Signal));
    let mut keys = terminal::keys();
    feed(&sender, move || keys.next().map(Event::Key));
    feed(&sender, move || {
        let table = sampler.next().unwrap_or_else(|it| Table::without_peers(&format!("{it:#}")));
        Some(Event::Table(table))
    });

    let mut top = 0;
    loop {
        let (columns, rows) = terminal.size();
        let page = Table::page_len(rows);
        top = table.len().saturating_sub(page).min(top);
        terminal.draw(&table.to_screen(columns, rows, top, super::has_colour()))?;
        match events.recv()? {
            Event::Table(new) => table = new,
            Event::Key(Key::Lines(count)) => top = top.saturating_add_signed(count),
            Event::Key(Key::Pages(count)) => {
                top = top.saturating_add_signed(count * page.cast_signed());
            }
            Event::Signal(SIGWINCH) => {}
            Event::Signal(SIGTSTP) => {
                drop(terminal);
                signal_hook::low_level::raise(SIGSTOP)?;
                terminal = Terminal::enter()?;
            }
            Event::Key(Key::Quit) | Event::Signal(_) => return Ok(()),
        }
    }
}

/// Each source has a thread, so that a daemon which does not answer holds up no key.
fn feed(sender: &Sender<Event>, next: impl FnMut() -> Option<Event> + Send + 'static) {
    let sender = sender.clone();
    thread::spawn(move || std::iter::from_fn(next).try_for_each(|event| sender.send(event).ok()));
}

impl Sampler {
    fn next(&mut self) -> Result<Table> {
        thread::sleep(INTERVAL);
        let mut status =
            Client::connect_with_limit(&self.interface, ANSWER_LIMIT)?.status(false)?;
        super::keep_only(&self.interface, self.peer.as_deref(), &mut status)?;
        let interval = std::mem::replace(&mut self.taken, Instant::now()).elapsed();
        let table = Table::new(&self.interface, &status.peers, Some((&self.last, interval)));
        self.last = status.peers;
        Ok(table)
    }
}
