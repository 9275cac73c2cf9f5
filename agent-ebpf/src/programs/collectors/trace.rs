//! Reports each hit of a tracing probe. The daemon knows what the probe stands for.

use rprofd_shared::{
    arch::GO_STACK_TOP,
    control::Control,
    event::{THREAD_EXIT, TraceHit},
    probe::Action,
    trace::{IN_GO, shard_of},
};

use crate::programs::{
    arch::UserRegisters,
    events,
    task::{current_tid, now, read_user},
};

#[inline(always)]
pub fn report_hit(control: &Control, registers: UserRegisters, action: Action, probe: u32) {
    if u64::from(action.parameter() & !IN_GO) != control.trace.generations[shard_of(probe)].get() {
        return;
    }
    let (mut sp, mut goroutine) = (registers.sp(), 0);
    if action.parameter() & IN_GO != 0
        && let Some(stack_top) = read_user::<u64>(registers.goroutine().wrapping_add(GO_STACK_TOP))
    {
        (sp, goroutine) = (sp.wrapping_sub(stack_top) ^ 1 << 63, registers.goroutine());
    }
    events::send_in_place(control, |hit: &mut TraceHit| {
        *hit = TraceHit {
            header: events::header::<TraceHit>(),
            tid: current_tid(),
            probe,
            flags: registers.flags() as u32,
            is_outside: control.between.is_outside().into(),
            time: now(),
            sp,
            goroutine,
        };
    });
}

/// Tells the daemon that whatever calls the current thread had open have ended.
#[inline(always)]
pub fn report_thread_exit(control: &Control, time: u64) {
    if control.trace.generations[0].get() != 0 {
        let header = events::header::<TraceHit>();
        let hit = TraceHit { header, tid: current_tid(), probe: THREAD_EXIT, time, ..TraceHit::default() };
        events::send(control, &hit, false);
    }
}
