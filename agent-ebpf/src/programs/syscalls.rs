//! The end of each syscall, which begins a segment, may be a progress point, may have mapped code, and is a safe place
//! to pause.

use aya_ebpf::{EbpfContext, macros::btf_tracepoint, programs::BtfTracePointContext};
use rprofd_shared::{
    arch::*,
    control::{Control, MAX_SYSCALLS},
    event::CodeMapped,
    hold,
    probe::Action,
};

use super::{
    arch::UserRegisters,
    collectors::memory,
    events, maps, progress, stop,
    task::{Task, current_pid, now},
    virtual_clock::{pause_if_behind, segment_key, update_clock},
};

const CLONE_UNTRACED: u64 = 0x80_0000;
const MREMAP_FIXED: u64 = 2;
const PR_SET_DUMPABLE: u64 = 4;
const PROT_EXEC: u64 = 4;
/// A pipe takes a write of up to this many bytes in one piece or not at all.
const PIPE_BUF: i64 = 4096;

#[btf_tracepoint(function = "sys_exit")]
pub fn sys_exit(context: BtfTracePointContext) -> u32 {
    let Some(thread) = maps::thread(Task::current()) else { return 0 };
    let Some(control) = maps::control() else { return 0 };
    let (registers, result) = (UserRegisters(context.arg(0)), context.arg::<i64>(1));
    let syscall = registers.syscall();

    let (is_speeding_up, has_slept) = (control.experiment.speedup.get() != 0, thread.slept_at != 0);
    if is_speeding_up {
        update_clock(control, thread, now());
    }
    // What runs next often depends on the syscall and on whether it had to wait, so each case is a segment of its own.
    thread.segment = segment_key(registers) ^ syscall << 1 ^ u64::from(has_slept);
    thread.syscall_count += 1;
    thread.interrupt_depth = 0;
    if result > PIPE_BUF && may_transfer_partially(syscall) {
        thread.does_bulk_io = 1;
    }
    if (syscall == SYS_MMAP || syscall == SYS_MPROTECT) && result >= 0 && registers.third_argument() & PROT_EXEC != 0 {
        events::send(control, &CodeMapped { header: events::header::<CodeMapped>() }, syscall == SYS_MMAP);
        let maps_file = syscall == SYS_MMAP && registers.fourth_syscall_argument() & MAP_ANONYMOUS == 0;
        if maps_file && control.hold_for_new_code.get() != 0 {
            stop::request_hold(context.as_ptr(), control, thread, hold::FOR_NEW_CODE);
        }
    }

    if syscall == SYS_MREMAP && result >= 0 && registers.fourth_syscall_argument() & MREMAP_FIXED != 0 {
        events::send(control, &CodeMapped { header: events::header::<CodeMapped>() }, false);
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
    if result >= 0
        && let Some(reason) = reason_for_tracer(control, registers)
    {
        stop::request_hold(context.as_ptr(), control, thread, reason);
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

/// Why the persistent tracer has to see a thread whose syscall has succeeded before the thread goes on, if it has to.
#[inline(always)]
fn reason_for_tracer(control: &Control, registers: UserRegisters) -> Option<u8> {
    let (first, second, third) = (registers.first_argument(), registers.second_argument(), registers.third_argument());
    let is_own_process = first as u32 == current_pid();
    match registers.syscall() {
        SYS_CLONE if first & CLONE_UNTRACED != 0 => Some(hold::FOR_UNTRACED_CLONE),
        SYS_KILL | SYS_RT_SIGQUEUEINFO if (is_own_process || first as u32 == 0) && is_fatal(second) => {
            Some(hold::FOR_FATAL_SIGNAL)
        }
        SYS_TGKILL if is_own_process && is_fatal(third) => Some(hold::FOR_FATAL_SIGNAL),
        _ if control.checks_credentials.get() == 0 => None,
        SYS_PRCTL if first as u32 as u64 == PR_SET_DUMPABLE => Some(hold::FOR_CREDENTIALS),
        syscall => changes_credentials(syscall).then_some(hold::FOR_CREDENTIALS),
    }
}

/// Whether `signal` would kill the current process.
#[inline(always)]
fn is_fatal(signal: u64) -> bool {
    // SIGCHLD to SIGURG, and SIGWINCH, are ignored by default, or stop or continue the process.
    let kills_by_default = matches!(signal as u32, 1..=16 | 24..=27 | 29..=64);
    kills_by_default && Task::current().signal_action(signal as u32) == Some(0)
}
