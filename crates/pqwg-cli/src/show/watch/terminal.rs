//! The terminal as a screen, and its keys.

use std::env;
use std::io::{self, BufReader, IsTerminal, Read};

use anyhow::Result;
use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};

use crate::output;

/// The other screen, no cursor, and no wrapping: a line that is wider than we think moves no other.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";

/// Dropping it leaves the terminal as it was.
pub(super) struct Terminal {
    /// Unless standard input is no terminal.
    modes: Option<Termios>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Key {
    Lines(isize),
    Pages(isize),
    Quit,
}

impl Terminal {
    pub(super) fn is_there() -> bool {
        io::stdout().is_terminal() && env::var_os("TERM").is_none_or(|kind| kind != "dumb")
    }

    pub(super) fn enter() -> Result<Self> {
        let terminal = Self { modes: termios::tcgetattr(io::stdin()).ok() };
        if let Some(mut modes) = terminal.modes.clone() {
            modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
            modes.special_codes[SpecialCodeIndex::VMIN] = 1;
            modes.special_codes[SpecialCodeIndex::VTIME] = 0;
            termios::tcsetattr(io::stdin(), OptionalActions::Now, &modes)?;
        }
        output::print(ENTER).map(|()| terminal)
    }

    /// Columns and rows. A serial line knows neither.
    pub(super) fn size(&self) -> (usize, usize) {
        let size = termios::tcgetwinsize(io::stdout()).ok();
        let size = size.filter(|size| size.ws_col > 0 && size.ws_row > 0);
        size.map_or((80, 24), |size| (size.ws_col.into(), size.ws_row.into()))
    }

    /// Replaces the screen in one write. It has a line for each row.
    pub(super) fn draw(&self, lines: &[String]) -> Result<()> {
        let placed = lines.iter().zip(1..).map(|(line, row)| format!("\x1b[{row}H\x1b[K{line}"));
        output::print(placed.collect::<String>())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = output::print(LEAVE);
        if let Some(modes) = &self.modes {
            let _ = termios::tcsetattr(io::stdin(), OptionalActions::Flush, modes);
        }
    }
}

/// What is typed, if standard input is a terminal. A script's input is left to the script.
pub(super) fn keys() -> impl Iterator<Item = Key> + Send {
    let limit = if io::stdin().is_terminal() { u64::MAX } else { 0 };
    decode(BufReader::new(io::stdin().take(limit)).bytes().map_while(Result::ok))
}

fn decode(bytes: impl Iterator<Item = u8>) -> impl Iterator<Item = Key> {
    let mut latest = [0; 3];
    bytes.filter_map(move |byte| {
        latest = [latest[1], latest[2], byte];
        Some(match latest {
            [0x1b, b'[' | b'O', b'A'] | [.., b'k'] => Key::Lines(-1),
            [0x1b, b'[' | b'O', b'B'] | [.., b'j'] => Key::Lines(1),
            [b'[', b'5', b'~'] | [.., b'b'] => Key::Pages(-1),
            [b'[', b'6', b'~'] | [.., b' '] => Key::Pages(1),
            [0x1b, b'[' | b'O', b'H'] | [b'[', b'1', b'~'] | [.., b'g'] => Key::Lines(isize::MIN),
            [0x1b, b'[' | b'O', b'F'] | [b'[', b'4', b'~'] | [.., b'G'] => Key::Lines(isize::MAX),
            [.., b'q'] => Key::Quit,
            _ => return None,
        })
    })
}
