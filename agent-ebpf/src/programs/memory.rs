//! Memory: the registers of timer samples, a stack when the daemon asks for one, and blocks as they come and go.

use aya_ebpf::{bindings::BPF_NOEXIST, helpers::generated::bpf_probe_read_user};
use rprofd_shared::{
    control::{ANY_THREAD, Control},
    event::{self, Block, Declared, Header, OpenCall, PAGE, Snapshot, Touch},
    memory::*,
    probe::Action,
    task::Thread,
    x86_64::{MAP_ANONYMOUS, MMAP, MREMAP, MUNMAP},
};

use super::{
    maps::{self, CALLS},
    task::{Task, UserRegisters, current_cpu, current_pid, current_tid, read, read_text},
};

#[inline(always)]
fn fill(touch: &mut Touch, kind: u32, user: UserRegisters, in_user_mode: bool) {
    touch.header = Header { kind, pid: current_pid() };
    (touch.tid, touch.cpu, touch.time) = (current_tid(), current_cpu(), maps::now());
    (touch.ip, touch.in_kernel) = (user.ip(), (!in_user_mode).into());
    user.store_all(&mut touch.registers);
}

/// Call at each timer sample while the gate is open.
#[inline(never)]
pub fn sample(control: &Control, in_user_mode: bool) {
    let (user, wanted) = (Task::current().user_registers(), control.snapshot_wanted.get());
    if (wanted == ANY_THREAD || wanted == current_tid().into()) && control.snapshot_wanted.replace(wanted, 0) {
        maps::send_in_place(control, |snapshot: &mut Snapshot| {
            fill(&mut snapshot.touch, event::SNAPSHOT, user, in_user_mode);
            let start = user.sp() & !(PAGE as u64 - 1);
            for (index, page) in snapshot.pages.iter_mut().enumerate() {
                // SAFETY: the helper writes the size given, which is zeros past the end of the stack.
                unsafe {
                    bpf_probe_read_user(page.as_mut_ptr().cast(), PAGE as u32, (start + (index * PAGE) as u64) as _)
                };
            }
        });
    }
    maps::send_in_place(control, |touch: &mut Touch| fill(touch, event::TOUCH, user, in_user_mode));
}

/// Lets the samples of a perf event through to its own ring. The macro of aya would drop the answer.
#[unsafe(no_mangle)]
#[unsafe(link_section = "perf_event")]
extern "C" fn gatekeeper(_: *mut core::ffi::c_void) -> u32 {
    (maps::thread(Task::current()).is_some()
        && maps::control().is_some_and(|control| control.gate.closed_at.get() == 0))
    .into()
}

#[inline(never)]
fn report(control: &Control, what: u32, address: u64, size: u64, site: u64) {
    maps::send_in_place(control, |block: &mut Block| {
        let header = Header { kind: event::BLOCK, pid: current_pid() };
        *block = Block { header, tid: current_tid(), what, time: maps::now(), address, size, site };
    });
}

/// Call at the end of each syscall.
#[inline(always)]
pub fn note_syscall(control: &Control, thread: &mut Thread, registers: UserRegisters, result: i64) {
    let (syscall, address, size) = (registers.syscall(), registers.first_argument(), registers.second_argument());
    if !matches!(syscall, MMAP | MUNMAP | MREMAP) || control.wants_blocks.get() == 0 {
        return;
    }
    let site = if syscall == MMAP { core::mem::take(&mut thread.allocation_site) } else { 0 };
    match syscall {
        _ if result < 0 => {}
        MMAP if registers.fourth_argument() & MAP_ANONYMOUS != 0 => report(control, MAPPED, result as u64, size, site),
        MMAP => report(control, UNMAPPED, result as u64, size, 0),
        _ => report(control, UNMAPPED, address, size, 0),
    }
}

#[inline(never)]
pub fn enter(control: &Control, thread: &mut Thread, registers: UserRegisters, action: Action) {
    let (first, second, third) = (registers.first_argument(), registers.second_argument(), registers.third_argument());
    let (function, return_address) = (action.point(), read(registers.sp()).unwrap_or(0));
    // A call that changes nothing, such as a `new` that did not reach malloc, still counts against the budget.
    if function == FREE || (function == REALLOC && first != 0) {
        report(control, FREED, first, 0, 0);
    } else if function == WRAPPER && thread.allocation_site != 0 {
        report(control, FREED, 0, 0, 0);
    }
    let (size, result_at) = match function {
        MALLOC => (first, 0),
        CALLOC => (first.wrapping_mul(second), 0),
        REALLOC | MEMALIGN => (second, 0),
        POSIX_MEMALIGN => (third, first),
        WRAPPER => return thread.allocation_site = return_address,
        DECLARE => return declare(control, registers),
        _ => return,
    };
    let noted = core::mem::take(&mut thread.allocation_site);
    let site = if noted == 0 { return_address } else { noted };
    // If one allocator ends by jumping to another, the first has the caller.
    let call = OpenCall { detail: size, return_address, result_at, site, is_held: 0, gate_closed: 0 };
    let _ = CALLS.insert([current_tid().into(), registers.sp() + 8], call, BPF_NOEXIST.into());
}

#[inline(never)]
pub fn leave(control: &Control, registers: UserRegisters) {
    let Some(OpenCall { detail: size, result_at, site, .. }) = maps::take_call(registers.sp()) else { return };
    let address = match result_at {
        0 => registers.result(),
        _ if registers.result() as u32 == 0 => read(result_at).unwrap_or(0),
        _ => 0,
    };
    if address != 0 {
        report(control, ALLOCATED, address, size, site);
    }
}

#[inline(always)]
fn declare(control: &Control, registers: UserRegisters) {
    maps::send_in_place(control, |array: &mut Declared| {
        array.header = Header { kind: event::DECLARED, pid: current_pid() };
        (array.time, array.address, array.element_bytes) = (maps::now(), registers.argument(2), registers.argument(3));
        array.rank = registers.argument(5) as u32 as u64;
        let (list, len) = (registers.argument(4), array.rank.min(MAX_RANK as u64) * 8);
        // SAFETY: the helper writes no more than the list has room for.
        unsafe { bpf_probe_read_user(array.dimensions.as_mut_ptr().cast(), len as u32, list as _) };
        read_text(&mut array.name, registers.argument(1));
    });
}
