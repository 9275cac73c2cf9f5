//! Reports each hit of a tracing probe. The daemon knows what the probe stands for.

use aya_ebpf::helpers::bpf_probe_read_user;
use rprofd_shared::{
    control::Control,
    event::{self, Header, Hit},
    probe::{Action, shard_of},
    x86_64::GO_STACK_TOP,
};

use super::{
    maps,
    task::{UserRegisters, current_pid, current_tid},
};

#[inline(always)]
pub fn report(control: &Control, registers: UserRegisters, action: Action, site: u32) {
    if u64::from(action.point() & !Action::IN_GO) != control.generations[shard_of(site)].get() {
        return;
    }
    let (mut sp, mut goroutine) = (registers.sp(), 0);
    if action.point() & Action::IN_GO != 0 {
        let address = registers.goroutine().wrapping_add(GO_STACK_TOP) as *const u64;
        // SAFETY: the helper fails on a bad address.
        if let Ok(top) = unsafe { bpf_probe_read_user(address) } {
            (sp, goroutine) = (sp.wrapping_sub(top) ^ 1 << 63, registers.goroutine());
        }
    }
    maps::send_in_place(control, |hit: &mut Hit| {
        hit.header = Header { kind: event::HIT, pid: current_pid() };
        (hit.tid, hit.site, hit.flags) = (current_tid(), site, registers.flags() as u32);
        hit.gate_closed = (control.gate.closed_at.get() != 0).into();
        (hit.time, hit.sp, hit.goroutine) = (maps::now(), sp, goroutine);
    });
}

/// Tells the daemon that whatever the thread had open has ended.
#[inline(always)]
pub fn report_exit(control: &Control, time: u64) {
    if control.generations[0].get() != 0 {
        let header = Header { kind: event::HIT, pid: current_pid() };
        let hit = Hit { header, tid: current_tid(), site: event::THREAD_EXIT, time, ..Hit::default() };
        maps::send(control, &hit, size_of::<Hit>(), false);
    }
}
