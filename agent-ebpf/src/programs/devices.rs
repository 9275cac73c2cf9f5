//! Keeps the [virtual time of devices](rprofd_shared::device_clock), from the synchronous events of the OpenCL helper.
//! What the helper reports is untrusted, so no time of it is taken to be later than now.

use aya_ebpf::{btf_maps::Array, macros::btf_map};
use rprofd_shared::{
    arch::SYS_FUTEX,
    control::Control,
    device_clock::{DeviceRole, Moment},
    opencl::{CommandIds, EndedCommand, Wait},
    task::Thread,
};

use super::{
    selected_waits,
    task::{Task, current_pid, now, read_user},
    virtual_clock::{raise_global_delay, update_clock},
};

const MAX_COMMANDS: usize = 1 << 14;
/// A target whose clock differs from ours by this many nanoseconds is in another time namespace.
const MIN_CLOCK_OFFSET: u64 = 1_000_000_000;

/// The virtual clock of one command.
#[repr(C)]
#[derive(Clone, Copy)]
struct CommandClock {
    /// The command's process and id.
    name: u64,
    work_key: u64,
    /// The id of the experiment that `local_delay` belongs to.
    experiment: u64,
    /// That of the thread which enqueued the command, and once the command has ended, that of its end.
    local_delay: u64,
    /// Zero until the command has ended.
    ended_at: u64,
}

/// The latest commands. Those of one process are in consecutive entries.
#[btf_map]
static COMMAND_CLOCKS: Array<CommandClock, MAX_COMMANDS> = Array::new();

/// The entry for the current process's command with this id, and the name that the command has there.
#[inline(always)]
fn entry_for(id: u64) -> Option<(&'static mut CommandClock, u64)> {
    let pid = current_pid();
    let index = (id as u32).wrapping_add(pid.wrapping_mul(0x9e37_79b9) >> 18) % MAX_COMMANDS as u32;
    // SAFETY: the entry outlives the program; a lost race only spoils one command's delay.
    Some((unsafe { &mut *COMMAND_CLOCKS.get_ptr_mut(index)? }, u64::from(pid) << 40 ^ id))
}

impl CommandClock {
    #[inline(always)]
    fn delay_in(&self, experiment: u64) -> u64 {
        if self.experiment == experiment { self.local_delay } else { 0 }
    }
}

/// The real time at which the command with this id ended, and its local delay then. Zeros if that is not known.
#[inline(always)]
fn end_of(id: u64, experiment: u64) -> Moment {
    match entry_for(id) {
        Some((command, name)) if command.name == name => Moment::new(command.ended_at, command.delay_in(experiment)),
        _ => Moment::new(0, 0),
    }
}

/// Moves `moment` on to when the `commands` have ended too.
#[inline(never)]
fn await_commands(moment: &mut Moment, commands: &CommandIds, experiment: u64) {
    for &id in commands {
        *moment = moment.join(end_of(id, experiment));
    }
}

/// Converts a time of the target's clock, which read `reported_at` a moment before `now`.
#[inline(always)]
fn from_target_clock(time: u64, reported_at: u64, now: u64) -> u64 {
    let offset = now.wrapping_sub(reported_at);
    time.wrapping_add(if offset < MIN_CLOCK_OFFSET { 0 } else { offset }).min(now)
}

/// When the current thread entered the call that it is in, or the start of the experiment if that is later.
#[inline(always)]
fn call_entry(control: &Control, thread: &Thread) -> Moment {
    let entered_at = thread.clock.device_call_since.max(control.experiment.started_at.get());
    Moment::new(entered_at, thread.clock.delay_at_device_call)
}

/// Notes that the current thread has entered a call of the driver, which enqueues the command `id` unless that is zero.
/// The thread is not paused inside the call.
#[inline(never)]
pub fn enter_call(control: &Control, thread: &mut Thread, id: u64, work_key: u64) {
    let now = now();
    update_clock(control, thread, now);
    (thread.clock.device_call_since, thread.clock.delay_at_device_call) = (now, thread.clock.local_delay);
    thread.device_role = DeviceRole::CALLER;
    thread.segment = Task::current().user_registers().sp() ^ work_key;
    if id != 0
        && let Some((command, name)) = entry_for(id)
    {
        let (experiment, local_delay) = (thread.clock.experiment, thread.clock.local_delay);
        *command = CommandClock { name, work_key, experiment, local_delay, ended_at: 0 };
    }
}

/// Works out the local delay of the [`EndedCommand`] at `address`, and credits the command if it is selected.
#[inline(never)]
pub fn end_command(control: &Control, thread: &mut Thread, address: u64) {
    let Some(ended) = read_user::<EndedCommand>(address) else { return };
    let Some((command, _)) = entry_for(ended.id).filter(|(command, name)| command.name == *name) else { return };
    let (experiment, now) = (control.experiment.id.get(), now());
    thread.clock.join_experiment(experiment);
    let convert = |time| from_target_clock(time, ended.reported_at, now);
    let (start, end) = (convert(ended.start), convert(ended.end));
    let (mut submitted, mut ready) =
        (Moment::new(convert(ended.queued), command.delay_in(experiment)), Moment::new(0, 0));
    await_commands(&mut ready, &ended.predecessors, experiment);
    // A driver may keep a command to itself until the program waits.
    let wait = call_entry(control, thread);
    if submitted.real.max(ready.real) < wait.real && wait.real <= start {
        submitted = submitted.join(wait);
    }
    let mut local_delay = submitted.join_until(ready, start).local_delay();
    if control.experiment.speedup.get() != 0 && command.work_key == control.device.selected_work.get() {
        let ran = end.saturating_sub(start.max(control.experiment.started_at.get()));
        local_delay += selected_waits::credit_for(control, ran);
    }
    (command.experiment, command.local_delay, command.ended_at) = (experiment, local_delay, end);
}

/// Notes that the current thread leaves its call of the driver. If `address` is that of a [`Wait`], the thread goes on
/// at the later of the virtual times at which it began to wait and at which the commands ended. That is so whether the
/// driver has slept or spun.
#[inline(never)]
pub fn leave_call(control: &Control, thread: &mut Thread, address: u64) {
    let now = now();
    update_clock(control, thread, now);
    if address != 0
        && let Some(wait) = read_user::<Wait>(address)
    {
        let (mut ended, returned_at) = (Moment::new(0, 0), from_target_clock(wait.returned_at, wait.reported_at, now));
        await_commands(&mut ended, &wait.awaited, thread.clock.experiment);
        let woken = call_entry(control, thread).join_until(ended, returned_at);
        // The time since then is the helper's.
        thread.clock.local_delay = woken.local_delay() + now.saturating_sub(woken.real);
        if control.experiment.speedup.get() != 0 {
            raise_global_delay(control, thread);
        }
    }
    (thread.clock.device_call_since, thread.clock.delay_at_device_call) = (0, 0);
    thread.segment = !thread.segment;
    thread.recent_syncs = thread.recent_syncs.saturating_add(Thread::ONE_SYNC);
    thread.last_sync_at = now;
}

/// Learns from a wake-up between two recorded threads whether one of them is a device's. Tells whether one is, in which
/// case no clock passes between them.
#[inline(always)]
pub fn is_wake_up_of_device(waker: &mut Thread, sleeper: &mut Thread) -> bool {
    if Task::current().user_registers().syscall() == SYS_FUTEX {
        sleeper.device_role.note_wake_up(waker.device_role, waker.is_in_device_call());
        waker.device_role.note_wake_up(sleeper.device_role, sleeper.is_in_device_call());
    }
    waker.device_role.is_device() || sleeper.device_role.is_device()
}
