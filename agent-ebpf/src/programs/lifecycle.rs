//! Threads and processes as they start, exec and end.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use aya_log_ebpf::debug;
use rprofd_shared::{clock::Clock, task::Thread};

use super::{
    maps::{self, SPACES, THREADS},
    pause,
    task::{Task, current_pid},
    trace,
};

/// A new task starts at its creator's virtual time. The tracer removes those that it does not follow.
#[btf_tracepoint(function = "sched_process_fork")]
pub fn sched_process_fork(context: BtfTracePointContext) -> u32 {
    let (Some(parent), Some(control)) = (maps::thread(Task::current()), maps::control()) else { return 0 };
    let child = Task(context.arg(1));
    if child.is_traced() {
        pause::wind(control, parent, maps::now());
        let thread = Thread {
            clock: Clock { round: parent.clock.round, local: parent.clock.local, ..Clock::default() },
            ..Thread::default()
        };
        if THREADS.insert(child.tid(), thread, 0).is_err() {
            control.counters.threads_full.add(1);
            debug!(&context, "the thread table has no room for {}", child.tid());
        }
    }
    0
}

#[btf_tracepoint(function = "sched_process_exec")]
pub fn sched_process_exec(_: BtfTracePointContext) -> u32 {
    if maps::thread(Task::current()).is_some() {
        let _ = SPACES.remove(current_pid());
    }
    0
}

/// The entry stays until the tracer reaps the thread, because it has yet to wake whoever waits for it.
#[btf_tracepoint(function = "sched_process_exit")]
pub fn sched_process_exit(_: BtfTracePointContext) -> u32 {
    let (Some(thread), Some(control)) = (maps::thread(Task::current()), maps::control()) else { return 0 };
    let now = maps::now();
    pause::wind(control, thread, now);
    control.exit_at.set(now);
    control.exit_local.set(thread.clock.local);
    trace::report_exit(control, now);
    0
}
