//! Sums up what the targets and the host have been doing, for the ranking by CPU time and for the validity warnings.

use std::{collections::BTreeMap, thread};

use procfs::{CurrentSI, KernelStats};
use rprofd_proto::v1::{
    Activity,
    activity::{Outsider, OwnWait},
};

use crate::{
    process::describe,
    time::{SECOND, now},
    virtual_clock::{Statistics, VirtualClock},
};

/// The most processes outside the recording that one record names for having woken recorded threads.
const MAX_OUTSIDE_WAKERS: usize = 3;

/// The running totals at one moment. A record holds the difference between two snapshots.
#[derive(Clone, Copy, Default)]
struct Snapshot {
    time: u64,
    statistics: Statistics,
    /// The CPU time that the hypervisor has taken from the host.
    stolen_ns: u64,
    host_busy_ns: u64,
}

impl Snapshot {
    fn take(clock: &VirtualClock) -> Self {
        let (stolen_ns, host_busy_ns) = KernelStats::current().map_or((0, 0), |KernelStats { total, .. }| {
            let tick_ns = SECOND / procfs::ticks_per_second();
            let busy_ticks = total.user + total.nice + total.system + total.softirq.unwrap_or(0);
            (total.steal.unwrap_or(0) * tick_ns, busy_ticks * tick_ns)
        });
        Self { statistics: clock.statistics(), time: now(), stolen_ns, host_busy_ns }
    }
}

/// What has been seen since the last `Activity` record.
#[derive(Default)]
pub struct ActivityTotals {
    start: Snapshot,
    samples: u64,
    candidate_cpu_ns: BTreeMap<u32, u64>,
    /// By candidate, description, and whether a deadline has ended the waits.
    own_wait_ns: BTreeMap<(u32, String, bool), u64>,
    point_visits: BTreeMap<u32, u64>,
}

impl ActivityTotals {
    /// When the present record began.
    pub fn began_at(&self) -> u64 {
        self.start.time
    }

    /// Whether a sample or a wait has counted for a candidate since the present record began.
    pub fn has_candidates(&self) -> bool {
        !self.candidate_cpu_ns.is_empty() || !self.own_wait_ns.is_empty()
    }

    pub fn add_sample(&mut self, candidates: &[u32], cpu_ns: u64) {
        self.samples += 1;
        for &candidate in candidates {
            self.add_cpu_time(candidate, cpu_ns);
        }
    }

    pub fn add_cpu_time(&mut self, candidate: u32, cpu_ns: u64) {
        *self.candidate_cpu_ns.entry(candidate).or_default() += cpu_ns;
    }

    pub fn add_wait(&mut self, candidate: u32, description: String, by_deadline: bool, waited_ns: u64) {
        *self.own_wait_ns.entry((candidate, description, by_deadline)).or_default() += waited_ns;
    }

    pub fn add_visits(&mut self, point: u32, visits: u64) {
        *self.point_visits.entry(point).or_default() += visits;
    }

    /// Ends and returns the present record, and begins the next.
    pub fn take_record(&mut self, clock: &mut VirtualClock) -> Activity {
        let end = Snapshot::take(clock);
        let Self { start, samples, candidate_cpu_ns, own_wait_ns, point_visits } =
            std::mem::replace(self, Self { start: end, ..Self::default() });
        let growth = |total: fn(&Snapshot) -> u64| total(&end).saturating_sub(total(&start));

        let mut wakers = clock.take_outside_wakers();
        wakers.sort_by_key(|&(_, waited_ns)| std::cmp::Reverse(waited_ns));
        wakers.truncate(MAX_OUTSIDE_WAKERS);
        let own_wait = |((candidate, description, by_deadline), waited_ns)| OwnWait {
            candidate,
            description,
            by_deadline,
            waited_ns,
        };
        Activity {
            elapsed_ns: growth(|at| at.time),
            cpu_ns: growth(|at| at.statistics.sampled_ns),
            samples,
            candidate_cpu_ns,
            point_visits,
            queued_behind_own_ns: growth(|at| at.statistics.queued_behind_targets_ns),
            queued_behind_others_ns: growth(|at| at.statistics.queued_behind_others_ns),
            stolen_ns: growth(|at| at.stolen_ns),
            host_busy_ns: growth(|at| at.host_busy_ns),
            outsiders: wakers.into_iter().map(|(pid, waited_ns)| Outsider { name: describe(pid), waited_ns }).collect(),
            hits: growth(|at| at.statistics.selected_samples),
            spread_hits: growth(|at| at.statistics.spread_samples),
            pauses: growth(|at| at.statistics.pauses),
            unpausable: growth(|at| at.statistics.unpausable),
            timer_ns: growth(|at| at.statistics.timer_ns),
            own_waits: own_wait_ns.into_iter().map(own_wait).collect(),
            cpus: thread::available_parallelism().map_or(0, |cpus| cpus.get() as u32),
            syscall_cost_ns: clock.syscall_cost_ns(),
            ..Activity::default()
        }
    }
}
