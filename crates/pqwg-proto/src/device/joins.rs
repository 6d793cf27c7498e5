//! Connects the lobby of those who join to the device's mail and outputs.

use super::{Device, Output};
use crate::joining::{Doors, Request, Verdict};
use crate::{Letter, Now, Path, Transmit};

impl Device {
    pub(super) fn set_doors(&mut self, Doors { challenge, doors }: Doors) {
        let hallway = &self.data.0.hallway;
        hallway.set(doors);
        self.lobby.reopen(challenge, hallway);
    }

    pub(super) fn take_verdict(&mut self, now: Now, verdict: Verdict) {
        self.lobby.decide(verdict);
        self.pass_on_claim(now);
    }

    pub(super) fn take_join_request(&mut self, now: Now, path: Path, request: &Request) {
        let nonce = self.entropy.keyed(now);
        let answer = self.lobby.answer(now.monotonic, &self.data.0.hallway, request, nonce);
        self.outputs.extend(answer.map(|datagram| Output::Transmit(Transmit { path, datagram })));
        self.pass_on_claim(now);
    }

    fn pass_on_claim(&mut self, now: Now) {
        let claim = self.lobby.next_claim(now.monotonic);
        self.outputs.extend(claim.map(|claim| Output::Letter(Letter::Claim(claim))));
    }
}
