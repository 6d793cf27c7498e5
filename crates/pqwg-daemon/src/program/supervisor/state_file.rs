//! Keeps the worker's history on disk. A slow disk holds up nothing but the end.

use std::fs::DirBuilder;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use pqwg_config::{History, files};
use tokio::sync::{Notify, watch};
use tokio::task::{JoinHandle, spawn_blocking, spawn_local};
use tokio::time::{sleep, timeout};

use crate::program::channel::Malformed;

/// The least pause between two writes, however often the worker asks.
const PAUSE: Duration = Duration::from_millis(500);
const LAST_WRITE_LIMIT: Duration = Duration::from_secs(2);

pub(super) struct StateFile {
    pieces: Vec<u8>,
    newest: watch::Sender<Vec<u8>>,
    closing: Rc<Notify>,
    writer: Option<JoinHandle<()>>,
}

impl StateFile {
    /// Returns it with what it holds. No fault of the file's keeps the tunnel down.
    pub(super) fn open(path: Option<PathBuf>) -> (Self, History) {
        let history = path.as_ref().map_or_else(History::default, |path| {
            // If this fails, the first write says so.
            let _ = DirBuilder::new().recursive(true).mode(0o700).create(files::folder_of(path));
            let (history, is_damaged) = History::load(path).unwrap_or_else(|error| {
                log::warn!("cannot read {}: {error}", path.display());
                Default::default()
            });
            if is_damaged {
                log::warn!(
                    "{} is damaged, or a later version's; what cannot be read is forgotten",
                    path.display()
                );
            }
            history
        });
        let ((newest, texts), closing) = (watch::channel(Vec::new()), Rc::<Notify>::default());
        let writer = path.map(|path| spawn_local(write_each(path, texts, closing.clone())));
        (Self { pieces: Vec::new(), newest, closing, writer }, history)
    }

    pub(super) fn take(&mut self, piece: &[u8]) -> Result<(), Malformed> {
        if piece.is_empty() {
            self.newest.send_replace(std::mem::take(&mut self.pieces));
        }
        self.pieces.extend(piece);
        if self.pieces.len() > History::MAX_BYTES { Err(Malformed) } else { Ok(()) }
    }

    pub(super) async fn close(self) {
        drop(self.newest);
        self.closing.notify_one();
        if let Some(writer) = self.writer {
            let _ = timeout(LAST_WRITE_LIMIT, writer).await;
        }
    }
}

async fn write_each(path: PathBuf, mut texts: watch::Receiver<Vec<u8>>, closing: Rc<Notify>) {
    let mut has_failed = false;
    while texts.changed().await.is_ok() {
        let (target, text) = (path.clone(), texts.borrow_and_update().clone());
        let written = spawn_blocking(move || {
            // Whatever the worker sent, the file gets only times and fingerprints.
            let text = History::decode(&String::from_utf8_lossy(&text)).0.to_string();
            files::replace(&target, |file| file.write_all(text.as_bytes()))
        });
        let error = written.await.ok().and_then(Result::err);
        if let (false, Some(error)) = (std::mem::replace(&mut has_failed, error.is_some()), error) {
            log::warn!(
                "cannot write {}: {error}; a restart will forget who was seen. PQWG_STATE_DIR moves the file",
                path.display()
            );
        }
        tokio::select! {
            () = sleep(PAUSE) => {}
            () = closing.notified() => closing.notify_one(),
        }
    }
}
