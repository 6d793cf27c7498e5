//! Preshared keys from a file or a command. A source that fails changes nothing but a warning.
//! One that refuses cuts the peer off.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pqwg_config::{PeerSetup, PskSource};
use pqwg_proto::{Fingerprint, PresharedKey, RekeyAfter};
use tokio::sync::watch;
use tokio::task::Id;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::handle::Task;
use super::{Control, Handle, Message};
use crate::parts::Privileged;
use crate::sys;

/// Reading, unlike watching, also works through swapped links and on network file systems.
const FILE_PERIOD: Duration = Duration::from_secs(1);
const FILE_TIME_LIMIT: Duration = Duration::from_secs(3);

/// How long before a rekey the command runs.
const LEAD: Duration = Duration::from_secs(15);

/// How long after a rekey that did not happen the command runs again. The other end may have had
/// a newer key by then, and a classical responder never learns that the keys differ.
const LAG: Duration = Duration::from_secs(20);

/// The pause between runs while the command or the handshake fails.
const RETRY: Duration = Duration::from_secs(5);

/// How long after a failed handshake the other end may be assumed to have a newer key.
const CATCH_UP: Duration = Duration::from_secs(90);

/// How long a rotation waits for a handshake that we have answered. A new key erases that
/// handshake, while the peer already sends on its session and cannot make another until it has the key too.
const CONFIRMATION_GRACE: Duration = Duration::from_secs(3);

/// How a key starts that stands for a refusal: `KeyRefused++` in base64. The rest is random, so a
/// program that does not know this takes it for a key that the peer lacks.
const REFUSED: [u8; 9] = [0x29, 0xec, 0x91, 0x79, 0xfb, 0xac, 0x79, 0xdf, 0xbe];

pub(super) struct PskFeed {
    task: Task,
    news: watch::Sender<News>,
    pub(super) key: Option<PresharedKey>,
    pub(super) warning: Option<String>,
}

/// The latest that happened to the peer's handshakes.
#[derive(Clone, Copy)]
struct News {
    at: Instant,
    failed: bool,
    period: Duration,
}

struct Reporter {
    peer: Fingerprint,
    control: Handle,
    privileged: Arc<dyn Privileged>,
    last: Option<Result<PresharedKey, String>>,
}

impl PskFeed {
    /// `None` for a peer whose key needs no fetching.
    pub(super) fn start(
        peer: &PeerSetup,
        control: Handle,
        privileged: Arc<dyn Privileged>,
    ) -> Option<Self> {
        let reporter = Reporter { peer: peer.fingerprint, control, privileged, last: None };
        let channel = || watch::channel(News::now(false, peer.rekey_after));
        let (task, news) = match &peer.psk {
            PskSource::File(path) => {
                (Task::spawn(follow_file(path.clone(), reporter)), channel().0)
            }
            PskSource::Command(command) => {
                let (sender, receiver) = channel();
                (Task::spawn(follow_command(command.clone(), receiver, reporter)), sender)
            }
            _ => return None,
        };
        Some(Self { task, news, key: None, warning: None })
    }

    pub(super) fn note_handshake(&self, failed: bool, rekey_after: RekeyAfter) {
        self.news.send_replace(News::now(failed, rekey_after));
    }
}

impl News {
    fn now(failed: bool, rekey_after: RekeyAfter) -> Self {
        Self {
            at: Instant::now(),
            failed,
            period: Duration::from_secs(rekey_after.as_secs().into()),
        }
    }

    fn next_run(self, last_run: Instant) -> Instant {
        let (before_rekey, overdue) = (self.at + self.period - LEAD, self.at + self.period + LAG);
        if self.failed && last_run < self.at + CATCH_UP {
            last_run + RETRY
        } else if last_run < before_rekey {
            // A peer that keeps making handshakes must not put the run off for ever.
            before_rekey.clamp(last_run + RETRY, last_run + 2 * self.period)
        } else if last_run < overdue {
            overdue.max(last_run + RETRY)
        } else {
            last_run + self.period
        }
    }
}

impl Reporter {
    /// Passes on any change. Returns whether there was a key.
    fn report(&mut self, result: io::Result<PresharedKey>) -> bool {
        // All zeros would mean no key, and so the default one.
        let result = result.map_err(|error| error.to_string()).and_then(|key| {
            if key.is_zero() { Err("the key is all zeros".into()) } else { Ok(key) }
        });
        let is_refused = result.as_ref().is_ok_and(is_refusal);
        let was_refused = matches!(&self.last, Some(Ok(key)) if is_refusal(key));
        if self.last.as_ref() != Some(&result) && !(is_refused && was_refused) {
            self.control.send(Message::Psk {
                peer: self.peer,
                task: tokio::task::id(),
                result: result.clone(),
            });
        }
        self.last.insert(result).is_ok() && !is_refused
    }
}

fn is_refusal(key: &PresharedKey) -> bool {
    key.as_bytes().iter().zip(REFUSED).fold(0, |differs, (ours, mark)| differs | (ours ^ mark)) == 0
}

async fn follow_file(path: PathBuf, mut reporter: Reporter) {
    loop {
        let mut read = reporter.privileged.read_key_file(reporter.peer, &path);
        let result = match timeout(FILE_TIME_LIMIT, &mut read).await {
            Ok(result) => result,
            // A read that hangs cannot be cancelled, so it is waited for rather than joined by another.
            Err(_) => {
                reporter.report(Err(io::Error::other("reading the file hangs")));
                read.await
            }
        };
        reporter.report(result);
        sleep(FILE_PERIOD).await;
    }
}

async fn follow_command(command: String, mut news: watch::Receiver<News>, mut reporter: Reporter) {
    loop {
        let result = reporter.privileged.run_key_command(reporter.peer, &command).await;
        if !reporter.report(result) {
            sleep(RETRY).await;
            continue;
        }
        let last_run = Instant::now();
        loop {
            let next_run = news.borrow_and_update().next_run(last_run);
            tokio::select! {
                () = sleep_until(next_run) => break,
                Ok(()) = news.changed() => {}
            }
        }
    }
}

impl Control {
    pub(super) fn use_psk(&mut self, id: Fingerprint) {
        if let Some(peer) = self.peers.get(&id) {
            peer.update(&mut self.device, sys::now());
        }
    }

    pub(super) fn take_psk(
        &mut self,
        id: Fingerprint,
        task: Id,
        result: Result<PresharedKey, String>,
    ) {
        let Some(peer) = self.peers.get_mut(&id) else { return };
        let Some(feed) = peer.psk_feed.as_mut().filter(|feed| feed.task.id() == task) else {
            return;
        };
        feed.warning = result.as_ref().err().cloned();
        match result {
            Ok(key) if is_refusal(&key) => {
                let warning = "the key service refuses a key for this peer, so it is cut off";
                (feed.key, feed.warning) = (None, Some(warning.into()));
                self.use_psk(id);
                self.device.end_sessions(sys::now(), id);
                self.withdraw_export(id);
                self.log_peer(log::Level::Warn, id, format_args!("{warning}"));
            }
            Ok(key) => {
                let is_rotation = feed.key.replace(key).is_some();
                let info = self.device.peer(sys::now(), id);
                if is_rotation && info.is_some_and(|info| info.awaits_confirmation) {
                    let control = self.handle.clone();
                    tokio::spawn(async move {
                        sleep(CONFIRMATION_GRACE).await;
                        control.send(Message::UsePsk(id));
                    });
                } else {
                    self.use_psk(id);
                }
            }
            Err(warning) => {
                self.log_peer(log::Level::Warn, id, format_args!("no new preshared key: {warning}"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_runs_before_each_rekey_and_often_while_handshakes_fail() {
        let start = Instant::now();
        let next_run = |news_at, failed, last_run| {
            let news = News {
                at: start + Duration::from_secs(news_at),
                failed,
                period: Duration::from_secs(120),
            };
            (news.next_run(start + Duration::from_secs(last_run)) - start).as_secs()
        };
        assert_eq!(next_run(0, false, 0), 105);
        assert_eq!(next_run(120, false, 105), 225);
        assert_eq!(next_run(0, false, 105), 140);
        assert_eq!(next_run(0, false, 140), 260);
        assert_eq!(next_run(110, true, 105), 110);
        assert_eq!(next_run(110, true, 195), 200);
        assert_eq!(next_run(0, true, 140), 260);
        assert_eq!(next_run(230, false, 0), 240);

        // So no pattern of handshakes puts off a refusal for longer than two periods.
        for (news_at, failed) in (0..1000).flat_map(|at| [(at, false), (at, true)]) {
            assert!(next_run(news_at, failed, 500) <= 740);
        }
    }
}
