//! Sums up what the targets and the host have been doing, for the ranking by CPU time and for the warnings.

use std::collections::BTreeMap;

use procfs::{CurrentSI, KernelStats};
use rprofd_proto::v1::{Activity, activity::Outsider};
use rprofd_shared::control::Counters;

use crate::{recording::Context, sys::now, target::describe};

/// Outside processes named in one record.
const OUTSIDERS: usize = 3;

/// Running totals, so that a record can hold their growth.
#[derive(Clone, Copy, Default)]
struct Totals([u64; 11]);

impl Totals {
    fn read(counters: &Counters) -> Self {
        let (stolen, busy) = KernelStats::current().map_or((0, 0), |KernelStats { total, .. }| {
            let tick = 1_000_000_000 / procfs::ticks_per_second();
            (
                total.steal.unwrap_or(0) * tick,
                (total.user + total.nice + total.system + total.softirq.unwrap_or(0)) * tick,
            )
        });
        let Counters {
            sampled_time,
            queued_behind_own,
            queued_behind_others,
            hits,
            spread_hits,
            pauses,
            unpausable,
            timer_time,
            ..
        } = counters;
        let [cpu, own, others, hits, spread, pauses, unpausable, timer] =
            [sampled_time, queued_behind_own, queued_behind_others, hits, spread_hits, pauses, unpausable, timer_time]
                .map(|word| word.get());
        Self([now(), cpu, own, others, stolen, busy, hits, spread, pauses, unpausable, timer])
    }
}

#[derive(Default)]
pub struct Tally {
    since: Totals,
    samples: u64,
    pub candidate_cpu_ns: BTreeMap<u32, u64>,
    pub point_visits: BTreeMap<u32, u64>,
}

impl Tally {
    /// When the present record began.
    pub fn began_at(&self) -> u64 {
        self.since.0[0]
    }

    pub fn add_sample(&mut self, candidates: &[u32], cpu_ns: u64) {
        self.samples += 1;
        candidates.iter().for_each(|&candidate| *self.candidate_cpu_ns.entry(candidate).or_default() += cpu_ns);
    }

    /// Ends the present record and begins the next.
    pub fn take(&mut self, context: &mut Context) -> Activity {
        let totals = Totals::read(&context.kernel.control.counters);
        let Self { since, samples, candidate_cpu_ns, point_visits } =
            std::mem::replace(self, Self { since: totals, ..Self::default() });
        let [
            elapsed_ns,
            cpu_ns,
            queued_behind_own_ns,
            queued_behind_others_ns,
            stolen_ns,
            host_busy_ns,
            hits,
            spread_hits,
            pauses,
            unpausable,
            timer_ns,
        ] = std::array::from_fn(|index| totals.0[index].saturating_sub(since.0[index]));

        let mut waits = context.kernel.take_outsiders();
        waits.sort_by_key(|&(_, waited)| std::cmp::Reverse(waited));
        let outsiders = waits
            .into_iter()
            .take(OUTSIDERS)
            .map(|(pid, waited_ns)| Outsider { name: describe(pid), waited_ns })
            .collect();
        Activity {
            elapsed_ns,
            cpu_ns,
            samples,
            candidate_cpu_ns,
            point_visits,
            queued_behind_own_ns,
            queued_behind_others_ns,
            stolen_ns,
            host_busy_ns,
            outsiders,
            hits,
            spread_hits,
            pauses,
            unpausable,
            timer_ns,
        }
    }
}
