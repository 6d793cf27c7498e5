//! Lets peers with the same options share one copy of them.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use crate::PeerOptions;

/// More kinds of peer than most interfaces have, and few enough to compare each peer with.
const KINDS: usize = 32;

/// The options that peers were given last, newest first. It keeps none alive.
#[derive(Clone, Debug, Default)]
pub(super) struct CommonOptions(VecDeque<Weak<PeerOptions>>);

impl CommonOptions {
    pub(super) fn share(&mut self, options: &mut Arc<PeerOptions>) {
        let mut known = self.0.iter().enumerate().filter_map(|(at, it)| Some((at, it.upgrade()?)));
        if let Some((at, same)) = known.find(|(_, known)| known == options) {
            *options = same;
            self.0.remove(at);
        }
        self.0.truncate(KINDS - 1);
        self.0.push_front(Arc::downgrade(options));
    }
}
