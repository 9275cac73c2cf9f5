//! The timer sample: walks the user stack, reports it, and credits the thread if it is in the selected code.

use core::{ffi::c_void, mem::offset_of};

use aya_ebpf::{
    EbpfContext,
    bindings::bpf_perf_event_data,
    btf_maps::PerCpuArray,
    helpers::{bpf_probe_read_user, generated::bpf_loop},
    macros::{btf_map, perf_event},
    programs::PerfEventContext,
};
use rprofd_shared::{
    Word,
    control::Control,
    event::{self, Header, MAX_FRAMES, Sample},
    place::{Class, MAX_MAPPINGS, MAX_ROWS, Mapping, Place},
    task::Thread,
    unwind::{Registers, Rule},
};

use super::{
    kokkos,
    maps::{self, TABLES},
    memory, pause,
    task::{Task, current_pid, current_tid},
};

/// Each sample takes this part off [`Thread::syncs`].
const SYNC_MEMORY: u32 = 8;
/// A thread that synchronises at least once in three samples has its credit spread.
const FINE_GRAINED: u32 = SYNC_MEMORY * Thread::ONE_SYNC / 3;

/// The state of a walk. In map memory the verifier forgets each value, and so checks a loop's body only once.
#[repr(C)]
struct Walk {
    sample: Sample,
    registers: Registers,
    depth: Word,
    /// The class that decides the sample; transparent until one does.
    verdict: Word,
    /// A binary search: its bounds, and what it looks for.
    low: Word,
    high: Word,
    needle: Word,
}

#[btf_map]
static WALK: PerCpuArray<Walk, 1> = PerCpuArray::new();

#[inline(always)]
fn walk() -> Option<&'static mut Walk> {
    // SAFETY: the entry belongs to this CPU, and samples do not nest.
    WALK.get_ptr_mut(0).map(|walk| unsafe { &mut *walk })
}

/// Calls `body` up to `times` times, until it returns non-zero.
#[inline(always)]
fn repeat(times: u32, body: extern "C" fn(u64, *mut c_void) -> i64) {
    // SAFETY: `body` has the signature that the helper expects, and ignores the context.
    unsafe { bpf_loop(times, body as *mut c_void, core::ptr::null_mut(), 0) };
}

impl Walk {
    /// The index of the last of `len` sorted entries from `first` on that is at most `needle`.
    #[inline(always)]
    fn search(&self, first: u64, len: u64, needle: u64, step: extern "C" fn(u64, *mut c_void) -> i64) -> Option<u64> {
        self.low.set(first);
        self.high.set(first + len);
        self.needle.set(needle);
        repeat(32, step);
        let after = self.low.get();
        (after > first).then(|| after - 1)
    }

    #[inline(always)]
    fn search_tables(&self, first: u64, len: u64, needle: u64) -> Option<u64> {
        TABLES.get(self.search(first, len, needle, halve_tables)? as u32).copied()
    }
}

#[inline(always)]
fn halve(entry: impl Fn(u64) -> Option<u64>) -> i64 {
    let Some(walk) = walk() else { return 1 };
    let (low, high) = (walk.low.get(), walk.high.get());
    let middle = (low + high) / 2;
    match entry(middle) {
        Some(_) if low >= high => return 1,
        Some(value) if value <= walk.needle.get() => walk.low.set(middle + 1),
        Some(_) => walk.high.set(middle),
        None => return 1,
    }
    0
}

extern "C" fn halve_tables(_: u64, _: *mut c_void) -> i64 {
    halve(|index| TABLES.get(index as u32).copied())
}

extern "C" fn halve_mappings(_: u64, _: *mut c_void) -> i64 {
    halve(|index| Some(mapping(index)?.start))
}

#[inline(always)]
fn mapping(index: u64) -> Option<&'static Mapping> {
    Some(&maps::space(current_pid())?.mappings[index as usize % MAX_MAPPINGS])
}

/// Names the instruction at `ip`, and finds how to leave its frame.
#[inline(always)]
fn locate(walk: &Walk, ip: u64) -> Option<(Place, Rule)> {
    let len = maps::space(current_pid())?.len;
    let mapping = mapping(walk.search(0, len, ip, halve_mappings)?).filter(|mapping| ip < mapping.end)?;
    let address = ip.wrapping_sub(mapping.bias) as u32;
    let row = walk.search_tables(mapping.first_row.into(), mapping.rows.into(), Rule(u32::MAX).from(address));
    Some((Place::new(mapping.module as u32, address), row.map_or(Rule::UNKNOWN, |row| Rule(row as u32))))
}

#[inline(always)]
fn classify(control: &Control, walk: &Walk, place: Place) -> Class {
    walk.search_tables(MAX_ROWS as u64, control.boundaries.get(), Class::needle(place))
        .map_or(Class::Transparent, Class::of)
}

#[inline(always)]
fn judge(control: &Control, walk: &Walk, place: Place) {
    if control.speedup.get() == 0 || walk.verdict.get() != Class::Transparent as u64 {
        return;
    }
    let class = classify(control, walk, place);
    if class == Class::Selected || control.inclusive.get() == 0 {
        walk.verdict.set(class as u64);
    }
}

#[inline(always)]
fn next_frame() -> Option<()> {
    let (control, walk) = (maps::control()?, walk()?);
    let found = locate(walk, walk.registers.ip);
    if found.is_none()
        && let Some(ip) = maps::return_address(walk.registers.sp).map(|ip| ip.wrapping_sub(1))
        && core::mem::replace(&mut walk.registers.ip, ip) != ip
    {
        return Some(());
    }
    let (place, rule) = found.unwrap_or((Place::UNKNOWN, Rule::UNKNOWN));
    let depth = walk.depth.get();
    walk.sample.frames[depth as usize % MAX_FRAMES] = place;
    walk.depth.set(depth + 1);
    judge(control, walk, place);
    // SAFETY: the helper fails on a bad address.
    walk.registers = rule.step(walk.registers, |address| unsafe { bpf_probe_read_user(address as *const u64) }.ok())?;
    Some(())
}

extern "C" fn frame(_: u64, _: *mut c_void) -> i64 {
    next_frame().is_none().into()
}

#[perf_event]
pub fn sample(context: PerfEventContext) -> u32 {
    let _ = take(context.as_ptr().cast());
    0
}

#[inline(always)]
fn take(data: *const bpf_perf_event_data) -> Option<()> {
    let thread = maps::thread(Task::current())?;
    let (control, walk) = (maps::control()?, walk()?);
    // SAFETY: the verifier checks accesses to the program's context.
    let (period, in_user_mode) = unsafe { ((*data).sample_period, (*data).regs.cs & 3 != 0) };
    let now = maps::now();
    pause::wind(control, thread, now);

    let is_open = control.gate.closed_at.get() == 0;
    if is_open && control.wants_touches.get() != 0 {
        memory::sample(control, in_user_mode);
    }
    if is_open && control.wants_stacks.get() != 0 {
        let user = Task::current().user_registers();
        walk.registers = Registers { ip: user.ip(), sp: user.sp(), bp: user.bp() };
        walk.sample.header = Header { kind: event::SAMPLE, pid: current_pid() };
        walk.sample.in_syscall = (!in_user_mode && user.in_syscall()).into();
        (walk.sample.tid, walk.sample.time, walk.sample.cpu_time) = (current_tid().into(), now, period);
        walk.sample.labels = kokkos::open_labels(control);
        walk.depth.set(0);
        walk.verdict.set(Class::Transparent as u64);
        repeat(MAX_FRAMES as u32, frame);
        maps::send(control, &walk.sample, offset_of!(Sample, frames) + 8 * walk.depth.get() as usize, false);
        control.counters.sampled_time.add(period);

        let spins = control.speedup.get() != 0
            && classify(control, walk, walk.sample.frames[0].among_spins()) == Class::Selected;
        let global = control.global(thread.clock.round).get();
        let in_label = control.speedup.get() != 0 && walk.sample.labels & control.selected_labels.get() != 0;
        let hit = !spins && (in_label || walk.verdict.get() == Class::Selected as u64);
        let credited =
            control.speedup.get() != 0 && thread.clock.sample(thread.stretch, hit, thread.syncs >= FINE_GRAINED);
        if hit {
            control.counters.hits.add(1);
            control.counters.hit_time.add(period);
            if credited {
                control.counters.spread_hits.add(1);
            } else {
                thread.clock.local += period * control.speedup.get() / 100;
                control.global(thread.clock.round).raise(thread.clock.local);
            }
        }
        thread.clock.spin(spins, global, period);
    }
    (thread.state, thread.syncs) = (Thread::RUNNABLE, thread.syncs - thread.syncs / SYNC_MEMORY);
    if in_user_mode {
        pause::settle(control, thread);
    }
    Some(())
}
