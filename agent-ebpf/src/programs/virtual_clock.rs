//! Brings the current thread's virtual clock up to date, and pauses the thread when it is behind the global delay.

use rprofd_shared::{
    clock::{MIN_PAUSE, PAUSES_PER_ITERATION, SAMPLE_PERIOD},
    control::Control,
    task::Thread,
};

use super::{arch::UserRegisters, stop, task::now};

/// A request for a stop that has had no effect for this many nanoseconds is made again.
const STOP_REQUEST_TIMEOUT: u64 = 5 * SAMPLE_PERIOD;

/// A wake-up counts as recent for this many iterations of the program.
const RECENT_ITERATIONS: u64 = 4;

/// The key of the segment that begins where a thread with these registers has entered the kernel.
#[inline(always)]
pub fn segment_key(registers: UserRegisters) -> u64 {
    registers.ip() << 16 ^ registers.sp()
}

/// The key of the segment that follows a syscall. What runs next often depends on whether the syscall had to wait.
#[inline(always)]
pub fn segment_after_syscall(registers: UserRegisters, has_slept: bool) -> u64 {
    segment_key(registers) ^ registers.syscall() << 1 ^ u64::from(has_slept)
}

/// Takes the time that one of the profiler's own hooks has cost the thread off the thread's virtual clock.
#[inline(always)]
pub fn credit_overhead(control: &Control, thread: &mut Thread, cost: u64) {
    if cost != 0 {
        thread.clock.join_experiment(control.experiment.id.get());
        thread.clock.local_delay += cost;
    }
}

/// Makes every other thread catch up with the local delay of `thread`, which has just been credited.
#[inline(always)]
pub fn raise_global_delay(control: &Control, thread: &Thread) {
    control.experiment.granted_delay(thread.clock.experiment).raise(thread.clock.local_delay);
}

/// Moves the thread's clock to the experiment under way, and grants any spread credit for the time that it has run.
#[inline(always)]
pub fn update_clock(control: &Control, thread: &mut Thread, now: u64) {
    thread.clock.join_experiment(control.experiment.id.get());
    let speedup = control.experiment.speedup.get();
    if speedup != 0 && thread.clock.credit_segment(thread.segment, speedup, now) {
        raise_global_delay(control, thread);
    }
}

/// Requests a pause if the thread has enough pending delay. Call this only on the thread's way back to user mode: a
/// signal that arrives inside a syscall would interrupt the syscall.
#[inline(always)]
pub fn pause_if_behind(control: &Control, thread: &mut Thread) {
    let now = now();
    let pending = thread.clock.pending_delay(control.experiment.global_delay(thread.clock.experiment, now));
    if pending < MIN_PAUSE || thread.is_on_device_time() {
        return;
    }
    // Only a wake-up carries pending delay across a wait. A thread with no recent wake-up may be waiting in some other
    // way, so it pauses at once.
    let max_deferred = control.experiment.max_deferred_delay.get();
    let iteration = PAUSES_PER_ITERATION * max_deferred;
    let can_defer = pending < max_deferred && now - thread.last_sync_at < RECENT_ITERATIONS * iteration;
    if can_defer || (thread.stop_request != 0 && now - thread.stop_requested_at < STOP_REQUEST_TIMEOUT) {
        return;
    }
    if stop::request_by_signal(thread, now) || stop::request_by_interrupt(control, thread, now) {
        control.statistics.pauses.add(1);
    } else if control.syscall_hook.is_attached.get() != 0 {
        control.statistics.unpausable.add(1);
    }
}
