//! Brings the current thread's clock up to date, and makes the thread stop for its tracer when it is in debt.

use aya_ebpf::{bindings::BPF_RB_FORCE_WAKEUP, helpers::generated::bpf_send_signal_thread};
use rprofd_shared::{
    clock::{LEAST_PAUSE, PAUSES_PER_ITERATION, SAMPLE_PERIOD},
    control::Control,
    task::{BY_INTERRUPT, IGNORED_BY_DEFAULT, LIBC_SIGNAL, Thread},
};

use super::{
    maps::{self, INTERRUPTS},
    task::{Task, current_pid, current_tid},
};

/// A request that has had no effect for this long is made again.
const PATIENCE: u64 = 5 * SAMPLE_PERIOD;

/// Joins the current round and collects the credit for the time that the thread has run.
#[inline(always)]
pub fn wind(control: &Control, thread: &mut Thread, now: u64) {
    thread.clock.enter(control.round.get());
    let speedup = control.speedup.get();
    if speedup != 0 && thread.clock.run(thread.stretch, speedup, now) {
        control.global(thread.clock.round).raise(thread.clock.local);
    }
}

/// Call only on the way back to user mode: a signal that arrives inside a syscall would interrupt it.
#[inline(always)]
pub fn settle(control: &Control, thread: &mut Thread) {
    let debt = thread.clock.debt(control.global(thread.clock.round).get());
    if debt < LEAST_PAUSE {
        return;
    }
    // Only wake-ups carry a debt across a wait. A thread that waits in some other way must keep close.
    let (now, carried) = (maps::now(), control.least_pause.get());
    let can_carry = debt < carried && now - thread.synced_at < 4 * PAUSES_PER_ITERATION * carried;
    if can_carry || (thread.asked != 0 && now - thread.asked_at < PATIENCE) {
        return;
    }
    if signal(thread, now) || interrupt(thread, now) {
        control.counters.pauses.add(1);
    } else {
        control.counters.unpausable.add(1);
    }
}

/// Sends a signal that stops the thread for its tracer, and that would do nothing should the tracer be gone.
#[inline(always)]
pub fn signal(thread: &mut Thread, now: u64) -> bool {
    let task = Task::current();
    let harmless = |signal: u32, handled: bool| !task.blocks(signal) && task.handles(signal) == Some(handled);
    let [first, second] = IGNORED_BY_DEFAULT;
    let signal = match () {
        () if !task.is_traced() => return false,
        () if harmless(first, false) => first,
        () if harmless(second, false) => second,
        () if harmless(LIBC_SIGNAL, true) => LIBC_SIGNAL,
        () => return false,
    };
    // SAFETY: the helper takes only a number.
    let sent = unsafe { bpf_send_signal_thread(signal) } == 0;
    if sent {
        (thread.asked, thread.asked_at) = (signal, now);
    }
    sent
}

/// Makes the thread wait for the recording before it is back in user mode.
#[inline(always)]
pub fn summon(thread: &mut Thread) {
    thread.summoned = signal(thread, maps::now()).into();
}

/// Asks the tracer to interrupt the thread. That lands a moment later, perhaps inside a syscall.
#[inline(always)]
fn interrupt(thread: &mut Thread, now: u64) -> bool {
    let safe = thread.bulk_io == 0 || maps::space(current_pid()).is_some_and(|space| space.interruptible != 0);
    let sent = safe && INTERRUPTS.output(current_tid(), BPF_RB_FORCE_WAKEUP.into()).is_ok();
    if sent {
        (thread.asked, thread.asked_at) = (BY_INTERRUPT, now);
    }
    sent
}
