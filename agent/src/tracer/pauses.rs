//! The threads that are serving pending delay, and when each may go on.

use std::collections::{BTreeSet, HashMap};

use rprofd_shared::{clock::MIN_PAUSE, control::Control, task::Thread};

/// A thread is resumed this much early, because resuming takes about this long and counts towards its pause.
const RESUME_NS: u64 = 20_000;

pub struct Pauses {
    pub max_pause_ns: u64,
    /// When each paused thread goes on, by its id.
    ends: HashMap<u32, u64>,
    /// The same pairs, in order of time.
    queue: BTreeSet<(u64, u32)>,
}

impl Pauses {
    pub fn new(max_pause_ns: u64) -> Self {
        Self { max_pause_ns, ends: HashMap::new(), queue: BTreeSet::new() }
    }

    /// When a stopped thread will have served its pending delay, if that is far enough off to wait for.
    /// What the limit on one pause leaves unserved stays pending.
    pub fn end_for(&self, control: &Control, thread: &Thread, now: u64) -> Option<u64> {
        let (experiment, id) = (&control.experiment, control.experiment.id.get());
        let mut clock = thread.clock;
        clock.join_experiment(id);
        let served_by = thread.delayed_since.max(experiment.started_at.get())
            + clock.pending_delay(experiment.global_delay(id, now));
        let end = served_by.min(thread.delayed_since.saturating_add(self.max_pause_ns));
        (end >= now + MIN_PAUSE / 2).then(|| end - RESUME_NS)
    }

    pub fn insert(&mut self, tid: u32, end: u64) {
        self.ends.insert(tid, end);
        self.queue.insert((end, tid));
    }

    /// Forgets the pause of a thread, and tells whether there was one.
    pub fn cancel(&mut self, tid: u32) -> bool {
        self.ends.remove(&tid).is_some_and(|end| self.queue.remove(&(end, tid)))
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
