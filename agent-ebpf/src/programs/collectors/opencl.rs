//! Times the calls of OpenCL's ICD loader, asks for the helper where a driver is not hooked, and passes on what the
//! helper reports.

use core::ffi::c_void;

use aya_ebpf::{btf_maps::HashMap, helpers::generated, macros::btf_map};
use rprofd_shared::{
    control::Control,
    event::{NO_HANDLE, OpenClCall, OpenClEvent},
    opencl::{BATCH, DONE, Done, ENQUEUES, KEY_TAG, LAUNCH, NAME_LEN, RETURNS_HANDLE, STATUS_ARGUMENT, WANTED},
    probe::{Action, Key},
    task::{MAX_PROCESSES, Thread},
};

use crate::programs::{
    arch::UserRegisters,
    events,
    maps::{self, NO_PREALLOC},
    open_calls::{self, OpenCall},
    progress, stop,
    task::{current_pid, current_tid, now, read_user, read_user_string},
};

/// By process and dispatch table: the drivers that the helper has hooked, or cannot hook.
#[btf_map]
static OPENCL_DRIVERS: HashMap<[u64; 2], u8, { 4 * MAX_PROCESSES }, NO_PREALLOC> = HashMap::new();

#[inline(always)]
fn send_event(control: &Control, code: u32, number: u64, address: u64, fill_payload: impl FnOnce(&mut OpenClEvent)) {
    events::send_in_place(control, |event: &mut OpenClEvent| {
        event.header = events::header::<OpenClEvent>();
        event.tid = current_tid();
        event.code = code;
        event.time = now();
        event.is_outside = control.between.is_outside().into();
        (event.number, event.address) = (number, address);
        fill_payload(event);
    });
}

/// Holds the thread for the injection of the helper if the driver of `queue` is not known yet, and tells whether it did.
#[inline(always)]
fn hold_for_helper(context: *mut c_void, control: &Control, thread: &mut Thread, queue: u64) -> bool {
    let is_new = |&table: &u64| OPENCL_DRIVERS.get_ptr([current_pid().into(), table]).is_none();
    let Some(table) = read_user::<u64>(queue).filter(is_new) else { return false };
    send_event(control, WANTED, queue, table, |_| {});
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
    open_calls::insert(registers, call, 0);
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

/// Passes on an event of the helper. The launch of a kernel may also be a visit of a point.
#[inline(never)]
pub fn report_helper_event(control: &Control, thread: &mut Thread, registers: UserRegisters) {
    // The helper passes its arguments as a syscall would.
    let (code, kernel_name) = (registers.first_argument() as u32, registers.second_argument());
    let (number, address) = (registers.third_argument(), registers.fourth_syscall_argument());
    if kernel_name != 0 {
        let key: &mut Key = &mut [0; 64];
        key[0] = KEY_TAG;
        read_user_string(&mut key[1..], kernel_name);
        if let Some(binding) = maps::binding(key) {
            progress::reach_point(control, thread, binding.action());
        }
    }
    send_event(control, code, number, address, |event| {
        if code & 0xff == LAUNCH {
            read_user_string(&mut event.payload[..NAME_LEN], kernel_name);
            read_user_string(&mut event.payload[NAME_LEN..], registers.fifth_argument());
        } else if code == DONE {
            let len = (number.min(BATCH as u64) * size_of::<Done>() as u64) as u32;
            // SAFETY: the payload has room for a whole batch. The kernel zeroes the payload if the address is bad.
            unsafe { generated::bpf_probe_read_user(event.payload.as_mut_ptr().cast(), len, address as *const _) };
        }
    });
}
