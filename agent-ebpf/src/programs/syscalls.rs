//! The end of each syscall, which begins a segment, may be a progress point, may have mapped code, and is a safe place
//! to pause.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use rprofd_shared::{
    arch::{MAP_ANONYMOUS, SYS_MMAP, SYS_MPROTECT, SYS_RT_SIGRETURN, may_need_repair, may_transfer_partially},
    control::MAX_SYSCALLS,
    event::CodeMapped,
    probe::Action,
    task::HOLD_FOR_NEW_CODE,
};

use super::{
    arch::UserRegisters,
    collectors::memory,
    events, maps, progress, stop,
    task::{Task, now},
    virtual_clock::{pause_if_behind, segment_key, update_clock},
};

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
            stop::request_hold(thread, HOLD_FOR_NEW_CODE);
        }
    }

    memory::report_mapping_change(control, thread, registers, result);

    let actions =
        if registers.in_syscall() { control.syscall_actions[syscall as usize % MAX_SYSCALLS].get() } else { 0 };
    if actions != 0 {
        for slot in 0..4 {
            progress::reach_point(control, thread, Action((actions >> (16 * slot)) as u16));
        }
    }

    if may_need_repair(syscall, result) {
        // Under ptrace even an ignored signal wakes a thread, and another thread may have taken that signal by now.
        // The tracer must see this thread stop all the same, to repeat the call.
        stop::request_by_signal(thread, now());
        return 0;
    }
    thread.slept_at = 0;
    if is_speeding_up && syscall != SYS_RT_SIGRETURN {
        pause_if_behind(control, thread);
    }
    0
}
