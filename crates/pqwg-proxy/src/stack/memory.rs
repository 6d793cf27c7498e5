//! The memory for streams. A connection holds only the blocks that have bytes in them, so an idle
//! one costs nothing here, and a busy one may have a large window.
//!
//! Bytes that wait for someone who has stopped may stay for ever, so they get only half of it. The
//! other half is always there for bytes that are on their way.

use std::collections::VecDeque;

const BLOCK: usize = 8 << 10;

/// What all connections share.
pub(super) const SHARED: usize = 32 << 20;

/// How much of it may wait for someone who has stopped.
const BACKLOG: usize = SHARED / 2;

/// What each direction of a connection may hold even when the shared memory is used up.
pub(super) const FLOOR: usize = 16 << 10;

/// The blocks that `FLOOR` bytes can span. They do not count as shared.
const OWN_BLOCKS: usize = FLOOR / BLOCK + 1;

/// The most that one direction of a connection may hold.
const CEILING: usize = 8 << 20;

/// Blocks kept for reuse, so that a steady stream does not allocate.
const MAX_SPARE: usize = 256;

#[derive(Default)]
pub(super) struct Pool {
    /// Of the shared memory.
    used: usize,
    spare: Vec<Box<[u8]>>,
}

/// Part of a stream, addressed by position. It may have gaps.
#[derive(Default)]
pub(super) struct Buffer {
    /// The number in the stream of the first of `blocks`.
    first: u64,
    blocks: VecDeque<Option<Box<[u8]>>>,
    /// How many of them are not gaps.
    held: usize,
}

impl Pool {
    fn free(&self) -> usize {
        SHARED.saturating_sub(self.used)
    }

    /// What one buffer may hold now.
    pub(super) fn share(&self) -> usize {
        (self.free() / 2).clamp(FLOOR, CEILING)
    }

    /// How much of that may wait for the other party to take it.
    pub(super) fn backlog(&self) -> usize {
        (BACKLOG.saturating_sub(self.used) / 2).clamp(FLOOR, CEILING)
    }

    /// How much a receiver may keep whose reader is sure to take `assured`. Windows that were offered
    /// at the same time can add up to more than there is.
    pub(super) fn most_kept(&self, assured: usize) -> usize {
        match self.used {
            SHARED.. => FLOOR,
            BACKLOG.. => FLOOR + assured,
            _ => CEILING,
        }
    }

    #[cfg(any(test, feature = "fuzz"))]
    pub(super) fn used(&self) -> usize {
        self.used
    }

    /// `held` counts the blocks of one buffer.
    fn take(&mut self, held: &mut usize) -> Box<[u8]> {
        self.used += if *held < OWN_BLOCKS { 0 } else { BLOCK };
        *held += 1;
        self.spare.pop().unwrap_or_else(|| vec![0; BLOCK].into())
    }

    fn give_back(&mut self, held: &mut usize, block: Box<[u8]>) {
        *held -= 1;
        self.used -= if *held < OWN_BLOCKS { 0 } else { BLOCK };
        if self.spare.len() < MAX_SPARE {
            self.spare.push(block);
        }
    }
}

impl Buffer {
    pub(super) fn write(&mut self, pool: &mut Pool, mut position: u64, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let (index, at) = self.locate(position);
            if self.blocks.len() <= index {
                self.blocks.resize(index + 1, None);
            }
            let (part, rest) = bytes.split_at(bytes.len().min(BLOCK - at));
            let block = self.blocks[index].get_or_insert_with(|| pool.take(&mut self.held));
            block[at..][..part.len()].copy_from_slice(part);
            (position, bytes) = (position + part.len() as u64, rest);
        }
    }

    /// Copies bytes that were written, and have not been released.
    pub(super) fn read(&self, mut position: u64, mut out: &mut [u8]) {
        while !out.is_empty() {
            let (index, at) = self.locate(position);
            let (part, rest) = out.split_at_mut(out.len().min(BLOCK - at));
            if let Some(Some(block)) = self.blocks.get(index) {
                part.copy_from_slice(&block[at..][..part.len()]);
            }
            (position, out) = (position + part.len() as u64, rest);
        }
    }

    /// Lets go of all before `position`, which must never be written again.
    pub(super) fn release(&mut self, pool: &mut Pool, position: u64) {
        let (index, _) = self.locate(position);
        let released = self.blocks.drain(..index.min(self.blocks.len()));
        released.flatten().for_each(|block| pool.give_back(&mut self.held, block));
        self.first += index as u64;
    }

    pub(super) fn clear(&mut self, pool: &mut Pool) {
        self.blocks.drain(..).flatten().for_each(|block| pool.give_back(&mut self.held, block));
        self.blocks.shrink_to(32);
    }

    fn locate(&self, position: u64) -> (usize, usize) {
        ((position / BLOCK as u64 - self.first) as usize, (position % BLOCK as u64) as usize)
    }
}
