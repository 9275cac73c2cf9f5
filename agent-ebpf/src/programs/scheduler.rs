//! Follows threads on and off the CPU. The time for which the daemon keeps a thread from running is added to its local
//! delay.

use aya_ebpf::{
    EbpfContext, Global,
    btf_maps::PerCpuArray,
    macros::{btf_map, btf_tracepoint},
    programs::BtfTracePointContext,
};
use rprofd_shared::{
    control::Control,
    cpu_clock::{Arrival, CpuClock},
    task::{BY_INTERRUPT, Thread},
};

use super::{
    maps, python_stack, selected_waits, stop,
    task::{Task, now},
    virtual_clock::{credit_overhead, segment_after_syscall, update_clock},
};

/// The kernel's task state for a ptrace stop.
const TASK_TRACED: u32 = 8;

#[unsafe(no_mangle)]
pub static DAEMON_PID: Global<u32> = Global::new(0);

#[btf_map]
static CPU_CLOCK: PerCpuArray<CpuClock, 1> = PerCpuArray::new();

#[btf_tracepoint(function = "sched_switch")]
pub fn sched_switch(context: BtfTracePointContext) -> u32 {
    let (previous, next) = (Task(context.arg(1)), Task(context.arg(2)));
    if !previous.is_traced() && !next.is_traced() {
        return 0;
    }
    let (Some(control), Some(cpu)) = (maps::control(), CPU_CLOCK.get_ptr_mut(0)) else { return 0 };
    // SAFETY: the entry belongs to this CPU, and context switches do not nest.
    let (cpu, now) = (unsafe { &mut *cpu }, now());
    cpu.join_experiment(control.experiment.id.get(), control.experiment.started_at.get());
    let mut follows_target = false;
    if let Some(thread) = maps::traced_thread(previous) {
        switch_out(control, thread, previous.state_at_switch(&context), next, now);
        // A device's threads stand for hardware of its own, so the CPU's clock counts their time as idle.
        if !thread.device_role.is_device() {
            cpu.release(thread.clock.local_delay, now);
        }
        follows_target = true;
    }
    if let Some(thread) = maps::traced_thread(next) {
        switch_in(control, thread, cpu, previous, follows_target, now);
        if core::mem::take(&mut thread.was_woken_by_unhandled_signal) != 0 {
            // Another thread may take the signal first. The tracer must see this one stop all the same, to repeat its
            // syscall.
            stop::request_at_switch(context.as_ptr(), next, thread, now);
        }
    }
    0
}

/// Takes the cost of starting or stopping a thread's sampling timer off its clock.
#[inline(always)]
fn credit_timer(control: &Control, thread: &mut Thread, cost: u64) {
    if cost != 0 {
        credit_overhead(control, thread, cost);
        control.statistics.timer_time.add(cost);
    }
}

/// Notes why a thread leaves its CPU. `task_state` is the kernel's, and zero if the thread stays runnable.
#[inline(always)]
fn switch_out(control: &Control, thread: &mut Thread, task_state: u32, next: Task, now: u64) {
    let was_signalled = thread.stop_request != 0 && thread.stop_request != BY_INTERRUPT;
    // The time from our signal on is spent on the stop and not in the program's code, so it earns no credit.
    update_clock(control, thread, if was_signalled { thread.stop_requested_at } else { now });
    credit_timer(control, thread, control.costs.timer_stop.get());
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
        (thread.slept_at, thread.left_cpu_idle) = (now, (next.tid() == 0).into());
        let registers = Task::current().user_registers();
        thread.slept_in_syscall = if registers.in_syscall() { thread.syscall_count + 1 } else { 0 };
        thread.segment = segment_after_syscall(registers, true);
        thread.waits_for_gil = (control.experiment.speedup.get() != 0 && python_stack::waits_for_gil(registers)).into();
    }
    // A thread does no work of its own between our signal and its stop, so that time is part of its pause.
    if was_signalled && thread.delayed_since != 0 {
        thread.delayed_since = thread.stop_requested_at;
    }
}

/// Sets the local delay of a thread that gets a CPU. `follows_target` tells whether `previous` belongs to the recording.
#[inline(always)]
fn switch_in(
    control: &Control,
    thread: &mut Thread,
    cpu: &mut CpuClock,
    previous: Task,
    follows_target: bool,
    now: u64,
) {
    let (experiment, statistics) = (&control.experiment, &control.statistics);
    thread.clock.join_experiment(experiment.id.get());
    thread.clock.credited_until = now;
    // A thread that was woken while it left its CPU has had no wait to speak of.
    selected_waits::end(control, thread, false, now);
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
    let started_at = experiment.started_at.get();
    let waker_delay = if queued_at >= started_at { thread.waker_delay } else { 0 };
    let arrival = Arrival { local_delay: thread.clock.local_delay, queued_at: queued_at.max(started_at), waker_delay };
    if !thread.device_role.is_device() {
        let global_delay = experiment.global_delay(thread.clock.experiment, now);
        thread.clock.local_delay = cpu.acquire(arrival, global_delay, experiment.max_deferred_delay.get(), now);
    }
    credit_timer(control, thread, control.costs.timer_start.get());
    if core::mem::take(&mut thread.is_sleep_avoidable) != 0 {
        thread.clock.local_delay += control.costs.sleep.get();
    }
    if follows_target {
        statistics.queued_behind_targets.add(queued);
    } else if !follows_idle_or_daemon {
        statistics.queued_behind_others.add(queued);
    }
    thread.state = Thread::RUNNABLE;
    (thread.queued_at, thread.delayed_since, thread.waker_delay) = (0, 0, 0);
}
