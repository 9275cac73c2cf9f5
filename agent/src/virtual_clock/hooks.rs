//! Chooses the kernel hooks that keep virtual time, by what the targets turn out to do. A recording starts with the hooks
//! that other processes do not pay for.

use std::{num::NonZero, thread};

use rprofd_shared::clock::SAMPLE_PERIOD;

use super::{Statistics, VirtualClock};

/// Threads need the ends of their syscalls to pause at, if their delay is overdue at one wake-up in this many.
const WAKEUPS_PER_OVERDUE: u64 = 20;
/// Fewer overdue wake-ups in an experiment than this are put down to a thread in the background.
const MIN_OVERDUE_WAKEUPS: u64 = 3;
/// Timers stay with the threads while starting and stopping them takes less than one part in this many of CPU time.
const MAX_TIMER_SHARE_DIVISOR: u64 = 100;

/// Whether samples and probes were too rare between two readings for the threads to pause in time.
fn pauses_were_late(start: &Statistics, end: &Statistics) -> bool {
    let overdue = end.overdue_wakeups - start.overdue_wakeups;
    overdue >= MIN_OVERDUE_WAKEUPS.max((end.wakeups - start.wakeups) / WAKEUPS_PER_OVERDUE)
}

/// Whether a timer on each CPU would have cost the host less between two readings than the threads' own timers did.
/// `host_ns` is the time of all CPUs together.
fn cpu_timers_are_cheaper(start: &Statistics, end: &Statistics, host_ns: u64, sample_cost_ns: u64) -> bool {
    let (timer_ns, sampled_ns) = (end.timer_ns - start.timer_ns, end.sampled_ns - start.sampled_ns);
    let other_samples = host_ns.saturating_sub(sampled_ns) / SAMPLE_PERIOD;
    timer_ns > (sampled_ns / MAX_TIMER_SHARE_DIVISOR).max(other_samples * sample_cost_ns)
}

impl VirtualClock {
    /// Lets threads pause at the end of each syscall from now on.
    pub fn pause_at_syscalls(&self) {
        self.tracer.syscall_hook().request();
        // The tracer tries again, and ends the recording if the kernel refuses.
        let _ = self.tracer.syscall_hook().attach_if_wanted();
    }

    /// What the recording adds to each syscall on the host, in nanoseconds, if it hooks syscalls.
    pub fn syscall_cost_ns(&self) -> Option<u64> {
        let hook = self.tracer.syscall_hook();
        hook.is_attached().then(|| hook.cost_ns())
    }

    /// Changes the hooks if the `elapsed_ns` since the reading `start` have shown that others would serve better.
    /// Tells whether it did, in which case that time cannot be compared with what follows.
    pub fn adapt_hooks(&mut self, start: &Statistics, elapsed_ns: u64) -> bool {
        let (end, costs, hook) = (self.statistics(), &self.control.costs, self.tracer.syscall_hook());
        if pauses_were_late(start, &end) || hook.is_wanted() {
            self.pause_at_syscalls();
        }
        let mut has_changed = std::mem::replace(&mut self.had_syscall_hook, hook.is_attached()) != hook.is_attached();
        let cpus = thread::available_parallelism().map_or(1, NonZero::get) as u64;
        if cpu_timers_are_cheaper(start, &end, cpus * elapsed_ns, costs.sample.get())
            && self.tracer.sample_by_cpu().is_ok()
        {
            costs.timer_start.set(0);
            costs.timer_stop.set(0);
            has_changed = true;
        }
        has_changed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::{MILLISECOND, SECOND};

    #[test]
    fn a_background_thread_does_not_bring_the_syscall_hook() {
        let is_late = |wakeups, overdue_wakeups| {
            pauses_were_late(&Statistics::default(), &Statistics { wakeups, overdue_wakeups, ..Statistics::default() })
        };
        assert!(is_late(20, 10) && is_late(5000, 1000));
        assert!(!is_late(20, 1) && !is_late(5000, 100));
    }

    #[test]
    fn cpus_are_sampled_only_if_threads_switch_often_and_fill_much_of_the_host() {
        let by_cpu = |timer_ms: u64, cpus: u64| {
            let end = Statistics { timer_ns: timer_ms * MILLISECOND, sampled_ns: SECOND, ..Statistics::default() };
            cpu_timers_are_cheaper(&Statistics::default(), &end, cpus * SECOND, 10_000)
        };
        assert!(by_cpu(100, 2));
        assert!(!by_cpu(5, 1) && !by_cpu(100, 64));
    }
}
