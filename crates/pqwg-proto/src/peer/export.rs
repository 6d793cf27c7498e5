//! Connects [`Adoption`](crate::notes::Adoption) to a peer's sessions.

use super::{Connection, Permit, Via};
use crate::notes::{Features, Note};
use crate::session::SessionId;
use crate::time::{Moment, Timestamp};
use crate::{DropReason, Now, PresharedKey};

impl Connection {
    /// Rule X1: whether both ends offer to export.
    pub(crate) fn both_export(&self) -> bool {
        self.notes.accepts(Features::ADOPT)
            && self.notes.peers_features().is_some_and(|theirs| theirs.has(Features::ADOPT))
    }

    /// The Adopt that is due. It is data, so it moves the timers that data does.
    pub(crate) fn due_adopt(&mut self, now: Now) -> Option<(Note<'static>, Permit)> {
        let timestamp = self.notes.adoption.poll(now, self.session_to_propose())?;
        Some((Note::Adopt(timestamp), self.reserve_within(now.monotonic, 1, 0, None)?))
    }

    pub(crate) fn take_exported_key(&mut self) -> Option<PresharedKey> {
        let agreed = self.notes.adoption.take_agreed()?;
        self.sessions.iter().find(|session| session.keys.id == agreed)?.keys.export()
    }

    pub(super) fn take_adopt(
        &mut self,
        now: Moment,
        via: Via,
        timestamp: Timestamp,
    ) -> Result<(), DropReason> {
        let follows = self.both_export() && !self.wins_ties;
        let is_held = |id| self.sessions.iter().any(|session| session.keys.id == id);
        if follows && self.notes.adoption.adopt_came(via.session, timestamp, is_held) {
            self.notes.queue(Note::Adopted, via)?;
            // The answer is data too, but takes its counter from the session of its question.
            self.reserve_within(now, 0, 0, None);
        }
        Ok(())
    }

    pub(super) fn take_adopted(&mut self, session: SessionId) {
        self.notes.adoption.adopted_came(session, self.session_to_propose());
    }

    pub(super) fn adoption_deadline(&self) -> Option<Moment> {
        self.notes.adoption.deadline(self.session_to_propose())
    }

    /// Our current session, if we lead.
    fn session_to_propose(&self) -> Option<SessionId> {
        let current = self.sessions.current.as_ref().filter(|session| !session.is_closed);
        current.filter(|_| self.wins_ties && self.both_export()).map(|session| session.keys.id)
    }
}
