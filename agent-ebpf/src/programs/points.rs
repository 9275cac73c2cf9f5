//! Progress points: counts their visits, and stamps the visits that bound a measurement with virtual time.

use aya_ebpf::{
    EbpfContext,
    bindings::BPF_NOEXIST,
    helpers::generated::{bpf_get_attach_cookie, bpf_probe_read_user_str},
    macros::uprobe,
    programs::ProbeContext,
};
use rprofd_shared::{
    control::{Control, Point},
    event::{self, Bound, Edge, Header, NewKey},
    latency::Ledger,
    probe::{Action, Key, object_key},
    task::Thread,
};

use super::{
    kokkos,
    maps::{self, KEYS},
    memory, opencl, pause,
    task::{Task, UserRegisters, current_pid},
    trace,
};

#[uprobe]
pub fn probe(context: ProbeContext) -> u32 {
    let (Some(thread), Some(control)) = (maps::thread(Task::current()), maps::control()) else { return 0 };
    let registers = UserRegisters(context.regs);
    // SAFETY: the helper takes the program's own context.
    let cookie = unsafe { bpf_get_attach_cookie(context.as_ptr()) };
    let action = Action(cookie as u16);
    let action = match action.role() {
        Action::TRACE => {
            trace::report(control, registers, action, (cookie >> 32) as u32);
            None
        }
        Action::SUMMON => {
            pause::summon(thread);
            None
        }
        Action::KOKKOS => kokkos::report(control, registers, action),
        Action::ENTER_CALL => {
            opencl::enter(control, thread, registers, action);
            None
        }
        Action::LEAVE_CALL => {
            opencl::leave(control, registers, action, (cookie >> 32) as u32);
            None
        }
        Action::OPENCL => {
            opencl::report(control, thread, registers);
            None
        }
        Action::ENTER_ALLOCATOR => {
            memory::enter(control, thread, registers, action);
            None
        }
        Action::LEAVE_ALLOCATOR => {
            memory::leave(control, registers);
            None
        }
        Action::BY_NAME => by_name(control, registers.first_argument()),
        Action::BY_OBJECT => by_key(&object_key(registers.first_argument(), registers.ip())),
        _ => Some(action),
    };
    if let Some(action) = action {
        act(control, thread, action);
        // A request's latency must not be credited with what happens outside it.
        if matches!(action.role(), Action::BEGIN | Action::END | Action::OPEN_GATE | Action::CLOSE_GATE) {
            thread.stretch = registers.stretch();
        }
    }
    0
}

#[inline(always)]
fn by_key(key: &Key) -> Option<Action> {
    // SAFETY: the entry outlives the program.
    unsafe { KEYS.get(key) }.map(|&action| Action(action as u16))
}

#[inline(always)]
fn by_name(control: &Control, name: u64) -> Option<Action> {
    let mut new = NewKey { header: Header { kind: event::NEW_KEY, pid: current_pid() }, key: [0; 64] };
    // SAFETY: the helper writes no more than the size given, and fails on a bad address.
    if unsafe { bpf_probe_read_user_str(new.key.as_mut_ptr().cast(), size_of::<Key>() as u32, name as *const _) } <= 1 {
        return None;
    }
    let action = by_key(&new.key);
    if action.is_none() && KEYS.insert(new.key, 0, BPF_NOEXIST.into()).is_ok() {
        maps::send(control, &new, size_of::<NewKey>(), true);
    }
    action
}

#[inline(never)]
pub fn act(control: &Control, thread: &mut Thread, action: Action) {
    let (point, gate) = (&control.points[usize::from(action.point())], &control.gate);
    let bit = 1 << (action.point() % 64);
    match action.role() {
        Action::OPEN_GATE => {
            let closed_at = gate.closed_at.get();
            if closed_at != 0 && gate.closed_at.replace(closed_at, 0) {
                gate.closed_for.add(virtual_now(control, thread).wrapping_sub(closed_at));
            }
        }
        Action::CLOSE_GATE => {
            gate.closed_at.replace(0, virtual_now(control, thread));
        }
        Action::RUN => {
            let header = Header { kind: event::BOUND, pid: current_pid() };
            maps::send(
                control,
                &Bound { header, time: maps::now(), what: action.point().into() },
                size_of::<Bound>(),
                false,
            );
        }
        _ if point.armed.get() == 0 => {}
        Action::PROGRESS => visit(control, thread, action, point),
        Action::BEGIN => {
            point.ledger.add(Ledger::begin(stamp(control, thread)));
            if thread.ended_first & !thread.has_begun & bit != 0 {
                point.carried_in.add(1);
            }
            thread.has_begun |= bit;
        }
        Action::END => {
            let entry = Ledger::end(stamp(control, thread));
            let in_flight = Ledger(point.ledger.add(entry).wrapping_add(entry)).in_flight();
            if in_flight < 0 {
                point.deficit.raise(in_flight.unsigned_abs());
            }
            thread.ended_first |= bit & !thread.has_begun;
            visit(control, thread, action, point);
        }
        _ => {}
    }
}

#[inline(always)]
fn virtual_now(control: &Control, thread: &mut Thread) -> u64 {
    let now = maps::now();
    pause::wind(control, thread, now);
    now - thread.clock.local
}

/// Virtual time, which stands still while the gate is closed.
#[inline(always)]
fn stamp(control: &Control, thread: &mut Thread) -> u64 {
    let (now, closed_at) = (virtual_now(control, thread), control.gate.closed_at.get());
    (if closed_at == 0 { now } else { closed_at }).wrapping_sub(control.gate.closed_for.get())
}

#[inline(always)]
fn visit(control: &Control, thread: &mut Thread, action: Action, point: &Point) {
    if control.gate.closed_at.get() != 0 {
        return;
    }
    let visits = point.visits.add(1) + 1;
    if point.edge_wanted.get() == 0 || !point.edge_wanted.replace(1, 0) {
        return;
    }
    let time = stamp(control, thread).wrapping_add(thread.clock.local);
    let edge = Edge {
        header: Header { kind: event::EDGE, pid: current_pid() },
        point: action.point().into(),
        round: thread.clock.round,
        time,
        local: thread.clock.local,
        visits,
        ledger: point.ledger.get(),
    };
    if !maps::send(control, &edge, size_of::<Edge>(), true) {
        point.edge_wanted.set(1);
    }
}
