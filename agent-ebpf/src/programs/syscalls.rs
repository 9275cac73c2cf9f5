//! The end of each syscall: a safe place to pause, a progress point, and the news that code was mapped.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use rprofd_shared::{
    control::MAX_SYSCALLS,
    event::{self, Header},
    probe::Action,
    x86_64::{MAP_ANONYMOUS, MMAP, MPROTECT, RT_SIGRETURN, fails_when_stopped, moves_data},
};

use super::{
    maps, memory, pause, points,
    task::{Task, UserRegisters, current_pid},
};

const EINTR: i64 = 4;
const PROT_EXEC: u64 = 4;
/// A pipe takes this much in one piece or not at all.
const PIPE_BUF: i64 = 4096;

#[btf_tracepoint(function = "sys_exit")]
pub fn sys_exit(context: BtfTracePointContext) -> u32 {
    let Some(thread) = maps::thread(Task::current()) else { return 0 };
    let Some(control) = maps::control() else { return 0 };
    let (registers, result) = (UserRegisters(context.arg(0)), context.arg::<i64>(1));
    let syscall = registers.syscall();

    let (speeding, slept) = (control.speedup.get() != 0, thread.slept_at != 0);
    if speeding {
        pause::wind(control, thread, maps::now());
    }
    thread.stretch = registers.stretch() ^ syscall << 1 ^ u64::from(slept);
    thread.syscalls += 1;
    thread.interrupts = 0;
    if result > PIPE_BUF && moves_data(syscall) {
        thread.bulk_io = 1;
    }
    if (syscall == MMAP || syscall == MPROTECT) && result >= 0 && registers.third_argument() & PROT_EXEC != 0 {
        let header = Header { kind: event::MAPPED, pid: current_pid() };
        maps::send(control, &header, size_of::<Header>(), syscall == MMAP);
        if syscall == MMAP && registers.fourth_argument() & MAP_ANONYMOUS == 0 && control.hold_for_code.get() != 0 {
            pause::summon(thread);
        }
    }

    memory::note_syscall(control, thread, registers, result);

    let actions =
        if registers.in_syscall() { control.syscall_probes[syscall as usize % MAX_SYSCALLS].get() } else { 0 };
    if actions != 0 {
        for slot in 0..4 {
            points::act(control, thread, Action((actions >> (16 * slot)) as u16));
        }
    }

    if result == -EINTR && fails_when_stopped(syscall) {
        // Under ptrace even an ignored signal wakes a thread, and another thread may have taken that signal by now.
        // The tracer must see this one all the same, to repeat the call.
        pause::signal(thread, maps::now());
        return 0;
    }
    thread.slept_at = 0;
    if speeding && syscall != RT_SIGRETURN {
        pause::settle(control, thread);
    }
    0
}
