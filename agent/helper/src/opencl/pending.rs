//! The commands whose times are not known yet. They are polled from inside the program's own OpenCL calls. Event
//! callbacks are not used, since they would add threads and wake-ups, and are where drivers have their bugs.

use core::{mem::MaybeUninit, ptr::null};

use super::{driver::*, events::*, state};
use crate::probe::emit;

const MAX_PENDING: usize = 1 << 20;
const PROFILING_QUEUED: usize = 0x1280;
const PROFILING_START: usize = 0x1282;
const PROFILING_END: usize = 0x1283;
/// After the program has waited for only some commands, polling stops once this many have been found unfinished.
const MAX_UNFINISHED_AFTER_WAIT: usize = 32;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct PendingCommand {
    pub driver: Driver,
    /// The command's event, of which the helper holds a reference.
    pub event: usize,
    pub id: u64,
    /// The number of bytes that the command moves.
    pub bytes: u64,
}

#[repr(C)]
pub struct Pending {
    len: usize,
    /// The position from which the next [`Poll::Incremental`] continues downwards.
    cursor: usize,
    /// The number of polls that have followed a wait of the program.
    waits: usize,
    commands: [PendingCommand; MAX_PENDING],
}

impl Pending {
    /// Returns whether a command may be added. The margin is for all the threads that may get this answer at the same
    /// time, and for those that have taken a command out and will put it back.
    pub fn has_room(&self) -> bool {
        self.len < MAX_PENDING / 8 * 7
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn push(&mut self, command: PendingCommand) {
        self.commands[self.len % MAX_PENDING] = command;
        self.len += 1;
    }

    /// Lowers `cursor` by one, and takes out the command at that position. The last command fills the gap. So commands
    /// only move downwards, and a scan from the top misses none, whatever other threads take out meanwhile.
    fn take(&mut self, cursor: &mut usize) -> Option<PendingCommand> {
        *cursor = (*cursor).min(self.len).checked_sub(1)?;
        self.len -= 1;
        let last = self.commands[self.len % MAX_PENDING];
        Some(core::mem::replace(&mut self.commands[*cursor % MAX_PENDING], last))
    }
}

/// Why the pending commands are polled, which decides how many are looked at.
#[derive(Clone, Copy, PartialEq)]
pub enum Poll {
    /// Look at one batch of commands, which is enough to keep up with the launches.
    Incremental,
    /// The program has waited, and knows that some commands have finished.
    AfterWait,
    /// The program has called `clFinish`, and so is not inside an event callback.
    AfterFinish,
    /// No recording is attached, so every command is released, finished or not.
    ReleaseAll,
}

impl PendingCommand {
    /// Returns the report of the command, or `None` if the command has not finished.
    ///
    /// A driver may hold an event's lock while it runs a callback of the program, and take the same lock to tell the
    /// event's status. So the status is queried only where the thread cannot be inside a callback.
    fn outcome(self, poll: Poll) -> Option<Done> {
        let time = |name| self.driver.query(GET_PROFILING_INFO, self.event, name).map(|time| time as u64);
        let status = || self.driver.query(GET_EVENT_INFO, self.event, EVENT_STATUS).map_or(-1, |status| status as i32);
        let has_ended =
            poll == Poll::ReleaseAll || (poll == Poll::AfterFinish && time(PROFILING_END).is_none() && status() <= 0);
        match time(PROFILING_END) {
            Some(end) => Some(match time(PROFILING_START) {
                Some(start) => [self.id, TIMED, self.bytes, time(PROFILING_QUEUED).unwrap_or(start), start, end],
                None => [self.id, UNTIMED, 0, 0, 0, 0],
            }),
            None => has_ended.then_some([self.id, FAILED, 0, 0, 0, 0]),
        }
    }
}

/// Reports `len` finished commands, from the address `done`, to the daemon.
pub fn report(done: *const Done, len: usize) {
    emit(DONE, null(), len as u64, done.cast(), null());
}

/// Reports the pending commands that have finished, and releases their events.
#[inline(never)]
pub fn collect(poll: Poll) {
    let mut cursor = state::with(|state::State { pending, .. }| {
        pending.waits += usize::from(poll != Poll::Incremental);
        if poll == Poll::Incremental && pending.cursor > 0 { pending.cursor } else { pending.len }
    });
    let mut batch = [MaybeUninit::<Done>::uninit(); BATCH];
    let mut len = 0;
    let (mut polled, mut unfinished) = (0, 0);
    while !(poll == Poll::Incremental && polled == BATCH
        || poll == Poll::AfterWait && unfinished == MAX_UNFINISHED_AFTER_WAIT)
        && let Some((command, mut waits)) =
            state::with(|state| Some((state.pending.take(&mut cursor)?, state.pending.waits)))
    {
        polled += 1;
        // Puts an unfinished command back, and returns whether it did. If another thread has waited since the command
        // was taken out, it may have waited for this very command and not found it, so the command is polled again
        // instead.
        let mut put_back = |state: &mut state::State| {
            let is_stale = core::mem::replace(&mut waits, state.pending.waits) != waits;
            if !is_stale {
                state.pending.push(command);
            }
            !is_stale
        };
        let outcome = loop {
            match command.outcome(poll) {
                None if !state::with(&mut put_back) => {}
                outcome => break outcome,
            }
        };
        let Some(done) = outcome else {
            unfinished += 1;
            continue;
        };
        command.driver.call(RELEASE_EVENT, [command.event]);
        batch[len % BATCH].write(done);
        len += 1;
        if len == BATCH {
            report(batch.as_ptr().cast(), core::mem::take(&mut len));
        }
    }
    if poll == Poll::Incremental {
        state::with(|state| state.pending.cursor = cursor);
    }
    if len > 0 {
        report(batch.as_ptr().cast(), len);
    }
}
