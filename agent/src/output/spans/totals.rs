//! The counts and times of each node of the call tree, per process and benchmark run, since the last record.

use rprofd_proto::v1::trace::{Histogram, Tally};
use rprofd_shared::histogram::rounded;
use rustc_hash::FxHashMap;

/// An instance of a span that has ended.
pub struct Instance {
    /// The time that it took, without `probe_ns`.
    pub duration_ns: u64,
    /// What the probes in it have cost.
    pub probe_ns: u64,
    pub peak_rss: u64,
}

#[derive(Default)]
pub struct Totals {
    /// By process, node and run.
    tallies: FxHashMap<(u32, u32, u32), Tally>,
    /// The number of instances, by node and rounded duration.
    durations: FxHashMap<(u32, u64), u64>,
}

impl Totals {
    pub fn of(&mut self, pid: u32, node: u32, run: u32) -> &mut Tally {
        self.tallies.entry((pid, node, run)).or_insert_with(|| Tally { pid, node, run, ..Tally::default() })
    }

    /// Adds an instance that has ended to the statistics of its node.
    pub fn add_instance(&mut self, pid: u32, node: u32, run: u32, instance: Instance) {
        let Instance { duration_ns, probe_ns, peak_rss } = instance;
        *self.durations.entry((node, rounded(duration_ns))).or_default() += 1;
        let totals = self.of(pid, node, run);
        totals.min_ns = if totals.timed == 0 { duration_ns } else { totals.min_ns.min(duration_ns) };
        totals.max_ns = totals.max_ns.max(duration_ns);
        totals.timed += 1;
        totals.total_ns += duration_ns;
        totals.probe_ns += probe_ns;
        totals.squares_ns += (duration_ns as f64).powi(2);
        totals.peak_rss_bytes = totals.peak_rss_bytes.max(peak_rss);
    }

    pub fn unsent_entries(&self) -> usize {
        self.tallies.len() + self.durations.len()
    }

    /// Takes the totals, which then count from zero again.
    pub fn take_unsent(&mut self) -> Vec<Tally> {
        self.tallies.drain().map(|(_, totals)| totals).collect()
    }

    /// Takes the histograms, which then count from zero again.
    pub fn take_unsent_histograms(&mut self) -> Vec<Histogram> {
        let mut by_node: FxHashMap<u32, Histogram> = FxHashMap::default();
        for ((node, ns), count) in self.durations.drain() {
            by_node.entry(node).or_insert_with(|| Histogram { node, ..Histogram::default() }).counts.insert(ns, count);
        }
        by_node.into_values().collect()
    }
}
