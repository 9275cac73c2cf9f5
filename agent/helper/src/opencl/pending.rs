//! The commands whose times are not in yet. They are polled from the program's own calls, since callbacks would add
//! threads and wake-ups, and are where drivers have their bugs.

use core::{mem::MaybeUninit, ptr::null};

use super::{driver::*, events::*, state};
use crate::sys::emit;

const MAX_PENDING: usize = 1 << 20;
const PROFILING_QUEUED: usize = 0x1280;
const PROFILING_START: usize = 0x1282;
const PROFILING_END: usize = 0x1283;
/// After a wait for only some commands, polling ends at this many that are not over.
const PATIENCE: usize = 32;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Item {
    pub driver: Driver,
    /// The helper holds a reference to it.
    pub event: usize,
    pub id: u64,
    pub bytes: u64,
}

#[repr(C)]
pub struct Pending {
    len: usize,
    /// Where the next [`Poll::Few`] goes on.
    cursor: usize,
    /// Counts the program's waits.
    waits: usize,
    items: [Item; MAX_PENDING],
}

impl Pending {
    /// Leaves room for all the threads that have been told so at once, or have taken an item out.
    pub fn has_room(&self) -> bool {
        self.len < MAX_PENDING / 8 * 7
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn push(&mut self, item: Item) {
        self.items[self.len % MAX_PENDING] = item;
        self.len += 1;
    }

    /// Takes out the item below `cursor`. Whatever moves meanwhile, no item below the cursor gets above it unseen.
    fn take(&mut self, cursor: &mut usize) -> Option<Item> {
        *cursor = (*cursor).min(self.len).checked_sub(1)?;
        self.len -= 1;
        let last = self.items[self.len % MAX_PENDING];
        Some(core::mem::replace(&mut self.items[*cursor % MAX_PENDING], last))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Poll {
    /// Enough to keep up with the launches.
    Few,
    /// The program knows that some commands are over.
    AfterWait,
    /// It has finished a queue, and so is not in a callback.
    AfterFinish,
    /// Nobody listens, so all are let go.
    Abandon,
}

impl Item {
    /// A driver may hold an event's lock while it calls back, and take that lock to tell the status. So the status
    /// is asked for only where there can be no callback.
    fn outcome(self, poll: Poll) -> Option<Done> {
        let time = |name| self.driver.ask(GET_PROFILING_INFO, self.event, name).map(|time| time as u64);
        let status = || self.driver.ask(GET_EVENT_INFO, self.event, EVENT_STATUS).map_or(-1, |status| status as i32);
        let is_over =
            poll == Poll::Abandon || (poll == Poll::AfterFinish && time(PROFILING_END).is_none() && status() <= 0);
        match time(PROFILING_END) {
            Some(end) => Some(match time(PROFILING_START) {
                Some(start) => [self.id, TIMED, self.bytes, time(PROFILING_QUEUED).unwrap_or(start), start, end],
                None => [self.id, UNTIMED, 0, 0, 0, 0],
            }),
            None => is_over.then_some([self.id, FAILED, 0, 0, 0, 0]),
        }
    }
}

pub fn report(done: *const Done, len: usize) {
    emit(DONE, null(), len as u64, done.cast(), null());
}

/// Reports the commands that are over, and lets go of their events.
#[inline(never)]
pub fn collect(poll: Poll) {
    let mut cursor = state::with(|state::State { pending, .. }| {
        pending.waits += usize::from(poll != Poll::Few);
        if poll == Poll::Few && pending.cursor > 0 { pending.cursor } else { pending.len }
    });
    let (mut batch, mut len) = ([MaybeUninit::<Done>::uninit(); BATCH], 0);
    let (mut seen, mut missed) = (0, 0);
    while !(poll == Poll::Few && seen == BATCH || poll == Poll::AfterWait && missed == PATIENCE)
        && let Some((item, mut waits)) =
            state::with(|state| Some((state.pending.take(&mut cursor)?, state.pending.waits)))
    {
        seen += 1;
        // Another thread that has just waited for this very command could not find it, so it is looked at again.
        let mut put_back = |state: &mut state::State| {
            let is_stale = core::mem::replace(&mut waits, state.pending.waits) != waits;
            (!is_stale).then(|| state.pending.push(item)).is_some()
        };
        let outcome = loop {
            match item.outcome(poll) {
                None if !state::with(&mut put_back) => {}
                outcome => break outcome,
            }
        };
        let Some(done) = outcome else {
            missed += 1;
            continue;
        };
        item.driver.call(RELEASE_EVENT, [item.event]);
        batch[len % BATCH].write(done);
        len += 1;
        if len == BATCH {
            report(batch.as_ptr().cast(), core::mem::take(&mut len));
        }
    }
    if poll == Poll::Few {
        state::with(|state| state.pending.cursor = cursor);
    }
    if len > 0 {
        report(batch.as_ptr().cast(), len);
    }
}
