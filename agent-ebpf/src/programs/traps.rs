//! Holds a thread that is about to get SIGTRAP, since it may have run into a copy of a probe's breakpoint.

use aya_ebpf::{EbpfContext, macros::btf_tracepoint, programs::BtfTracePointContext};
use rprofd_shared::hold;

use super::{
    maps, stop,
    task::{Task, current_pid, current_tid},
};

const SIGTRAP: u32 = 5;

#[btf_tracepoint(function = "signal_generate")]
pub fn signal_generate(context: BtfTracePointContext) -> u32 {
    let (Some(_), Some(control)) = (maps::thread(Task::current()), maps::control()) else { return 0 };
    let is_trap = context.arg::<u32>(0) == SIGTRAP
        && Task(context.arg(2)).tid() == current_tid()
        && !Task::current().user_registers().in_syscall();
    // A tracer sees the signal anyway, whether it is the recording's or a debugger.
    if is_trap && control.uses_probes.get() != 0 && !Task::current().is_traced() {
        stop::send_thread_request(context.as_ptr(), current_tid(), current_pid(), hold::FOR_TRAP, 0);
    }
    0
}
