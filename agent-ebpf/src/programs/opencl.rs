//! OpenCL: times the calls of the ICD loader, asks for the helper where it is missing, and passes on what that reports.

use aya_ebpf::helpers::generated;
use rprofd_shared::{
    control::Control,
    event::{self, Call, Header, OpenCall, OpenCl},
    opencl::{BATCH, DONE, Done, LAUNCH, NAME_LEN, WANTED},
    probe::{Action, KERNEL, Key},
    task::Thread,
};

use super::{
    maps::{self, CALLS, DRIVERS, KEYS},
    pause, points,
    task::{UserRegisters, current_pid, current_tid, read, read_text},
};

/// `fill` adds the payload.
#[inline(always)]
fn send(control: &Control, what: u32, number: u64, address: u64, fill: impl FnOnce(&mut OpenCl)) {
    maps::send_in_place(control, |event: &mut OpenCl| {
        event.header = Header { kind: event::OPENCL, pid: current_pid() };
        (event.tid, event.what, event.time) = (current_tid(), what, maps::now());
        (event.gate_closed, event.number, event.address) = (control.gate.closed_at.get(), number, address);
        fill(event);
    });
}

/// Holds the thread if the driver of `queue` is not known yet, and tells whether it did.
#[inline(always)]
fn ask_for_helper(control: &Control, thread: &mut Thread, queue: u64) -> bool {
    let Some(table) = read::<u64>(queue).filter(|&table| DRIVERS.get_ptr([current_pid().into(), table]).is_none())
    else {
        return false;
    };
    send(control, WANTED, queue, table, |_| {});
    pause::summon(thread);
    true
}

#[inline(never)]
pub fn enter(control: &Control, thread: &mut Thread, registers: UserRegisters, action: Action) {
    let is_held = action.point() & Action::ENQUEUES != 0 && ask_for_helper(control, thread, registers.first_argument());
    let result_at = match u64::from(action.point() & Action::STATUS_ARGUMENT) {
        0 => 0,
        index @ 7.. => read(registers.sp() + 8 * (index - 6)).unwrap_or(0),
        index => registers.argument(index),
    };
    let call = OpenCall {
        detail: maps::now(),
        site: 0,
        return_address: read(registers.sp()).unwrap_or(0),
        result_at,
        is_held: is_held.into(),
        gate_closed: (control.gate.closed_at.get() != 0).into(),
    };
    let _ = CALLS.insert([current_tid().into(), registers.sp() + 8], call, 0);
}

#[inline(never)]
pub fn leave(control: &Control, registers: UserRegisters, action: Action, function: u32) {
    let end = maps::now();
    let Some(OpenCall { detail: start, result_at, is_held, gate_closed, .. }) = maps::take_call(registers.sp()) else {
        return;
    };
    let status = match (action.point() & Action::RETURNS_HANDLE != 0, registers.result()) {
        (false, status) => status as i32,
        (true, 0) => read(result_at).filter(|&status| status != 0).unwrap_or(event::NO_HANDLE),
        (true, _) => 0,
    };
    maps::send_in_place(control, |call: &mut Call| {
        let header = Header { kind: event::CALL, pid: current_pid() };
        let (is_held, gate_closed) = (is_held as u16, gate_closed as u16);
        *call = Call { header, tid: current_tid(), function, start, end, status, is_held, gate_closed };
    });
}

#[inline(never)]
pub fn report(control: &Control, thread: &mut Thread, registers: UserRegisters) {
    let (what, name) = (registers.first_argument() as u32, registers.second_argument());
    let (number, address) = (registers.third_argument(), registers.fourth_argument());
    if name != 0 {
        let key: &mut Key = &mut [0; 64];
        key[0] = KERNEL;
        read_text(&mut key[1..], name);
        // SAFETY: the entry outlives the program.
        if let Some(&binding) = unsafe { KEYS.get(key) } {
            points::act(control, thread, Action(binding as u16));
        }
    }
    send(control, what, number, address, |event| {
        if what & 0xff == LAUNCH {
            read_text(&mut event.payload[..NAME_LEN], name);
            read_text(&mut event.payload[NAME_LEN..], registers.fifth_argument());
        } else if what == DONE {
            let len = (number.min(BATCH as u64) * size_of::<Done>() as u64) as u32;
            // SAFETY: the payload has room for a whole batch. The helper zeroes it if the address is bad.
            unsafe { generated::bpf_probe_read_user(event.payload.as_mut_ptr().cast(), len, address as *const _) };
        }
    });
}
