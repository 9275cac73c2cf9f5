//! Signals that the daemon has to know of: a trap that may come from a copy of a probe's breakpoint, a signal with which
//! a traced process kills itself, and a signal that interrupts a syscall only because the thread is traced.

use aya_ebpf::{EbpfContext, macros::btf_tracepoint, programs::BtfTracePointContext};
use rprofd_shared::{
    arch::{SYS_KILL, SYS_RT_SIGQUEUEINFO, SYS_TGKILL},
    hold,
};

use super::{
    maps, stop,
    task::{Task, current_pid, current_tid},
};

const SIGTRAP: u32 = 5;
/// The kernel's `SEND_SIG_PRIV`, which stands for the details of a signal that an eBPF program sends.
const FROM_KERNEL: u64 = 1;

#[btf_tracepoint(function = "signal_generate")]
pub fn signal_generate(context: BtfTracePointContext) -> u32 {
    let (signal, receiver) = (context.arg::<u32>(0), Task(context.arg(2)));
    let (Some(_), Some(control)) = (maps::thread(receiver), maps::control()) else { return 0 };
    let (sender, is_own_thread) = (Task::current(), receiver.tid() == current_tid());
    if !receiver.is_traced() {
        // A tracer sees a trap anyway, whether it is the recording's or a debugger.
        if signal == SIGTRAP && is_own_thread && !sender.user_registers().in_syscall() && control.uses_probes.get() != 0
        {
            stop::send_thread_request(context.as_ptr(), current_tid(), current_pid(), hold::FOR_TRAP, 0);
        }
        return 0;
    }
    if control.tracer_tid.get() == 0 || !(1..=64).contains(&signal) {
        return 0;
    }

    let is_for_process = context.arg::<u32>(3) != 0;
    let may_interrupt = is_for_process || !(is_own_thread || context.arg::<u64>(1) == FROM_KERNEL);
    let is_unhandled = !receiver.blocks_signal(signal) && receiver.has_signal_handler(signal) == Some(false);
    // SIGCONT makes every traced thread stop, whatever the process does with the signal.
    if (may_interrupt && is_unhandled) || signal == stop::SIGCONT {
        control.syscall_hook.is_wanted.set(1);
    }

    let is_sent_to_self = receiver.pid() == current_pid()
        && matches!(sender.user_registers().syscall(), SYS_KILL | SYS_RT_SIGQUEUEINFO | SYS_TGKILL);
    if is_sent_to_self
        && is_fatal(signal)
        && let Some(thread) = maps::thread(sender)
    {
        stop::request_hold(context.as_ptr(), control, thread, hold::FOR_FATAL_SIGNAL);
    }
    0
}

/// Whether `signal` would kill the current process.
#[inline(always)]
fn is_fatal(signal: u32) -> bool {
    // SIGCHLD to SIGURG, and SIGWINCH, are ignored by default, or stop or continue the process. SIGKILL needs no tracer.
    let kills_by_default = matches!(signal, 1..=8 | 10..=16 | 24..=27 | 29..=64);
    kills_by_default && Task::current().signal_action(signal) == Some(0)
}
