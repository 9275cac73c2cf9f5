//! The threads that are serving a debt, and when each may go on.

use std::collections::{BTreeSet, HashMap};

use rprofd_shared::{clock::LEAST_PAUSE, control::Control, task::Thread};

/// A thread is resumed this much early, because that takes about this long and counts towards its pause.
const RESUME_NS: u64 = 20_000;

pub struct Pauses {
    pub longest: u64,
    ends: HashMap<u32, u64>,
    queue: BTreeSet<(u64, u32)>,
}

impl Pauses {
    pub fn new() -> Self {
        Self { longest: 0, ends: HashMap::new(), queue: BTreeSet::new() }
    }

    /// When a stopped thread will have served its debt, if that is far enough off to wait for.
    /// What the limit on one pause leaves unpaid stays owed.
    pub fn end_for(&self, control: &Control, thread: &Thread, now: u64) -> Option<u64> {
        let round = control.round.get();
        let mut clock = thread.clock;
        clock.enter(round);
        let served_by = thread.held_at.max(control.round_at.get()) + clock.debt(control.global(round).get());
        let end = served_by.min(thread.held_at.saturating_add(self.longest));
        (end >= now + LEAST_PAUSE / 2).then(|| end - RESUME_NS)
    }

    pub fn hold(&mut self, tid: u32, end: u64) {
        self.ends.insert(tid, end);
        self.queue.insert((end, tid));
    }

    pub fn cancel(&mut self, tid: u32) {
        if let Some(end) = self.ends.remove(&tid) {
            self.queue.remove(&(end, tid));
        }
    }

    pub fn next_end(&self) -> Option<u64> {
        self.queue.first().map(|&(end, _)| end)
    }

    /// Removes a thread whose pause ends by `time`.
    pub fn pop(&mut self, time: u64) -> Option<u32> {
        let &(_, tid) = self.queue.first().filter(|(end, _)| *end <= time)?;
        self.cancel(tid);
        Some(tid)
    }
}
