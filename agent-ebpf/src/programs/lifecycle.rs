//! Threads and processes as they start, exec and exit.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use aya_log_ebpf::debug;
use rprofd_shared::{clock::ThreadClock, task::Thread};

use super::{
    collectors::trace,
    maps::{self, ADDRESS_SPACES, THREADS},
    task::{Task, current_pid, now},
    virtual_clock::update_clock,
};

/// Adds a new task to the recording, at its creator's virtual time. The tracer removes tasks that it does not follow.
#[btf_tracepoint(function = "sched_process_fork")]
pub fn sched_process_fork(context: BtfTracePointContext) -> u32 {
    let (Some(parent), Some(control)) = (maps::thread(Task::current()), maps::control()) else { return 0 };
    let child = Task(context.arg(1));
    if child.is_traced() {
        update_clock(control, parent, now());
        let ThreadClock { experiment, local_delay, .. } = parent.clock;
        let thread =
            Thread { clock: ThreadClock { experiment, local_delay, ..Default::default() }, ..Thread::default() };
        if THREADS.insert(child.tid(), thread, 0).is_err() {
            control.losses.thread_table_full.add(1);
            debug!(&context, "the thread table has no room for {}", child.tid());
        }
    }
    0
}

#[btf_tracepoint(function = "sched_process_exec")]
pub fn sched_process_exec(_: BtfTracePointContext) -> u32 {
    if maps::thread(Task::current()).is_some() {
        let _ = ADDRESS_SPACES.remove(current_pid());
    }
    0
}

/// Notes the virtual time of an exit. The thread's entry stays until the tracer reaps the thread, because the thread has
/// yet to wake whoever waits for it.
#[btf_tracepoint(function = "sched_process_exit")]
pub fn sched_process_exit(_: BtfTracePointContext) -> u32 {
    let (Some(thread), Some(control)) = (maps::thread(Task::current()), maps::control()) else { return 0 };
    let now = now();
    update_clock(control, thread, now);
    control.last_exit.time.set(now);
    control.last_exit.local_delay.set(thread.clock.local_delay);
    trace::report_thread_exit(control, now);
    0
}
