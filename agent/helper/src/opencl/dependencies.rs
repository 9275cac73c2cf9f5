//! Which commands wait for which. An experiment needs that to keep a virtual clock for each queue, so it is followed only
//! for a causal recording. The eBPF programs do the arithmetic, from the events that this module sends them.

use core::{ffi::c_char, ptr::null};

use super::{events::*, state};
use crate::{
    probe::{emit_synchronous, wants_synchronous_events},
    ring,
};

/// The most commands that are followed from their launch until their end is reported.
const MAX_COMMANDS: u64 = 1 << 13;
/// A queue's latest command, or the command of an event, is looked for among this many of the latest.
const LOOK_BACK: usize = 1 << 9;
const MAX_DEVICES: usize = 16;
/// The clocks of the host and a device are assumed to drift apart by at most the elapsed time divided by this.
const DRIFT_DIVISOR: u64 = 10_000;

// The places in a command's predecessors. Those in between are for its wait list.
const PREVIOUS_ON_QUEUE: usize = 0;
const PREVIOUS_ON_DEVICE: usize = 3;

#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
enum Stage {
    /// The command has no times. This is also the stage of an entry that has never been used.
    Untimed = 0,
    Launched,
    Ended,
    Reported,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Command {
    /// The times are by the host's clock. Until the command has ended, `queued` is the time of its launch.
    times: EndedCommand,
    queue: usize,
    device: usize,
    is_in_order: bool,
    stage: Stage,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Device {
    handle: usize,
    /// How far the host's clock is ahead of the device's, and the host's time of that estimate.
    clock_offset: u64,
    estimated_at: u64,
    /// The command that was reported last.
    latest: u64,
}

#[repr(C)]
pub struct Dependencies {
    /// Whether a recording has asked for all this.
    is_wanted: bool,
    /// A bit for each reason of [`UNFOLLOWED`] that the latest recording has been told of.
    reported_reasons: u64,
    /// The id of the latest command, and the id before which none is still to be reported.
    latest: u64,
    oldest: u64,
    /// The latest command of earlier recordings, which may have ended without being followed.
    forgotten: u64,
    devices: [Device; MAX_DEVICES],
    /// The latest events that the program has been given, each with the id of its command.
    events: [(usize, u64); LOOK_BACK],
    event_count: usize,
    commands: [Command; MAX_COMMANDS as usize],
}

/// The events in a wait list that the program has passed.
#[derive(Clone, Copy)]
pub struct WaitList {
    pub len: usize,
    pub address: usize,
}

impl Dependencies {
    /// Begins a recording, which may want dependencies to be followed.
    pub fn begin(&mut self, is_wanted: bool) {
        (self.is_wanted, self.reported_reasons) = (is_wanted, 0);
        (self.forgotten, self.oldest) = (self.latest, self.latest);
    }

    fn get(&mut self, id: u64) -> Option<&mut Command> {
        Some(&mut self.commands[(id % MAX_COMMANDS) as usize])
            .filter(|command| id > self.forgotten && command.times.id == id)
    }

    /// Fills `ids` with the latest commands of `queue`.
    fn latest_on_queue(&mut self, queue: usize, ids: &mut [u64]) {
        let mut candidates = (1..self.latest + 1).rev().take(LOOK_BACK);
        for found in ids {
            let is_on_queue = |command: &mut Command| command.queue == queue && command.stage != Stage::Untimed;
            *found = candidates.find(|&id| self.get(id).is_some_and(is_on_queue)).unwrap_or(0);
        }
    }

    /// Fills `ids`, which are zeros, with the latest of the commands that the events of `list` stand for.
    #[inline(never)]
    fn latest_in_list(&self, list: WaitList, ids: &mut [u64]) {
        for index in 0..if list.address == 0 { 0 } else { list.len as u32 as usize } {
            // SAFETY: the program says that its list is this long.
            let event = unsafe { (list.address as *const usize).add(index).read_volatile() };
            let mut known = (0..self.event_count).rev().take(LOOK_BACK).map(|index| self.events[index % LOOK_BACK]);
            let id = known.find(|&(handle, _)| handle == event).map_or(0, |(_, id)| id);
            if let Some(earliest) = ids.iter_mut().min() {
                *earliest = id.max(*earliest);
            }
        }
    }

    fn add_event(&mut self, event: usize, id: u64) {
        self.events[self.event_count % LOOK_BACK] = (event, id);
        self.event_count += 1;
    }

    fn device(&mut self, handle: usize) -> &mut Device {
        let index = self.devices.iter().position(|device| [0, handle].contains(&device.handle)).unwrap_or(0);
        let device = &mut self.devices[index % MAX_DEVICES];
        if device.handle != handle {
            *device = Device { handle, clock_offset: 0, estimated_at: 0, latest: 0 };
        }
        device
    }

    /// Takes in the outcome of a command.
    #[inline(never)]
    pub fn finish(&mut self, [id, outcome, _, queued, start, end]: Done) -> Option<()> {
        let command = self.get(id)?;
        if outcome != TIMED {
            command.stage = Stage::Untimed;
            return None;
        }
        // A command is queued just after its launch, so each gives a lower bound on the offset between the clocks.
        let (launched, handle) = (command.times.queued, command.device);
        let device = self.device(handle);
        let bound = launched.wrapping_sub(queued);
        let earlier = device.clock_offset.wrapping_sub(launched.saturating_sub(device.estimated_at) / DRIFT_DIVISOR);
        let offset = if device.estimated_at == 0 || bound.wrapping_sub(earlier) as i64 > 0 { bound } else { earlier };
        (device.clock_offset, device.estimated_at) = (offset, launched.max(device.estimated_at));
        let Command { times, stage, .. } = self.get(id)?;
        [times.queued, times.start, times.end] = [queued, start, end].map(|time| time.wrapping_add(offset));
        *stage = Stage::Ended;
        Some(())
    }

    /// The end of a command that has been reported, or zero.
    fn reported_end(&mut self, id: u64) -> u64 {
        self.get(id).filter(|command| command.stage == Stage::Reported).map_or(0, |command| command.times.end)
    }

    /// Reports a command to the eBPF programs, if it has ended and its predecessors have been reported.
    fn report(&mut self, id: u64) -> Option<()> {
        let Command { mut times, device, is_in_order, .. } = *self.get(id).filter(|one| one.stage == Stage::Ended)?;
        // On an out-of-order queue, a command is taken to follow the one before it unless they overlap.
        if !is_in_order && !(1..=times.start).contains(&self.reported_end(times.predecessors[PREVIOUS_ON_QUEUE])) {
            times.predecessors[PREVIOUS_ON_QUEUE] = 0;
        }
        let mut ready = times.queued;
        for predecessor in times.predecessors {
            if self.get(predecessor).is_some_and(|other| matches!(other.stage, Stage::Launched | Stage::Ended)) {
                return None;
            }
            ready = ready.max(self.reported_end(predecessor));
        }
        // A command that was ready, and started only when another had ended, has waited for the device.
        let other = core::mem::replace(&mut self.device(device).latest, id);
        if (ready + 1..=times.start).contains(&self.reported_end(other)) {
            times.predecessors[PREVIOUS_ON_DEVICE] = other;
        }
        self.get(id)?.stage = Stage::Reported;
        times.reported_at = ring::now();
        emit_synchronous(COMMAND_ENDED, null(), 0, (&raw const times).cast(), null());
        Some(())
    }

    /// Reports all the commands that can be.
    #[inline(never)]
    fn report_all(&mut self) {
        let first = self.oldest.max(self.latest.saturating_sub(MAX_COMMANDS));
        self.oldest = self.latest;
        for id in first..self.latest + 1 {
            self.report(id);
            if self.get(id).is_some_and(|command| matches!(command.stage, Stage::Launched | Stage::Ended)) {
                self.oldest = self.oldest.min(id);
            }
        }
    }
}

/// A call of the driver, during which the dependencies of commands are followed.
pub struct FollowedCall {
    /// The commands that the call waits for.
    awaited: CommandIds,
}

/// Returns whether dependencies are being followed.
pub fn are_followed() -> bool {
    wants_synchronous_events() && state::with(|state| state.dependencies.is_wanted)
}

/// Tells the daemon, once, of something that is not followed. `reason` is one of the numbers of [`UNFOLLOWED`].
pub fn report_unfollowed(reason: u64) {
    let before = state::with(|state::State { dependencies: Dependencies { reported_reasons, .. }, .. }| {
        core::mem::replace(reported_reasons, *reported_reasons | 1 << reason)
    });
    if before & 1 << reason == 0 {
        // SAFETY: there are no texts.
        unsafe { ring::write(UNFOLLOWED, [reason], []) };
    }
}

/// Notes that `event`, of a marker or a barrier on `queue`, stands for the latest command that it waits for.
pub fn add_marker(event: usize, queue: usize, list: WaitList) {
    state::with(|state::State { dependencies, .. }| {
        let mut latest = [0];
        dependencies.latest_on_queue(queue, &mut latest);
        dependencies.latest_in_list(list, &mut latest);
        dependencies.add_event(event, latest[0]);
    });
}

/// Reports the launch of a command, which may be the visit of a point.
pub fn report_launch(id: u64, work_key: u64, kernel: *const c_char) {
    emit_synchronous(ENTER_CALL, kernel, id, work_key as _, null());
}

impl FollowedCall {
    /// Begins a call that enqueues the command `id`, after [`report_launch`].
    #[inline(never)]
    pub fn enqueue(id: u64, queue: usize, device: usize, is_in_order: bool, list: WaitList) -> Self {
        let mut predecessors = [0; 4];
        let has_overflowed = state::with(|state::State { dependencies, .. }| {
            dependencies.latest_on_queue(queue, &mut predecessors[..=PREVIOUS_ON_QUEUE]);
            dependencies.latest_in_list(list, &mut predecessors[PREVIOUS_ON_QUEUE + 1..PREVIOUS_ON_DEVICE]);
            dependencies.latest = dependencies.latest.max(id);
            dependencies.oldest = dependencies.oldest.min(id);
            let times = EndedCommand { reported_at: 0, id, queued: ring::now(), start: 0, end: 0, predecessors };
            let command = Command { times, queue, device, is_in_order, stage: Stage::Launched };
            let former = core::mem::replace(&mut dependencies.commands[(id % MAX_COMMANDS) as usize], command);
            former.stage == Stage::Launched && former.times.id > dependencies.forgotten
        });
        if has_overflowed {
            report_unfollowed(TOO_MANY_COMMANDS);
        }
        Self { awaited: [id, 0, 0, 0] }
    }

    /// Notes the event that the program has been given for the command of this call.
    pub fn add_event(&self, event: usize) {
        state::with(|state| state.dependencies.add_event(event, self.awaited[0]));
    }

    /// Begins a call that waits for all the commands of `queue`, or if that is zero, for the events in `list`.
    #[inline(never)]
    pub fn wait(queue: usize, list: WaitList) -> Self {
        let mut awaited = [0; 4];
        state::with(|state| match queue {
            0 => state.dependencies.latest_in_list(list, &mut awaited),
            _ => state.dependencies.latest_on_queue(queue, &mut awaited),
        });
        emit_synchronous(ENTER_CALL, null(), 0, null(), null());
        Self { awaited }
    }

    /// Ends the call. If it has waited, `returned_at` is when the driver returned, and the times of the commands that
    /// have ended must have been collected.
    #[inline(never)]
    pub fn end(self, returned_at: Option<u64>) {
        state::with(|state| state.dependencies.report_all());
        let wait = returned_at.map(|returned_at| Wait { reported_at: ring::now(), returned_at, awaited: self.awaited });
        emit_synchronous(LEAVE_CALL, null(), 0, wait.as_ref().map_or(null(), |wait| (&raw const *wait).cast()), null());
    }
}
