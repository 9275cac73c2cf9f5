//! Threads and processes as they start, exec and exit. This is how a recording follows its targets, with or without a
//! tracer.

// A thread is passed to its map by reference, because a copy would take more stack than the verifier of Linux 6.1 allows.
#![allow(clippy::needless_borrows_for_generic_args)]

use aya_ebpf::{EbpfContext, macros::btf_tracepoint, programs::BtfTracePointContext};
use aya_log_ebpf::debug;
use rprofd_shared::{
    arch::SYS_CLONE,
    event::{ProcessExeced, ProcessExited, ProcessForked},
    hold,
    task::Thread,
};

use super::{
    cgroup,
    collectors::trace,
    events, helper_ring,
    maps::{self, ADDRESS_SPACES, THREADS},
    stop,
    task::{Task, current_pid, current_tid, now},
    virtual_clock::update_clock,
};

const CLONE_UNTRACED: u64 = 0x80_0000;

/// What a new thread's entry is copied from. An entry would take most of the 512 bytes of a program's stack.
// SAFETY: every field is an integer.
static BLANK_THREAD: Thread = unsafe { core::mem::zeroed() };

/// Adds a new task to the recording, at its creator's virtual time.
#[btf_tracepoint(function = "sched_process_fork")]
pub fn sched_process_fork(context: BtfTracePointContext) -> u32 {
    let (Some(parent), Some(control)) = (maps::thread(Task::current()), maps::control()) else { return 0 };
    let child = Task(context.arg(1));
    let (tid, pid, has_tracer) = (child.tid(), child.pid(), control.tracer_tid.get() != 0);
    let is_process = pid != current_pid();
    let registers = Task::current().user_registers();
    if has_tracer && registers.syscall() == SYS_CLONE && registers.first_argument() & CLONE_UNTRACED != 0 {
        stop::request_hold(context.as_ptr(), control, parent, hold::FOR_UNTRACED_CLONE);
        // A sanitizer blocks all signals around this call, and fails unless the tracer has left before it goes on.
        stop::stop_all_threads(parent);
    }
    if (is_process && control.follows_children.get() == 0) || (has_tracer && !child.is_traced()) {
        return 0;
    }
    update_clock(control, parent, now());
    // SAFETY: the entry outlives the program, and its thread has not run yet.
    let entry = THREADS.insert(tid, &BLANK_THREAD, 0).ok().and_then(|()| unsafe { THREADS.get_ptr_mut(tid)?.as_mut() });
    let Some(thread) = entry else {
        control.losses.thread_table_full.add(1);
        debug!(&context, "the thread table has no room for {}", tid);
        return 0;
    };
    (thread.clock.experiment, thread.clock.local_delay) = (parent.clock.experiment, parent.clock.local_delay);
    thread.pid = pid.into();
    if is_process {
        let shares_memory = child.shares_memory_with(Task::current()).into();
        events::send(
            control,
            &ProcessForked { header: events::header::<ProcessForked>(), child: pid, shares_memory },
            true,
        );
    } else {
        helper_ring::report_new_thread(control, child);
    }
    // A persistent tracer is told of the new task by ptrace.
    if !has_tracer {
        let reason = if is_process { hold::FOR_FORK } else { hold::NO_HOLD };
        stop::send_thread_request(context.as_ptr(), tid, pid, reason, current_pid());
    }
    0
}

/// Reports an exec. The thread that makes it takes over the id of its process.
#[btf_tracepoint(function = "sched_process_exec")]
pub fn sched_process_exec(context: BtfTracePointContext) -> u32 {
    let (pid, former_tid) = (current_pid(), context.arg::<u32>(1));
    let Some(control) = maps::control() else { return 0 };
    let Some(thread) = maps::thread_by_id(former_tid, pid) else {
        cgroup::enter_at_exec(context.as_ptr(), control);
        return 0;
    };
    if former_tid != pid {
        let _ = THREADS.insert(pid, *thread, 0);
        let _ = THREADS.remove(former_tid);
    }
    let _ = ADDRESS_SPACES.remove(pid);
    events::send(control, &ProcessExeced { header: events::header::<ProcessExeced>() }, true);
    if control.tracer_tid.get() == 0 {
        stop::send_thread_request(context.as_ptr(), pid, pid, hold::FOR_EXEC, former_tid);
    }
    0
}

/// Notes the virtual time of an exit, and reports the end of a process.
#[btf_tracepoint(function = "sched_process_exit")]
pub fn sched_process_exit(_: BtfTracePointContext) -> u32 {
    let task = Task::current();
    let (Some(thread), Some(control)) = (maps::thread(task), maps::control()) else { return 0 };
    let time = now();
    update_clock(control, thread, time);
    control.delay_at_last_exit.set(thread.clock.local_delay);
    trace::report_thread_exit(control, time);
    if task.is_process_exiting() {
        let (header, wait_status) = (events::header::<ProcessExited>(), task.exit_code().into());
        events::send(control, &ProcessExited { header, time, wait_status }, true);
    }
    // A persistent tracer removes the entry when it reaps the thread, which has yet to wake whoever waits for it.
    if control.tracer_tid.get() == 0 || !task.is_traced() {
        let _ = THREADS.remove(current_tid());
    }
    0
}
