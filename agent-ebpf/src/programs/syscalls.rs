//! The syscall hook, which is attached only [on demand](rprofd_shared::control::SyscallHook). The end of a syscall may be
//! a progress point, may have changed the thread's memory or credentials, and is a safe place to pause.

use aya_ebpf::{EbpfContext, macros::btf_tracepoint, programs::BtfTracePointContext};
use rprofd_shared::{arch::*, control::MAX_SYSCALLS, hold, probe::Action};

use super::{
    arch::UserRegisters,
    collectors::memory,
    maps, progress, stop,
    task::{Task, now},
    virtual_clock::{credit_overhead, pause_if_behind, segment_after_syscall, update_clock},
};

const PR_SET_DUMPABLE: u64 = 4;
/// A pipe takes a write of up to this many bytes in one piece or not at all.
const PIPE_BUF: i64 = 4096;

#[btf_tracepoint(function = "sys_exit")]
pub fn sys_exit(context: BtfTracePointContext) -> u32 {
    let Some(thread) = maps::thread(Task::current()) else { return 0 };
    let Some(control) = maps::control() else { return 0 };
    let (registers, result) = (UserRegisters(context.arg(0)), context.arg::<i64>(1));
    let syscall = registers.syscall();

    let is_speeding_up = control.experiment.speedup.get() != 0;
    if is_speeding_up {
        update_clock(control, thread, now());
    }
    credit_overhead(control, thread, control.costs.syscall.get());
    thread.segment = segment_after_syscall(registers, thread.slept_at != 0);
    thread.syscall_count += 1;
    thread.interrupt_depth = 0;
    if result > PIPE_BUF && may_transfer_partially(syscall) {
        thread.does_bulk_io = 1;
    }

    memory::report_mapping_change(control, thread, registers, result);

    let actions =
        if registers.in_syscall() { control.syscall_actions[syscall as usize % MAX_SYSCALLS].get() } else { 0 };
    if actions != 0 {
        // The word holds four actions of 16 bits.
        for slot in 0..4 {
            progress::reach_point(control, thread, Action((actions >> (16 * slot)) as u16));
        }
    }

    if control.tracer_tid.get() == 0 {
        return 0;
    }
    let sets_dumpable = syscall == SYS_PRCTL && u64::from(registers.first_argument() as u32) == PR_SET_DUMPABLE;
    if control.checks_credentials.get() != 0 && result >= 0 && (sets_dumpable || changes_credentials(syscall)) {
        stop::request_hold(context.as_ptr(), control, thread, hold::FOR_CREDENTIALS);
    }
    if may_need_repair(syscall, result) {
        // Under ptrace even an ignored signal wakes a thread, and another thread may have taken that signal by now.
        // The tracer must see this thread stop all the same, to repeat the call.
        stop::request_by_signal(thread, now());
        return 0;
    }
    thread.slept_at = 0;
    // After `rt_sigreturn` the registers are those of whatever the signal interrupted, which a stop must not disturb.
    if is_speeding_up && syscall != SYS_RT_SIGRETURN {
        pause_if_behind(control, thread);
    }
    0
}
