//! The commands whose times are not known yet. They are polled from inside the program's own OpenCL calls. Event
//! callbacks are not used, since they would add threads and wake-ups, and are where drivers have their bugs.

use super::{dependencies, driver::*, events::*, state};
use crate::ring;

const MAX_PENDING: usize = 1 << 20;
/// The most commands that a [`Poll::Incremental`] looks at.
pub const BATCH: usize = 12;
const PROFILING_QUEUED: usize = 0x1280;
const PROFILING_START: usize = 0x1282;
const PROFILING_END: usize = 0x1283;
/// After the program has waited for only some commands, polling stops once this many have been found unfinished,
/// unless an experiment needs the times at once.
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
        // Some drivers do not refuse to tell a time that has not come yet, and give zero.
        let time = |name| self.driver.query(GET_PROFILING_INFO, self.event, name).filter(|&time| time != 0);
        let status = || self.driver.query(GET_EVENT_INFO, self.event, EVENT_STATUS).map_or(-1, |status| status as i32);
        let without_times = |outcome| Some([self.id, outcome, 0, 0, 0, 0]);
        let end = match time(PROFILING_END) {
            Some(end) => end,
            None if poll == Poll::ReleaseAll => return without_times(UNTIMED),
            None if poll != Poll::AfterFinish => return None,
            None => match status() {
                1.. => return None,
                0 if let Some(end) = time(PROFILING_END) => end,
                0 => return without_times(UNTIMED),
                _ => return without_times(FAILED),
            },
        };
        let Some(start) = time(PROFILING_START).filter(|&start| start <= end) else { return without_times(UNTIMED) };
        // Some drivers leave out the time at which a command was queued.
        let queued = time(PROFILING_QUEUED).unwrap_or(start).min(start);
        Some([self.id, TIMED, self.bytes, queued as u64, start as u64, end as u64])
    }
}

/// Reports a command that has finished.
#[inline(never)]
pub fn report(done: Done, is_followed: bool) {
    // SAFETY: there are no texts.
    unsafe { ring::write(DONE, done, []) };
    if is_followed {
        state::with(|state| state.dependencies.finish(done));
    }
}

/// Reports the pending commands that have finished, and releases their events.
#[inline(never)]
pub fn collect(poll: Poll) {
    let mut cursor = state::with(|state::State { pending, .. }| {
        pending.waits += usize::from(poll != Poll::Incremental);
        if poll == Poll::Incremental && pending.cursor > 0 { pending.cursor } else { pending.len }
    });
    let is_followed = dependencies::are_followed();
    let (mut polled, mut unfinished) = (0, 0);
    while !(poll == Poll::Incremental && polled == BATCH
        || poll == Poll::AfterWait && unfinished == MAX_UNFINISHED_AFTER_WAIT && !is_followed)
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
        report(done, is_followed);
    }
    if poll == Poll::Incremental {
        state::with(|state| state.pending.cursor = cursor);
    }
}
