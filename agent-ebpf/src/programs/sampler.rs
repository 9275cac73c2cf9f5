//! The timer sample: reports the thread's stack, credits the thread if it is in the selected code, and pauses the thread
//! if it is behind.

use aya_ebpf::{EbpfContext, bindings::bpf_perf_event_data, macros::perf_event, programs::PerfEventContext};
use rprofd_shared::{
    control::Control, event::StackSample, region, selection::FrameClass, task::Thread, wait::NO_SYSCALL,
};

use super::{
    arch,
    collectors::{memory, sample::report_kernel_stack, selected_object},
    events, maps, regions,
    stack_walk::Walk,
    task::{Task, current_tid, now},
    virtual_clock::{credit_overhead, pause_if_behind, raise_global_delay, update_clock},
};

/// Each sample takes one part in this many off [`Thread::recent_syncs`].
const SYNC_DECAY: u32 = 8;
/// A thread that wakes or is woken at least once in three samples has its credit spread over each pass through a
/// [segment](rprofd_shared::clock::Segment). This is the value that [`Thread::recent_syncs`] settles at for that rate.
const SPREAD_THRESHOLD: u32 = SYNC_DECAY * Thread::ONE_SYNC / 3;

#[perf_event]
pub fn sample(context: PerfEventContext) -> u32 {
    let _ = take_sample(context.as_ptr().cast());
    0
}

#[inline(always)]
fn take_sample(data: *const bpf_perf_event_data) -> Option<()> {
    let thread = maps::thread(Task::current())?;
    let (control, walk) = (maps::control()?, Walk::on_this_cpu()?);
    // SAFETY: the verifier checks accesses to the program's context.
    let period = unsafe { (*data).sample_period };
    let (in_user_mode, began) = (arch::sampled_user_mode(data), now());
    update_clock(control, thread, began);

    let is_collecting = !control.between.is_outside();
    if is_collecting && control.memory.wants_samples.get() != 0 {
        memory::report_sample(control, in_user_mode, period);
    }
    if is_collecting && control.wants_stacks.get() != 0 {
        let user = Task::current().user_registers();
        walk.sample = StackSample {
            header: events::header::<StackSample>(),
            tid: current_tid(),
            syscall: if !in_user_mode && user.in_syscall() { user.syscall() as u16 } else { NO_SYSCALL },
            is_on_device: thread.device_role.is_device().into(),
            time: began,
            open_regions: regions::open_mask(control),
            cpu_ns: period,
        };
        if !in_user_mode {
            report_kernel_stack(data.cast_mut().cast(), control, walk.sample.time);
        }
        walk.run_and_send(control, user);
        control.statistics.sampled_time.add(period);
        let interrupt_cost = control.costs.sample.get();
        if interrupt_cost != 0 && !thread.device_role.is_device() {
            // The sample's own cost is part of its period, and earns no other credit.
            let cost = (interrupt_cost + (now() - began)).min(period / 2);
            credit_overhead(control, thread, cost);
            thread.clock.credited_until += cost;
            let is_in_object =
                in_user_mode && control.memory.selected_object.get() != 0 && selected_object::is_accessed(control);
            credit_sample(control, thread, walk, period - cost, is_in_object);
            control.experiment.largest_delay(thread.clock.experiment).raise(thread.clock.local_delay);
        }
    }
    thread.state = Thread::RUNNABLE;
    thread.recent_syncs -= thread.recent_syncs / SYNC_DECAY;
    if in_user_mode {
        pause_if_behind(control, thread);
    }
    Some(())
}

/// The virtual speedup itself. A sample in the selected code adds the speedup's share of `period` to the thread's local
/// delay and raises the global delay to match, so every other thread has to pause for that long. A sample that
/// `is_in_object`, having accessed the selected data object, counts as one in the selected code.
#[inline(always)]
fn credit_sample(control: &Control, thread: &mut Thread, walk: &Walk, period: u64, is_in_object: bool) {
    let (experiment, statistics) = (&control.experiment, &control.statistics);
    let is_speeding_up = experiment.speedup.get() != 0;
    let instruction = if is_speeding_up { walk.class_of_instruction(control) } else { FrameClass::OutOfScope };
    let is_spinning = instruction == FrameClass::SPIN_LOOP;
    // A probe's cost is taken off the clock at each hit, so it must earn no credit here.
    let is_in_probe = instruction == FrameClass::PROBE && walk.sample.syscall == NO_SYSCALL;
    let global_delay = experiment.global_delay(thread.clock.experiment, walk.sample.time);
    let in_selected_region =
        is_speeding_up && region::is_selected(walk.sample.open_regions, experiment.selected_regions.get());
    let filter = experiment.filter();
    let is_in_code = in_selected_region || is_in_object || filter.takes_stack(walk.class());
    let is_selected = !is_spinning && !is_in_probe && is_in_code && filter.takes_sample(walk.sample.syscall);
    let was_spread = is_speeding_up
        && thread.clock.record_sample(thread.segment, is_selected, thread.recent_syncs >= SPREAD_THRESHOLD);
    if is_selected {
        statistics.selected_samples.add(1);
        statistics.selected_time.add(period);
        let credit = period * experiment.speedup.get() / 100;
        thread.clock.sampled_credit += credit;
        experiment.sleep_credit_left.add(credit);
        if was_spread {
            statistics.spread_samples.add(1);
        } else {
            thread.clock.local_delay += credit;
            thread.clock.cpu_credit += credit;
            raise_global_delay(control, thread);
        }
    }
    thread.clock.credit_spin_wait(is_spinning, global_delay, period);
}

/// Lets the samples of a perf event through to the event's own ring buffer, unless they are outside the `--between`
/// interval. The program is declared by hand because the macro of aya would drop its result.
#[unsafe(no_mangle)]
#[unsafe(link_section = "perf_event")]
extern "C" fn filter_sample(_: *mut core::ffi::c_void) -> u32 {
    let is_collecting = || maps::control().is_some_and(|control| !control.between.is_outside());
    (maps::thread(Task::current()).is_some() && is_collecting()).into()
}
