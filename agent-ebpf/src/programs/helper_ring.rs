//! Tells the daemon what it needs in order to read a [helper's ring](rprofd_shared::helper_ring): where the ring is, when
//! it fills, which thread a thread pointer stands for, and when the program crosses a bound of `--between`.

use core::ffi::c_void;

use rprofd_shared::{
    control::Control,
    event::{IntervalCrossed, RingNotice},
    helper_ring::{FILLING, NEW_THREAD, NEW_WRITER, OPENED},
    hold,
    probe::Action,
    task::Thread,
};

use super::{
    arch::UserRegisters,
    events, stop,
    task::{Task, current_tid, now},
};

/// Whether a hit of a probe with this action is a notice of a helper's ring.
#[inline(always)]
pub fn is_notice(registers: UserRegisters, action: Action) -> bool {
    matches!(action.role(), Action::KOKKOS | Action::OPENCL)
        && action.parameter() == 0
        && matches!(registers.first_argument() as u32, OPENED | FILLING | NEW_WRITER)
}

/// Passes on a notice of the ring of the helper with this `role`. A helper that has opened its ring is held until the
/// daemon has opened the ring too, which it cannot once the process has exited.
#[inline(never)]
pub fn report_notice(context: *mut c_void, control: &Control, thread: &mut Thread, registers: UserRegisters, role: u8) {
    let notice = RingNotice {
        header: events::header::<RingNotice>(),
        tid: current_tid(),
        code: registers.first_argument() as u32,
        role: role.into(),
        time: now(),
        number: registers.third_argument(),
        address: registers.fourth_syscall_argument(),
    };
    events::send(control, &notice, true);
    if notice.code == OPENED {
        stop::request_hold(context, control, thread, hold::FOR_HELPER_RING);
    }
}

/// Reports a thread that the current thread has started.
#[inline(always)]
pub fn report_new_thread(control: &Control, thread: Task) {
    if control.has_helper_rings.get() != 0 {
        let (header, tid, number) = (events::header::<RingNotice>(), thread.tid(), thread.thread_pointer());
        events::send_in_place(control, |notice: &mut RingNotice| {
            *notice = RingNotice { header, tid, code: NEW_THREAD, role: 0, time: now(), number, address: 0 };
        });
    }
}

/// Reports that the program may have entered or left the `--between` interval.
#[inline(always)]
pub fn report_interval(control: &Control) {
    if control.has_helper_rings.get() != 0 {
        let (header, is_outside) = (events::header::<IntervalCrossed>(), control.between.is_outside().into());
        events::send(control, &IntervalCrossed { header, time: now(), is_outside }, false);
    }
}
