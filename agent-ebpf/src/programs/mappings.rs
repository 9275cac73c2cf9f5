//! Notices new code as a syscall that maps it gives up the lock on its address space. Unlike a hook on syscalls, this
//! tracepoint costs other processes nothing unless they change their own mappings.

use aya_ebpf::{EbpfContext, macros::btf_tracepoint, programs::BtfTracePointContext};
use rprofd_shared::{arch::*, event::CodeMapped, hold};

use super::{events, maps, stop, task::Task};

const MREMAP_FIXED: u64 = 2;
const PROT_EXEC: u64 = 4;

#[btf_tracepoint(function = "mmap_lock_released")]
pub fn mmap_lock_released(context: BtfTracePointContext) -> u32 {
    let (Some(thread), Some(control)) = (maps::thread(Task::current()), maps::control()) else { return 0 };
    // From Linux 6.13 this argument is zero for a reader of the mappings. Before that it is a pointer, so a syscall
    // that takes the lock twice is reported twice.
    if context.arg::<u64>(1) == 0 {
        return 0;
    }
    let registers = Task::current().user_registers();
    let (syscall, flags) = (registers.syscall(), registers.fourth_syscall_argument());
    let is_code = match syscall {
        SYS_MMAP | SYS_MPROTECT => registers.third_argument() & PROT_EXEC != 0,
        SYS_MREMAP => flags & MREMAP_FIXED != 0,
        _ => false,
    };
    if is_code {
        events::send(control, &CodeMapped { header: events::header::<CodeMapped>() }, syscall == SYS_MMAP);
        if syscall == SYS_MMAP && flags & MAP_ANONYMOUS == 0 && control.hold_for_new_code.get() != 0 {
            stop::request_hold(context.as_ptr(), control, thread, hold::FOR_NEW_CODE);
        }
    }
    0
}
