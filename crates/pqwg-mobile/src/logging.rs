//! The library's log, for the app to keep.

use std::sync::Arc;

use log::{Level, Log, Metadata, Record};
use parking_lot::Mutex;

use crate::PqwgError;
use crate::error::guard;
use crate::platform::{PlatformError, call_app};

/// Takes the log. It is called on any thread, and must not call a tunnel.
#[uniffi::export(foreign)]
pub trait LogSink: Send + Sync {
    /// Takes one line, which holds no secret.
    fn write(&self, line: String) -> Result<(), PlatformError>;
}

struct Logger(Mutex<Option<Arc<dyn LogSink>>>);

static LOGGER: Logger = Logger(Mutex::new(None));

/// Sends the log of every tunnel in this process to `sink`, in place of any before it.
#[uniffi::export]
pub fn set_log_sink(sink: Arc<dyn LogSink>) -> Result<(), PqwgError> {
    guard(|| {
        let _former = LOGGER.0.lock().replace(sink);
        // It fails only if ours is already there.
        let _ = log::set_logger(&LOGGER);
        log::set_max_level(log::LevelFilter::Info);
        Ok(())
    })
}

impl Log for Logger {
    /// Other crates make no promise about what their lines hold.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.level() <= Level::Info && metadata.target().starts_with("pqwg")
    }

    fn log(&self, record: &Record<'_>) {
        let sink = self.0.lock().clone();
        if let Some(sink) = sink.filter(|_| self.enabled(record.metadata())) {
            let _ = call_app(|| sink.write(record.args().to_string()));
        }
    }

    fn flush(&self) {}
}
