//! The virtual speedup of waits. A wait that a timer, a device or a process outside the recording ends is the waiting
//! code's *own wait*, and is credited like its CPU time. A wait that a recorded thread ends earns nothing: the sleeper
//! gets the waker's clock, and with it whatever the waker has been credited.

use rprofd_shared::{
    control::Control,
    selection::{FrameClass, TimeFilter},
    task::Thread,
    wait::{WaitKey, cause, flag},
};

use super::{
    task::{Task, now},
    virtual_clock::{credit_overhead, raise_global_delay, segment_key, update_clock},
};

/// Notes a wait of the current thread, if the experiment selects it. `class` is that of the wait's stack, which the
/// caller began to walk at `began`.
#[inline(always)]
pub fn begin(control: &Control, thread: &mut Thread, key: &WaitKey, class: FrameClass, began: u64) {
    let (experiment, filter) = (&control.experiment, control.experiment.filter());
    update_clock(control, thread, began);
    let now = now();
    credit_overhead(control, thread, now - began);
    thread.clock.credited_until = now;
    let is_for_input = key.flags & (flag::PEER_IS_CLIENT | flag::STANDARD_INPUT) != 0
        && (key.flags & flag::READS != 0 || key.cause == cause::POLL);
    if !filter.takes_stack(class) || (is_for_input && filter.has(TimeFilter::NOT_FOR_CLIENTS)) {
        return;
    }
    let is_for_device = matches!(key.cause, cause::DISK | cause::PAGE_FAULT);
    (thread.clock.selected_wait_since, thread.waits_for_device) = (now, is_for_device.into());
    thread.selected_wait_site = segment_key(Task::current().user_registers());
    // Only the wake-up tells whose wait this is. Others pause meanwhile if it is likely to be the thread's own.
    if is_for_device || key.cause == cause::SLEEP || thread.selected_wait_site == thread.own_wait_site {
        thread.clock.wait_intercept = experiment.intercept(thread.clock.local_delay, now);
        experiment.leading_wait(thread.clock.experiment).raise(thread.clock.wait_intercept);
    }
}

/// The credit for a selected wait that has lasted this long, which is added to the statistics.
#[inline(always)]
pub fn credit_for(control: &Control, waited: u64) -> u64 {
    control.statistics.selected_samples.add(1);
    control.statistics.selected_time.add(waited);
    waited * control.experiment.speedup.get() / 100
}

/// Ends the selected wait that `thread` is in, if any, and credits it if it `is_own`.
#[inline(always)]
pub fn end(control: &Control, thread: &mut Thread, is_own: bool, now: u64) {
    let since = core::mem::take(&mut thread.clock.selected_wait_since);
    if since == 0 {
        return;
    }
    if is_own {
        thread.own_wait_site = thread.selected_wait_site;
        thread.clock.local_delay += credit_for(control, now.saturating_sub(since));
        raise_global_delay(control, thread);
    } else if thread.own_wait_site == thread.selected_wait_site {
        thread.own_wait_site = 0;
    }
    let intercept = core::mem::take(&mut thread.clock.wait_intercept);
    control.experiment.leading_wait(thread.clock.experiment).compare_and_swap(intercept, 0);
}
