//! Reports the registers of timer samples, a copy of a stack when the daemon asks for one, and allocations and mappings
//! as they come and go.

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use rprofd_shared::{
    arch::{MAP_ANONYMOUS, PAGE_SIZE, SYS_MMAP, SYS_MREMAP, SYS_MUNMAP},
    control::Control,
    event::{AllocationEvent, ArrayDeclaration, Header, MemorySample, StackSnapshot},
    memory::*,
    probe::Action,
    task::Thread,
};

use crate::programs::{
    arch::UserRegisters,
    events,
    open_calls::{self, OpenCall},
    task::{Task, current_cpu, current_tid, now, read_user, read_user_string},
};

#[inline(always)]
fn fill_sample(sample: &mut MemorySample, header: Header, user: UserRegisters, in_user_mode: bool, period: u64) {
    sample.header = header;
    sample.tid = current_tid();
    sample.cpu = current_cpu();
    sample.time = now();
    sample.ip = user.ip();
    sample.in_kernel = (!in_user_mode).into();
    sample.cpu_ns = period as u32;
    sample.flags = user.flags();
    user.store_all(&mut sample.registers);
}

/// Reports a timer sample, after a snapshot of the stack if the daemon has asked for one.
#[inline(never)]
pub fn report_sample(control: &Control, in_user_mode: bool, period: u64) {
    let (user, wanted) = (Task::current().user_registers(), control.memory.snapshot_tid.get());
    let is_wanted = wanted == ANY_THREAD || wanted == current_tid().into();
    if is_wanted && control.memory.snapshot_tid.compare_and_swap(wanted, 0) {
        events::send_in_place(control, |snapshot: &mut StackSnapshot| {
            fill_sample(&mut snapshot.sample, events::header::<StackSnapshot>(), user, in_user_mode, period);
            let start = user.sp() & !(PAGE_SIZE as u64 - 1);
            for (index, page) in snapshot.pages.iter_mut().enumerate() {
                let address = start + (index * PAGE_SIZE) as u64;
                // SAFETY: the helper writes the size given, which is zeros past the end of the stack.
                unsafe { bpf_probe_read_user(page.as_mut_ptr().cast(), PAGE_SIZE as u32, address as _) };
            }
        });
    }
    events::send_in_place(control, |sample: &mut MemorySample| {
        fill_sample(sample, events::header::<MemorySample>(), user, in_user_mode, period);
    });
}

#[inline(never)]
fn report(control: &Control, code: u32, address: u64, size: u64, site: u64) {
    events::send_in_place(control, |event: &mut AllocationEvent| {
        let header = events::header::<AllocationEvent>();
        *event = AllocationEvent { header, tid: current_tid(), code, time: now(), address, size, site };
    });
}

/// Reports the syscall that has just returned, if it has changed the mappings.
#[inline(always)]
pub fn report_mapping_change(control: &Control, thread: &mut Thread, registers: UserRegisters, result: i64) {
    let (syscall, address, size) = (registers.syscall(), registers.first_argument(), registers.second_argument());
    if !matches!(syscall, SYS_MMAP | SYS_MUNMAP | SYS_MREMAP) || control.memory.wants_mappings.get() == 0 {
        return;
    }
    let site = if syscall == SYS_MMAP { core::mem::take(&mut thread.allocation_site) } else { 0 };
    match syscall {
        _ if result < 0 => {}
        SYS_MMAP if registers.fourth_syscall_argument() & MAP_ANONYMOUS != 0 => {
            report(control, MAPPED, result as u64, size, site);
        }
        // A file mapping is no block, but replaces whatever blocks were at its address.
        SYS_MMAP => report(control, UNMAPPED, result as u64, size, 0),
        _ => report(control, UNMAPPED, address, size, 0),
    }
}

#[inline(never)]
pub fn enter_allocator(control: &Control, thread: &mut Thread, registers: UserRegisters, action: Action) {
    let (first, second, third) = (registers.first_argument(), registers.second_argument(), registers.third_argument());
    let (function, return_address) = (action.parameter(), registers.return_address());
    if function == FREE || (function == REALLOC && first != 0) {
        report(control, FREED, first, 0, 0);
    } else if function == WRAPPER && thread.allocation_site != 0 {
        // The previous `operator new` did not reach malloc. An empty event charges its probe to the overhead budget.
        report(control, FREED, 0, 0, 0);
    }
    let (size, result_address) = match function {
        MALLOC => (first, 0),
        CALLOC => (first.wrapping_mul(second), 0),
        REALLOC | MEMALIGN => (second, 0),
        POSIX_MEMALIGN => (third, first),
        WRAPPER => return thread.allocation_site = return_address,
        DECLARE => return report_declaration(control, registers),
        _ => return,
    };
    let wrapper_site = core::mem::take(&mut thread.allocation_site);
    // Where one allocator ends by jumping to another, the site of the first is kept, since it knows the caller.
    let allocation_site = match open_calls::take(registers.sp_after_return()) {
        _ if wrapper_site != 0 => wrapper_site,
        Some(first) if first.return_address == return_address => first.allocation_site,
        _ => return_address,
    };
    let call =
        OpenCall { start_or_size: size, return_address, result_address, allocation_site, was_held: 0, is_outside: 0 };
    open_calls::insert(registers, call);
}

/// Handles the `ret` or the tail call with which an allocator is about to end.
#[inline(never)]
pub fn leave_allocator(control: &Control, registers: UserRegisters, action: Action) {
    let Some(call) = open_calls::take(registers.sp_after_return()) else { return };
    // Both registers are loaded, since the verifier allows no choice between pointers into the context.
    let (first_argument, returned) = (registers.first_argument(), registers.result());
    let result = if action.parameter() == RESULT_IN_ARGUMENT { first_argument } else { returned };
    let address = match call.result_address {
        0 => result,
        _ if result as u32 == 0 => read_user(call.result_address).unwrap_or(0),
        _ => 0,
    };
    if address != 0 {
        report(control, ALLOCATED, address, call.start_or_size, call.allocation_site);
    }
}

/// Reports the arguments of `Mitos_add_symbol(name, address, element_size, dimensions, rank)`.
#[inline(always)]
fn report_declaration(control: &Control, registers: UserRegisters) {
    events::send_in_place(control, |array: &mut ArrayDeclaration| {
        array.header = events::header::<ArrayDeclaration>();
        array.time = now();
        array.address = registers.argument(2);
        array.element_bytes = registers.argument(3);
        array.rank = registers.argument(5) as u32 as u64;
        let (dimensions, len) = (registers.argument(4), array.rank.min(MAX_RANK as u64) * 8);
        // SAFETY: the helper writes no more than the array of dimensions has room for.
        unsafe { bpf_probe_read_user(array.dimensions.as_mut_ptr().cast(), len as u32, dimensions as _) };
        read_user_string(&mut array.name, registers.argument(1));
    });
}
