//! Follows threads on and off the CPU: credits the time we keep them waiting, and passes credit on at wake-ups.

use aya_ebpf::{Global, bindings::BPF_NOEXIST, macros::btf_tracepoint, programs::BtfTracePointContext};
use rprofd_shared::{
    control::Control,
    task::{BY_INTERRUPT, Thread},
};

use super::{
    maps::{self, OUTSIDERS},
    pause,
    task::{Task, current_pid, current_tid},
};

const TASK_TRACED: u32 = 8;

#[unsafe(no_mangle)]
static DAEMON: Global<u32> = Global::new(0);

#[btf_tracepoint(function = "sched_switch")]
pub fn sched_switch(context: BtfTracePointContext) -> u32 {
    let (previous, next) = (Task(context.arg(1)), Task(context.arg(2)));
    if !previous.is_traced() && !next.is_traced() {
        return 0;
    }
    let Some(control) = maps::control() else { return 0 };
    let now = maps::now();
    let mut predecessor = None;
    if let Some(thread) = maps::thread(previous) {
        let preempted = context.arg::<u64>(0) as u8 != 0;
        leave(control, thread, if preempted { 0 } else { context.arg(3) }, next, now);
        predecessor = Some(thread.clock.local);
    }
    if let Some(thread) = maps::thread(next) {
        arrive(control, thread, previous, predecessor, now);
    }
    0
}

#[inline(always)]
fn leave(control: &Control, thread: &mut Thread, state: u32, next: Task, now: u64) {
    let signalled = thread.asked != 0 && thread.asked != BY_INTERRUPT;
    pause::wind(control, thread, if signalled { thread.asked_at } else { now });
    if state == 0 {
        thread.queued_at = now;
        if next.pid() == DAEMON.load() {
            thread.held_at = now;
        }
    } else if state & TASK_TRACED != 0 {
        thread.state = Thread::STOPPED;
        thread.held_at = now;
    } else {
        thread.state = Thread::ASLEEP;
        thread.slept_at = now;
        thread.slept_in = if Task::current().user_registers().in_syscall() { thread.syscalls + 1 } else { 0 };
    }
    // It has done no work of its own since it was signalled.
    if signalled && thread.held_at != 0 {
        thread.held_at = thread.asked_at;
    }
}

#[inline(always)]
fn arrive(control: &Control, thread: &mut Thread, previous: Task, predecessor: Option<u64>, now: u64) {
    thread.clock.enter(control.round.get());
    thread.clock.ran_until = now;
    let queued_at = if thread.queued_at == 0 { now } else { thread.queued_at };
    let queued = now.saturating_sub(queued_at);
    let behind_us = previous.tid() == 0 || previous.pid() == DAEMON.load();

    if thread.held_at != 0 {
        // A wait for a CPU that the program or a stranger was using would have happened without us.
        let until = if behind_us { now } else { queued_at };
        let held = until.saturating_sub(thread.held_at.max(control.round_at.get()));
        thread.clock.local += held;
        if thread.state == Thread::STOPPED && thread.asked != 0 {
            control.counters.pause_time.add(held);
            (thread.asked, thread.summoned) = (0, 0);
        }
        thread.asked_at = now;
    }
    // A thread that is later than its waker in virtual time would not have slept, and so not have had to be woken.
    // And a CPU is handed over like a lock. Neither wait puts a clock back.
    let waker_local = if queued_at >= control.round_at.get() { thread.waker_local } else { 0 };
    thread.clock.follow(predecessor.unwrap_or(waker_local).max(thread.clock.local), queued);
    thread.clock.local += control.timer_cost.get();
    control.counters.timer_time.add(control.timer_cost.get());
    if predecessor.is_some() {
        control.counters.queued_behind_own.add(queued);
    } else if !behind_us {
        control.counters.queued_behind_others.add(queued);
    }
    (thread.state, thread.queued_at, thread.held_at, thread.waker_local) = (Thread::RUNNABLE, 0, 0, 0);
}

#[btf_tracepoint(function = "sched_waking")]
pub fn sched_waking(context: BtfTracePointContext) -> u32 {
    let _ = wake(Task(context.arg(0)));
    0
}

#[inline(always)]
fn wake(task: Task) -> Option<()> {
    let sleeper = maps::thread(task)?;
    let control = maps::control()?;
    // A thread can be woken before it has left the CPU.
    if sleeper.state == Thread::RUNNABLE {
        return None;
    }
    let now = maps::now();
    sleeper.queued_at = now;
    if sleeper.state == Thread::STOPPED {
        return None;
    }
    sleeper.state = Thread::RUNNABLE;
    sleeper.clock.enter(control.round.get());
    let slept = now.saturating_sub(sleeper.slept_at);

    if let Some(waker) = maps::thread(Task::current()) {
        if waker.interrupts == 0 && Task::current().user_registers().in_syscall() {
            pause::wind(control, waker, now);
            sleeper.clock.follow(waker.clock.local, slept);
            sleeper.waker_local = waker.clock.local;
            waker.syncs = waker.syncs.saturating_add(Thread::ONE_SYNC);
            sleeper.syncs = sleeper.syncs.saturating_add(Thread::ONE_SYNC);
            (waker.synced_at, sleeper.synced_at) = (now, now);
        }
    } else if u64::from(current_tid()) == control.tracer.get() {
        // The parent of a traced process hears of its exit through the tracer.
        sleeper.clock.follow(control.exit_local.get().max(sleeper.clock.local), slept);
    } else if current_tid() != 0 && Task::current().user_registers().in_syscall() {
        let pid = current_pid();
        match OUTSIDERS.get_ptr_mut(pid) {
            // SAFETY: the entry outlives the program; a lost race only loses one wait from an estimate.
            Some(total) => unsafe { *total += slept },
            None => OUTSIDERS.insert(pid, slept, BPF_NOEXIST.into()).ok()?,
        }
    }
    Some(())
}
