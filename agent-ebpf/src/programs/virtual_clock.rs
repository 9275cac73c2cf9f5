//! Brings the current thread's virtual clock up to date, and pauses the thread when it is behind the global delay.

use rprofd_shared::{
    clock::{MIN_PAUSE, PAUSES_PER_ITERATION, SAMPLE_PERIOD},
    control::Control,
    task::Thread,
};

use super::{arch::UserRegisters, stop, task::now};

/// A request for a stop that has had no effect for this many nanoseconds is made again.
const STOP_REQUEST_TIMEOUT: u64 = 5 * SAMPLE_PERIOD;

/// The key of the segment that begins where a thread with these registers has entered the kernel.
#[inline(always)]
pub fn segment_key(registers: UserRegisters) -> u64 {
    registers.ip() << 16 ^ registers.sp()
}

/// Makes every other thread catch up with the local delay of `thread`, which has just been credited.
#[inline(always)]
pub fn raise_global_delay(control: &Control, thread: &Thread) {
    control.experiment.global_delay(thread.clock.experiment).raise(thread.clock.local_delay);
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
    let pending = thread.clock.pending_delay(control.experiment.global_delay(thread.clock.experiment).get());
    if pending < MIN_PAUSE {
        return;
    }
    // Only a wake-up carries pending delay across a wait. A thread with no recent wake-up may be waiting in some other
    // way, so it pauses at once.
    let (now, max_deferred) = (now(), control.experiment.max_deferred_delay.get());
    let can_defer = pending < max_deferred && now - thread.last_sync_at < 4 * PAUSES_PER_ITERATION * max_deferred;
    if can_defer || (thread.stop_request != 0 && now - thread.stop_requested_at < STOP_REQUEST_TIMEOUT) {
        return;
    }
    if stop::request_by_signal(thread, now) || stop::request_by_interrupt(thread, now) {
        control.statistics.pauses.add(1);
    } else {
        control.statistics.unpausable.add(1);
    }
}
