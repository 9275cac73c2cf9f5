//! Times the calls of OpenCL's ICD loader, asks for the helper where a driver is not hooked, and passes on what the
//! helper reports.

use core::ffi::c_void;

use aya_ebpf::{btf_maps::HashMap, macros::btf_map};
use rprofd_shared::{
    control::Control,
    event::{OpenClCall, OpenClEvent},
    opencl::{
        COMMAND_ENDED, ENQUEUES, ENTER_CALL, ICD2_TAG, KEY_TAG, LEAVE_CALL, NO_HANDLE, RETURNS_HANDLE, STATUS_ARGUMENT,
        WANTED,
    },
    probe::{Action, Key},
    task::{MAX_PROCESSES, Thread},
};

use crate::programs::{
    arch::UserRegisters,
    devices, events,
    maps::{self, NO_PREALLOC},
    open_calls::{self, OpenCall},
    progress, stop,
    task::{current_pid, current_tid, now, read_user, read_user_string},
    virtual_clock::{credit_overhead, pause_if_behind},
};

/// By process and dispatch table: the drivers that the helper has hooked, or cannot hook.
#[btf_map]
static OPENCL_DRIVERS: HashMap<[u64; 2], u8, { 4 * MAX_PROCESSES }, NO_PREALLOC> = HashMap::new();

#[inline(always)]
fn send_event(control: &Control, code: u32, number: u64, address: u64) {
    let (header, tid) = (events::header::<OpenClEvent>(), current_tid());
    events::send(control, &OpenClEvent { header, tid, code, time: now(), number, address }, true);
}

/// The address of the table through which the loader calls the driver of `object`.
#[inline(always)]
fn dispatch_table_of(object: u64) -> Option<u64> {
    let own_table = read_user::<u64>(object)?;
    // A loader that is older than `cl_khr_icd` 2.0 leaves the second word null.
    let loaders_table = if read_user(own_table) == Some(ICD2_TAG) { read_user(object + 8)? } else { 0 };
    Some(if loaders_table == 0 { own_table } else { loaders_table })
}

/// Holds the thread for the injection of the helper if the driver of `queue` is not known yet, and tells whether it did.
#[inline(always)]
fn hold_for_helper(context: *mut c_void, control: &Control, thread: &mut Thread, queue: u64) -> bool {
    let is_new = |&table: &u64| OPENCL_DRIVERS.get_ptr([current_pid().into(), table]).is_none();
    let Some(table) = dispatch_table_of(queue).filter(is_new) else { return false };
    send_event(control, WANTED, queue, table);
    stop::request_hold(context, control, thread, Action::OPENCL);
    true
}

#[inline(never)]
pub fn enter_call(
    context: *mut c_void,
    control: &Control,
    thread: &mut Thread,
    registers: UserRegisters,
    action: Action,
) {
    let was_held =
        action.parameter() & ENQUEUES != 0 && hold_for_helper(context, control, thread, registers.first_argument());
    let result_address = match u64::from(action.parameter() & STATUS_ARGUMENT) {
        0 => 0,
        position => registers.argument(position),
    };
    let call = OpenCall {
        start_or_size: now(),
        allocation_site: 0,
        return_address: registers.return_address(),
        result_address,
        was_held: was_held.into(),
        is_outside: control.between.is_outside().into(),
    };
    open_calls::insert(registers, call);
}

#[inline(never)]
pub fn leave_call(control: &Control, registers: UserRegisters, action: Action, function: u32) {
    let end = now();
    let Some(open) = open_calls::take(registers.sp()) else { return };
    let status = match (action.parameter() & RETURNS_HANDLE != 0, registers.result()) {
        (false, status) => status as i32,
        (true, 0) => read_user(open.result_address).filter(|&status| status != 0).unwrap_or(NO_HANDLE),
        (true, _) => 0,
    };
    events::send_in_place(control, |call: &mut OpenClCall| {
        *call = OpenClCall {
            header: events::header::<OpenClCall>(),
            tid: current_tid(),
            function,
            start: open.start_or_size,
            end,
            status,
            was_held: open.was_held as u16,
            is_outside: open.is_outside as u16,
        };
    });
}

/// The action that the launch of the kernel whose name is at `address` is bound to.
#[inline(never)]
fn action_of_kernel(address: u64) -> Action {
    let key: &mut Key = &mut [0; 64];
    key[0] = KEY_TAG;
    read_user_string(&mut key[1..], address);
    maps::binding(key).unwrap_or_default().action()
}

/// Acts on an event of the helper. The launch of a kernel may also be a visit of a point.
#[inline(always)]
pub fn handle_helper_event(control: &Control, thread: &mut Thread, registers: UserRegisters) {
    // The helper passes its arguments as a syscall would.
    let (code, kernel_name) = (registers.first_argument() as u32, registers.second_argument());
    let (number, address) = (registers.third_argument(), registers.fourth_syscall_argument());
    if code == ENTER_CALL && kernel_name != 0 {
        progress::reach_point(control, thread, action_of_kernel(kernel_name));
    }
    // Only a recording that keeps virtual time has measured its costs.
    let cost = control.costs.emulated_probe.get();
    match code {
        ENTER_CALL | COMMAND_ENDED | LEAVE_CALL if cost == 0 => return,
        ENTER_CALL => devices::enter_call(control, thread, number, address),
        COMMAND_ENDED => devices::end_command(control, thread, address),
        LEAVE_CALL => devices::leave_call(control, thread, address),
        _ => return send_event(control, code, number, address),
    }
    credit_overhead(control, thread, cost);
    if control.experiment.speedup.get() != 0 {
        pause_if_behind(control, thread);
    }
}
