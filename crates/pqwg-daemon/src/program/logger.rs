//! The log: standard error, or syslog once in the background.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use log::{Level, LevelFilter, Log, Metadata, Record};

use crate::sys;

static USES_SYSLOG: AtomicBool = AtomicBool::new(false);

struct Logger {
    interface: String,
}

/// Lines wait for [`pqwg_log::start`].
pub(super) fn start(interface: &str, level: LevelFilter) {
    pqwg_log::hold();
    if log::set_logger(Box::leak(Box::new(Logger { interface: interface.into() }))).is_ok() {
        log::set_max_level(level);
    }
}

pub(super) fn switch_to_syslog() {
    USES_SYSLOG.store(true, Relaxed);
}

/// Says why the daemon ends, whatever the level.
pub(super) fn fatal(error: &dyn Display) {
    write(Level::Error, format!("pqwg-daemon: {error}"));
}

fn write(level: Level, line: String) {
    if USES_SYSLOG.load(Relaxed) {
        pqwg_log::send(sys::syslog, level, line);
    } else {
        pqwg_log::say(line);
    }
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("pqwg")
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            let kind = if record.level() <= Level::Warn { "warning: " } else { "" };
            write(record.level(), format!("{}: {kind}{}", self.interface, record.args()));
        }
    }

    fn flush(&self) {}
}
