//! The one program behind every uprobe. The probe's cookie says what to do.

use aya_ebpf::{
    EbpfContext,
    bindings::BPF_NOEXIST,
    helpers::generated::{bpf_get_attach_cookie, bpf_probe_read_user_str},
    macros::uprobe,
    programs::ProbeContext,
};
use rprofd_shared::{
    control::Control,
    event::NewMarkName,
    probe::{Action, Binding, Key, SINGLE_STEPPED, object_key},
};

use super::{
    arch::UserRegisters,
    collectors::{kokkos, memory, opencl, trace},
    events, helper_ring,
    maps::{self, BINDINGS},
    progress, requests, stop,
    task::Task,
    timed_calls,
    virtual_clock::{credit_overhead, pause_if_behind, segment_key},
};

#[uprobe]
pub fn probe(context: ProbeContext) -> u32 {
    let (Some(thread), Some(control)) = (maps::thread(Task::current()), maps::control()) else { return 0 };
    let registers = UserRegisters(context.regs);
    // SAFETY: the helper takes the program's own context.
    let cookie = unsafe { bpf_get_attach_cookie(context.as_ptr()) };
    let (action, probe_id) = (Action(cookie as u16), (cookie >> 32) as u32);
    let mut point_action = None;
    match action.role() {
        role if helper_ring::is_notice(registers, action) => {
            helper_ring::report_notice(context.as_ptr(), control, thread, registers, role);
        }
        Action::TRACE => trace::report_hit(control, registers, action, probe_id),
        Action::HOLD => stop::request_hold(context.as_ptr(), control, thread, action.parameter()),
        Action::KOKKOS => point_action = kokkos::report_event(control, registers, action),
        Action::ENTER_OPENCL_CALL => opencl::enter_call(context.as_ptr(), control, thread, registers, action),
        Action::LEAVE_OPENCL_CALL => opencl::leave_call(control, registers, action, probe_id),
        Action::OPENCL => opencl::handle_helper_event(control, thread, registers),
        Action::ENTER_ALLOCATOR => memory::enter_allocator(control, thread, registers, action),
        Action::LEAVE_ALLOCATOR => memory::leave_allocator(control, registers, action),
        Action::BY_NAME => point_action = action_by_name(control, registers.first_argument()),
        Action::BY_OBJECT => {
            point_action = maps::binding(&object_key(registers.first_argument(), registers.ip())).map(Binding::action);
        }
        _ if action.is_in_timed_call() => point_action = Some(timed_calls::follow(control, thread, registers, cookie)),
        _ => point_action = Some(action),
    }
    let is_entry = action.role() == Action::ENTER_TIMED_CALL;
    let costs = &control.costs;
    let cost = if cookie & SINGLE_STEPPED != 0 { costs.single_stepped_probe.get() } else { costs.emulated_probe.get() };
    if let Some(action) = point_action {
        // Most of a probe's cost follows the program, so that cost is part of the next visit and not of this one.
        progress::reach_point_in(control, thread, action, requests::current_goroutine(registers, cookie).0);
        credit_overhead(control, thread, cost);
        // A new segment begins here, so that a request's latency is not credited with what happens outside the request.
        if is_entry
            || matches!(action.role(), Action::BEGIN | Action::END | Action::ENTER_INTERVAL | Action::LEAVE_INTERVAL)
        {
            thread.segment = segment_key(registers);
        }
        if control.experiment.speedup.get() != 0 {
            pause_if_behind(control, thread);
        }
    } else {
        credit_overhead(control, thread, cost);
    }
    0
}

/// The action that is bound to the string at `name`. A string that is new is reported to the daemon, once.
#[inline(always)]
fn action_by_name(control: &Control, name: u64) -> Option<Action> {
    let mut new = NewMarkName { header: events::header::<NewMarkName>(), key: [0; 64] };
    // SAFETY: the helper writes no more than the size given, and fails on a bad address.
    if unsafe { bpf_probe_read_user_str(new.key.as_mut_ptr().cast(), size_of::<Key>() as u32, name as *const _) } <= 1 {
        return None;
    }
    let action = maps::binding(&new.key).map(Binding::action);
    if action.is_none() && BINDINGS.insert(new.key, 0, BPF_NOEXIST.into()).is_ok() {
        events::send(control, &new, true);
    }
    action
}
