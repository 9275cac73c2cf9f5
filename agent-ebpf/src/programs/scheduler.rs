//! Follows threads on and off the CPU. The time for which the daemon keeps a thread from running is added to its local
//! delay, and a wake-up passes the waker's local delay on to the sleeper.

use aya_ebpf::{
    Global,
    bindings::BPF_NOEXIST,
    btf_maps::LruHashMap,
    macros::{btf_map, btf_tracepoint},
    programs::BtfTracePointContext,
};
use rprofd_shared::{
    control::Control,
    task::{BY_INTERRUPT, Thread},
};

use super::{
    maps,
    task::{Task, current_pid, current_tid, now},
    virtual_clock::update_clock,
};

/// The kernel's task state for a ptrace stop.
const TASK_TRACED: u32 = 8;

#[unsafe(no_mangle)]
static DAEMON_PID: Global<u32> = Global::new(0);

/// By process outside the recording: how long recorded threads slept until that process woke them.
#[btf_map]
static OUTSIDE_WAKERS: LruHashMap<u32, u64, 1024> = LruHashMap::new();

#[btf_tracepoint(function = "sched_switch")]
pub fn sched_switch(context: BtfTracePointContext) -> u32 {
    let (previous, next) = (Task(context.arg(1)), Task(context.arg(2)));
    if !previous.is_traced() && !next.is_traced() {
        return 0;
    }
    let Some(control) = maps::control() else { return 0 };
    let now = now();
    let mut previous_delay = None;
    if let Some(thread) = maps::traced_thread(previous) {
        let was_preempted = context.arg::<u64>(0) as u8 != 0;
        switch_out(control, thread, if was_preempted { 0 } else { context.arg(3) }, next, now);
        previous_delay = Some(thread.clock.local_delay);
    }
    if let Some(thread) = maps::traced_thread(next) {
        switch_in(control, thread, previous, previous_delay, now);
    }
    0
}

/// Notes why a thread leaves its CPU. `task_state` is the kernel's, and zero if the thread stays runnable.
#[inline(always)]
fn switch_out(control: &Control, thread: &mut Thread, task_state: u32, next: Task, now: u64) {
    let was_signalled = thread.stop_request != 0 && thread.stop_request != BY_INTERRUPT;
    update_clock(control, thread, if was_signalled { thread.stop_requested_at } else { now });
    if task_state == 0 {
        thread.queued_at = now;
        if next.pid() == DAEMON_PID.load() {
            thread.delayed_since = now;
        }
    } else if task_state & TASK_TRACED != 0 {
        thread.state = Thread::STOPPED;
        thread.delayed_since = now;
    } else {
        thread.state = Thread::ASLEEP;
        thread.slept_at = now;
        let in_syscall = Task::current().user_registers().in_syscall();
        thread.slept_in_syscall = if in_syscall { thread.syscall_count + 1 } else { 0 };
    }
    // A thread does no work of its own between our signal and its stop, so that time is part of its pause.
    if was_signalled && thread.delayed_since != 0 {
        thread.delayed_since = thread.stop_requested_at;
    }
}

/// Adds to the local delay of a thread that gets a CPU. `previous_delay` is the local delay of the thread that had the
/// CPU, if that thread belongs to the recording.
#[inline(always)]
fn switch_in(control: &Control, thread: &mut Thread, previous: Task, previous_delay: Option<u64>, now: u64) {
    let (experiment, statistics) = (&control.experiment, &control.statistics);
    thread.clock.join_experiment(experiment.id.get());
    thread.clock.credited_until = now;
    let queued_at = if thread.queued_at == 0 { now } else { thread.queued_at };
    let queued = now.saturating_sub(queued_at);
    let follows_idle_or_daemon = previous.tid() == 0 || previous.pid() == DAEMON_PID.load();

    if thread.delayed_since != 0 {
        // A wait for a CPU that the program or another process was using would have happened without the profiler.
        let until = if follows_idle_or_daemon { now } else { queued_at };
        let served = until.saturating_sub(thread.delayed_since.max(experiment.started_at.get()));
        thread.clock.local_delay += served;
        if thread.state == Thread::STOPPED && thread.stop_request != 0 {
            statistics.pause_time.add(served);
            (thread.stop_request, thread.hold_reason) = (0, 0);
        }
        thread.stop_requested_at = now;
    }
    // The time in the run queue can serve pending delay too. A thread that is later than its waker in virtual time
    // would not have slept, and so would not have had to be woken. And a CPU is handed over like a lock. Neither kind of
    // wait lowers the local delay.
    let waker_delay = if queued_at >= experiment.started_at.get() { thread.waker_delay } else { 0 };
    thread.clock.inherit_from_waker(previous_delay.unwrap_or(waker_delay).max(thread.clock.local_delay), queued);
    thread.clock.local_delay += experiment.timer_start_cost.get();
    statistics.timer_time.add(experiment.timer_start_cost.get());
    if previous_delay.is_some() {
        statistics.queued_behind_targets.add(queued);
    } else if !follows_idle_or_daemon {
        statistics.queued_behind_others.add(queued);
    }
    thread.state = Thread::RUNNABLE;
    (thread.queued_at, thread.delayed_since, thread.waker_delay) = (0, 0, 0);
}

#[btf_tracepoint(function = "sched_waking")]
pub fn sched_waking(context: BtfTracePointContext) -> u32 {
    let _ = wake(Task(context.arg(0)));
    0
}

/// Accounts for the end of the sleep of `task`, which the current task is waking.
#[inline(always)]
fn wake(task: Task) -> Option<()> {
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

    if let Some(waker) = maps::traced_thread(Task::current()) {
        if waker.interrupt_depth == 0 && Task::current().user_registers().in_syscall() {
            update_clock(control, waker, now);
            sleeper.clock.inherit_from_waker(waker.clock.local_delay, slept);
            sleeper.waker_delay = waker.clock.local_delay;
            waker.recent_syncs = waker.recent_syncs.saturating_add(Thread::ONE_SYNC);
            sleeper.recent_syncs = sleeper.recent_syncs.saturating_add(Thread::ONE_SYNC);
            (waker.last_sync_at, sleeper.last_sync_at) = (now, now);
        }
    } else if u64::from(current_tid()) == control.tracer_tid.get() {
        // The parent of a traced process is told of its exit through the tracer, so the real waker is the one that exited.
        sleeper.clock.inherit_from_waker(control.delay_at_last_exit.get().max(sleeper.clock.local_delay), slept);
    } else if current_tid() != 0 && Task::current().user_registers().in_syscall() {
        let pid = current_pid();
        match OUTSIDE_WAKERS.get_ptr_mut(pid) {
            // SAFETY: the entry outlives the program; a lost race only loses one wait from an estimate.
            Some(total) => unsafe { *total += slept },
            None => OUTSIDE_WAKERS.insert(pid, slept, BPF_NOEXIST.into()).ok()?,
        }
    }
    Some(())
}
