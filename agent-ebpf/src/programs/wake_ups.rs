//! Sets the virtual clock of a thread that is woken, by who wakes it: a recorded thread passes its own local delay on.

use core::ffi::c_void;

use aya_ebpf::{
    EbpfContext,
    bindings::BPF_NOEXIST,
    btf_maps::LruHashMap,
    macros::{btf_map, btf_tracepoint},
    programs::BtfTracePointContext,
};
use rprofd_shared::{clock::OVERDUE_DELAY, control::Control, selection::TimeFilter, task::Thread};

use super::{
    devices, maps, selected_waits,
    task::{Task, current_pid, current_tid, now},
    virtual_clock::{raise_global_delay, segment_after_syscall, update_clock},
    waits::{self, replies::Reply},
};

/// By process outside the recording: how long recorded threads slept until that process woke them.
#[btf_map]
static OUTSIDE_WAKERS: LruHashMap<u32, u64, 1024> = LruHashMap::new();

#[btf_tracepoint(function = "sched_waking")]
pub fn sched_waking(context: BtfTracePointContext) -> u32 {
    let _ = wake(context.as_ptr(), Task(context.arg(0)));
    0
}

/// Accounts for the end of the sleep of `task`, which the current task is waking. `context` is that of the running
/// program.
#[inline(always)]
fn wake(context: *const c_void, task: Task) -> Option<()> {
    let sleeper = maps::traced_thread(task)?;
    let control = maps::control()?;
    // A thread can be woken before it has left the CPU.
    if sleeper.state == Thread::RUNNABLE {
        return None;
    }
    let now = now();
    sleeper.queued_at = now;
    if sleeper.state == Thread::STOPPED {
        return None;
    }
    sleeper.state = Thread::RUNNABLE;
    sleeper.clock.join_experiment(control.experiment.id.get());
    let slept = now.saturating_sub(sleeper.slept_at);
    if control.syscall_hook.is_attached.get() == 0 {
        end_sleep_without_syscall_hook(control, task, sleeper);
    }
    let global_delay = control.experiment.global_delay(sleeper.clock.experiment, now);
    let mut is_waker_overdue = false;

    let in_syscall = current_tid() != 0 && Task::current().user_registers().in_syscall();
    // A device's soft interrupt can run on top of any syscall.
    let is_by_device = sleeper.clock.selected_wait_since != 0
        && sleeper.waits_for_device != 0
        && !waits::waker::runs_on_thread_stack(control, context);
    let recorded = maps::traced_thread(Task::current());
    let is_outsider = recorded.is_none() && in_syscall;
    let reply = if control.experiment.speedup.get() != 0 { waits::replies::take_reply(now) } else { None };
    let is_by_thread = in_syscall && !is_by_device && reply.is_none();
    if let Some(waker) = recorded.filter(|waker| is_by_thread && waker.interrupt_depth == 0) {
        selected_waits::end(control, sleeper, false, now);
        if devices::is_wake_up_of_device(waker, sleeper) {
            return None;
        }
        let max_pending = waker.clock.max_pending_of_waker(control.experiment.max_deferred_delay.get());
        pass_clock(control, waker, sleeper, slept, now);
        is_waker_overdue = waker.clock.pending_delay(global_delay) > max_pending;
    } else if u64::from(current_tid()) == control.tracer_tid.get() {
        selected_waits::end(control, sleeper, false, now);
        // The parent of a traced process is told of its exit through the tracer, so the real waker is the one that exited.
        sleeper.clock.inherit_from_waker(control.delay_at_last_exit.get().max(sleeper.clock.local_delay), slept);
    } else if sleeper.waits_for_gil != 0 {
        // The timeout of a wait for the GIL only shares the lock out, and the thread has really been waiting for the
        // holder. With pending delay, the thread would take the lock from the holder and then pause with it.
        selected_waits::end(control, sleeper, false, now);
        sleeper.clock.inherit_from_waker(global_delay.max(sleeper.clock.local_delay), slept);
    } else {
        end_outside_wait(control, sleeper, reply, slept, now);
        sleeper.clock.missed_delay += sleeper.clock.pending_delay(global_delay);
        if is_outsider {
            count_outside_waker(slept);
        }
    }
    control.statistics.wakeups.add(1);
    if (is_waker_overdue || sleeper.clock.pending_delay(global_delay) > OVERDUE_DELAY) && !sleeper.is_on_device_time() {
        control.statistics.overdue_wakeups.add(1);
    }
    Some(())
}

/// Gives a thread that has `slept` for this long the clock of the current thread, which is waking it from a syscall.
#[inline(always)]
fn pass_clock(control: &Control, waker: &mut Thread, sleeper: &mut Thread, slept: u64, now: u64) {
    update_clock(control, waker, now);
    if waker.clock.missed_delay != 0 {
        control.statistics.missed_by_wakers.add(core::mem::take(&mut waker.clock.missed_delay));
    }
    waker.segment = segment_after_syscall(Task::current().user_registers(), false);
    if sleeper.clock.local_delay + slept < waker.clock.local_delay {
        credit_avoidable_wake_up(control, waker, sleeper);
    }
    sleeper.clock.inherit_from_waker(waker.clock.local_delay, slept);
    sleeper.waker_delay = waker.clock.local_delay;
    waker.recent_syncs = waker.recent_syncs.saturating_add(Thread::ONE_SYNC);
    sleeper.recent_syncs = sleeper.recent_syncs.saturating_add(Thread::ONE_SYNC);
    (waker.last_sync_at, sleeper.last_sync_at) = (now, now);
}

/// Sets the clock of a thread that something outside the recording is waking, which may be a `reply` to a request.
#[inline(always)]
fn end_outside_wait(control: &Control, sleeper: &mut Thread, reply: Option<Reply>, slept: u64, now: u64) {
    let is_idle = reply.is_some_and(|reply| reply.is_from_client != 0)
        && control.experiment.filter().has(TimeFilter::NOT_FOR_CLIENTS);
    let is_credited = sleeper.clock.selected_wait_since != 0 && !is_idle;
    selected_waits::end(control, sleeper, is_credited, now);
    if let Some(reply) = reply.filter(|_| !is_credited) {
        sleeper.clock.inherit_from_waker(reply.local_delay, slept);
        (sleeper.waker_delay, sleeper.last_sync_at) = (reply.local_delay, now);
    }
}

/// Adds a sleep to the total of the current process, which is outside the recording.
#[inline(always)]
fn count_outside_waker(slept: u64) {
    let pid = current_pid();
    match OUTSIDE_WAKERS.get_ptr_mut(pid) {
        // SAFETY: the entry outlives the program; a lost race only loses one wait from an estimate.
        Some(total) => unsafe { *total += slept },
        None => _ = OUTSIDE_WAKERS.insert(pid, slept, BPF_NOEXIST.into()),
    }
}

/// Accounts for the wake-up of a thread that is still behind its waker. Had the speedup been real, that thread would not
/// yet have gone to sleep, and neither thread would have paid for the sleep.
///
/// Nothing is saved if another thread has used the sleeper's CPU, since that takes a switch either way. Clocks also
/// differ for other reasons than the speedup, so this credit is kept within what the speedup itself has earned.
#[inline(always)]
fn credit_avoidable_wake_up(control: &Control, waker: &mut Thread, sleeper: &mut Thread) {
    let (credit_left, cost) = (&control.experiment.sleep_credit_left, control.costs.wake_up.get());
    if sleeper.left_cpu_idle != 0 && credit_left.get() as i64 > 0 {
        credit_left.add(cost.wrapping_neg());
        waker.clock.local_delay += cost;
        raise_global_delay(control, waker);
        sleeper.is_sleep_avoidable = 1;
        control.statistics.avoided_sleep_time.add(cost);
    }
}

/// Does at a wake-up what the syscall hook would do for the tracer at the end of the syscall.
#[inline(always)]
fn end_sleep_without_syscall_hook(control: &Control, task: Task, sleeper: &mut Thread) {
    let is_unhandled = |signal: u32| task.has_signal_handler(signal) == Some(false);
    if sleeper.slept_in_syscall != 0 && task.next_signal().is_some_and(is_unhandled) {
        control.syscall_hook.is_wanted.set(1);
        sleeper.was_woken_by_unhandled_signal = 1;
    } else {
        sleeper.slept_at = 0;
    }
}
