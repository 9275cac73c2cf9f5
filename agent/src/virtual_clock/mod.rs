//! The one owner of a recording's virtual time: starts and ends virtual speedups, and reads what they have done.
//!
//! During a speedup the eBPF programs credit the threads that run the selected code and ask the others to pause, and
//! the [tracer](crate::tracer) keeps those stopped. See [`rprofd_shared::clock`] for the arithmetic.

mod hooks;
mod timer_costs;
mod wake_up_costs;

use std::sync::Arc;

use aya::maps::{HashMap, MapData};
use rprofd_shared::selection::{MAX_SELECTION_ENTRIES, TimeFilter};

use self::{timer_costs::TimerCosts, wake_up_costs::WakeUpCosts};
use crate::{
    error::{Attempt, Result},
    kernel::{ControlPage, Kernel, Tables},
    probes::cost::HitCost,
    time::{MILLISECOND, now},
    tracer::TracerHandle,
};

/// The pending delay that [`VirtualClock::with_all_paused`] gives every thread.
const PAUSE_ALL_NS: u64 = 20 * MILLISECOND;

/// The code that an experiment speeds up, as the sampler recognises it.
#[derive(Default)]
pub struct Selection {
    /// The entries of the [selection table](rprofd_shared::selection), in order.
    pub table: Vec<u64>,
    /// The bits of the selected [regions](rprofd_shared::region).
    pub regions: u64,
    /// Whether the selected code includes all that it calls.
    pub is_inclusive: bool,
    pub filter: TimeFilter,
    /// The id of the address of the peer whose replies are selected, or zero.
    pub peer: u64,
}

/// The values of [`rprofd_shared::control::Statistics`] at one moment.
#[derive(Clone, Copy, Default)]
pub struct Statistics {
    pub selected_samples: u64,
    pub selected_ns: u64,
    pub spread_samples: u64,
    pub sampled_ns: u64,
    pub timer_ns: u64,
    pub avoided_sleep_ns: u64,
    pub missed_by_wakers_ns: u64,
    pub wakeups: u64,
    pub overdue_wakeups: u64,
    pub pauses: u64,
    pub paused_ns: u64,
    pub unpausable: u64,
    pub queued_behind_targets_ns: u64,
    pub queued_behind_others_ns: u64,
}

pub struct VirtualClock {
    control: ControlPage,
    tables: Arc<Tables>,
    outside_wakers: HashMap<MapData, u32, u64>,
    tracer: TracerHandle,
    /// Whether the syscall hook was attached when the hooks were last reviewed.
    had_syscall_hook: bool,
}

impl VirtualClock {
    /// There can be only one for a recording's `kernel`.
    pub fn new(kernel: &mut Kernel, tracer: TracerHandle, probe_cost: HitCost) -> Result<Self> {
        let (control, tables) = (Arc::clone(kernel.control()), Arc::clone(kernel.tables()));
        let (costs, timer) = (&control.costs, TimerCosts::measure().to("open a perf event for sampling")?);
        costs.timer_start.set(timer.start_ns);
        costs.timer_stop.set(timer.stop_ns);
        costs.sample.set(timer.interrupt_ns);
        costs.emulated_probe.set(probe_cost.emulated_ns);
        costs.single_stepped_probe.set(probe_cost.single_stepped_ns);
        let wake_up = WakeUpCosts::measure().unwrap_or_default();
        costs.wake_up.set(wake_up.waker_ns);
        costs.sleep.set(wake_up.sleeper_ns);
        Ok(Self {
            control,
            tables,
            outside_wakers: kernel.take_map("OUTSIDE_WAKERS")?,
            tracer,
            had_syscall_hook: false,
        })
    }

    /// Lets a thread that synchronises with others defer its pause until it has this much pending delay.
    pub fn set_max_deferred_delay(&mut self, delay_ns: u64) {
        self.control.experiment.max_deferred_delay.set(delay_ns);
    }

    /// Ends the experiment under way, and starts one that speeds `selection` up by `percent`.
    pub fn start_speedup(&mut self, selection: &Selection, percent: u32) {
        self.reset();
        let experiment = &self.control.experiment;
        self.tables.selection().iter().zip(&selection.table).for_each(|(word, &entry)| word.set(entry));
        experiment.selection_len.set(selection.table.len().min(MAX_SELECTION_ENTRIES) as u64);
        experiment.selected_regions.set(selection.regions);
        experiment.is_inclusive.set(selection.is_inclusive.into());
        experiment.time_filter.set(selection.filter.0);
        experiment.selected_peer.set(selection.peer);
        experiment.speedup.set(percent.into());
    }

    /// Ends the experiment under way: sets every thread's delay to zero, and ends every pause. What follows is a baseline.
    pub fn reset(&mut self) {
        let experiment = &self.control.experiment;
        let (id, was_speeding_up) = (experiment.id.get() + 1, experiment.speedup.get() != 0);
        experiment.speedup.set(0);
        experiment.granted_delay(id).set(0);
        experiment.leading_wait(id).set(0);
        experiment.sleep_credit_left.set(0);
        experiment.largest_delay(id).set(0);
        experiment.started_at.set(now());
        experiment.id.set(id);
        if was_speeding_up {
            self.tracer.end_pauses();
        }
    }

    /// Does `work` while every thread has pending delay, and so pauses at its next sample or as it leaves a syscall.
    pub fn with_all_paused<T>(&mut self, work: impl FnOnce() -> T) -> T {
        self.start_speedup(&Selection::default(), 100);
        self.control.experiment.granted_delay(self.experiment_id()).set(PAUSE_ALL_NS);
        let result = work();
        self.reset();
        result
    }

    /// The id with which the boundary visits of the present experiment are stamped.
    pub fn experiment_id(&self) -> u64 {
        self.control.experiment.id.get()
    }

    /// The largest local delay of any thread in the present experiment, as of that thread's last sample.
    pub fn largest_delay(&self) -> u64 {
        self.control.experiment.largest_delay(self.experiment_id()).get()
    }

    /// The local delay of the thread that exited last.
    pub fn delay_at_last_exit(&self) -> u64 {
        self.control.delay_at_last_exit.get()
    }

    pub fn statistics(&self) -> Statistics {
        let totals = &self.control.statistics;
        Statistics {
            selected_samples: totals.selected_samples.get(),
            selected_ns: totals.selected_time.get(),
            spread_samples: totals.spread_samples.get(),
            sampled_ns: totals.sampled_time.get(),
            timer_ns: totals.timer_time.get(),
            avoided_sleep_ns: totals.avoided_sleep_time.get(),
            missed_by_wakers_ns: totals.missed_by_wakers.get(),
            wakeups: totals.wakeups.get(),
            overdue_wakeups: totals.overdue_wakeups.get(),
            pauses: totals.pauses.get(),
            paused_ns: totals.pause_time.get(),
            unpausable: totals.unpausable.get(),
            queued_behind_targets_ns: totals.queued_behind_targets.get(),
            queued_behind_others_ns: totals.queued_behind_others.get(),
        }
    }

    /// Each process outside the recording that has woken a recorded thread since the last call, with the time for which
    /// the threads had slept.
    pub fn take_outside_wakers(&mut self) -> Vec<(u32, u64)> {
        let waits: Vec<(u32, u64)> = self.outside_wakers.iter().flatten().collect();
        for (pid, _) in &waits {
            let _ = self.outside_wakers.remove(pid);
        }
        waits
    }
}

impl Drop for VirtualClock {
    fn drop(&mut self) {
        self.reset();
    }
}
