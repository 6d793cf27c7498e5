//! Connects the lobby of those who join to the device's mail and outputs.

use super::{Device, Output};
use crate::joining::{Doors, Request, Verdict};
use crate::{Now, Path, Transmit};

impl Device {
    /// Replaces the invitations whose holders get an answer.
    pub fn set_doors(&mut self, Doors { challenge, doors }: Doors) {
        let hallway = &self.data.0.hallway;
        hallway.set(doors);
        self.lobby.reopen(challenge, hallway);
    }

    /// Takes the keeper's answer to an [`Output::Claim`].
    pub fn take_verdict(&mut self, now: Now, verdict: Verdict) {
        self.lobby.decide(verdict);
        self.outputs.extend(self.lobby.next_claim(now.monotonic).map(Output::Claim));
    }

    pub(super) fn take_join_request(&mut self, now: Now, path: Path, request: &Request) {
        let nonce = self.entropy.keyed(now);
        let answer = self.lobby.answer(now.monotonic, &self.data.0.hallway, request, nonce);
        self.outputs.extend(answer.map(|datagram| Output::Transmit(Transmit { path, datagram })));
        self.outputs.extend(self.lobby.next_claim(now.monotonic).map(Output::Claim));
    }
}
