//! The traced spans of a profile (functions, loops, and Kokkos kernels and regions), and the memory use that was
//! recorded with them.

use std::collections::{BTreeMap, BTreeSet};

use rprofd_estimate::Histogram;
use rprofd_proto::v1::{
    self, Warning,
    trace::{Level, Span, Tally, span::Kind},
};

use super::{
    batches::Batches,
    bench::{BenchItem, RunTotals, Runs},
    category::Category,
    collector_data::{CollectorData, Timing, applicable_warnings},
    interner::IdInterner,
    relocation::Relocation,
    tree::Tree,
};

const COMPARED_SPANS: Category = Category { key: "span", heading: "Mean of each traced span" };

/// How many dropped spans the warning about the overhead budget names.
const MAX_NAMES_IN_WARNING: usize = 10;

/// One execution of a span on one thread.
#[derive(Clone, Copy)]
pub struct Slice {
    pub span: u32,
    pub start_ns: u64,
    pub end_ns: u64,
}

impl Slice {
    pub fn new(span: u32, start_ns: u64, duration_ns: u64) -> Self {
        Self { span, start_ns, end_ns: start_ns.saturating_add(duration_ns) }
    }
}

/// Returns whether a span is a function, a loop or part of Kokkos.
pub fn span_category(span: &Span) -> Category {
    match span.kind() {
        Kind::Function => Category { key: "function", heading: "Functions" },
        Kind::Loop => Category { key: "loop", heading: "Loops" },
        Kind::Kokkos => Category { key: "kokkos", heading: "Kokkos" },
    }
}

/// The totals of one span, summed over all its nodes in the call tree.
pub struct Summary<'a> {
    pub span: &'a Span,
    pub tally: Tally,
    pub by_pid: BTreeMap<u32, Tally>,
    pub histogram: Histogram,
}

impl Summary<'_> {
    /// Returns the span's total time in each process, as (PID, nanoseconds).
    pub fn times(&self) -> impl Iterator<Item = (u32, u64)> {
        self.by_pid.iter().map(|(&pid, tally)| (pid, tally.total_ns))
    }
}

#[derive(Default)]
pub struct Trace {
    /// The spans, indexed by profile id.
    pub spans: Vec<Span>,
    span_ids: IdInterner<(i32, [String; 4])>,
    /// The call tree. A node's key is its span id.
    pub tree: Tree<u32>,
    /// The totals of each (call tree node, process).
    pub tallies: BTreeMap<(u32, u32), Tally>,
    /// The durations at each call tree node. A profile of an early release has none.
    pub histograms: BTreeMap<u32, Histogram>,
    /// By span id.
    batches: BTreeMap<u32, Batches>,
    /// The totals in each run of a benchmark, by span id.
    pub run_totals: RunTotals,
    pub keeps_timeline: bool,
    /// The slices of each (process, thread), in the order in which they ended. The lists are empty unless
    /// `keeps_timeline` is set.
    pub timelines: BTreeMap<(u32, u64), Vec<Slice>>,
    /// Memory use over time, by Kokkos memory space and process. The empty space stands for resident memory.
    pub levels: BTreeMap<(String, u32), Vec<Level>>,
    /// The number and total bytes of Kokkos allocations, by memory space and label.
    pub allocations: BTreeMap<(String, String), (u64, u64)>,
    /// How many functions were instrumented.
    pub functions: u64,
    /// How many loops were instrumented.
    pub loops: u64,
    /// The ids of the spans whose probes were removed to keep within the overhead budget.
    pub dropped: BTreeSet<u32>,
    /// How many slices are only in the totals, because the timeline was full.
    pub off_timeline: u64,
    pub end_ns: u64,
}

/// Adds the totals `from` to the totals `into`.
pub fn merge(into: &mut Tally, from: &Tally) {
    if from.timed > 0 {
        into.min_ns = if into.timed == 0 { from.min_ns } else { into.min_ns.min(from.min_ns) };
    }
    into.max_ns = into.max_ns.max(from.max_ns);
    into.peak_rss_bytes = into.peak_rss_bytes.max(from.peak_rss_bytes);
    into.squares_ns += from.squares_ns;
    into.probe_ns = into.probe_ns.saturating_add(from.probe_ns);
    let sums = [&mut into.count, &mut into.timed, &mut into.total_ns, &mut into.self_ns, &mut into.bytes];
    for (sum, more) in sums.into_iter().zip([from.count, from.timed, from.total_ns, from.self_ns, from.bytes]) {
        *sum = sum.saturating_add(more);
    }
}

/// Whether the probes in a span took longer than the span itself. Their cost is only an estimate, so what is left after
/// it has been taken off is then mostly its error.
pub fn is_too_short(tally: &Tally) -> bool {
    tally.probe_ns > tally.total_ns
}

/// Raises a total time to at least the self time. A span that was still open when the profile was cut short has a self
/// time, but no total yet.
fn with_open_time(tally: Tally) -> Tally {
    Tally { total_ns: tally.total_ns.max(tally.self_ns), ..tally }
}

impl Trace {
    /// Adds a record from a recording that began at `offset_ns` on the profile's clock.
    pub fn add(&mut self, record: v1::Trace, offset_ns: u64, runs: &mut Runs) {
        for mut span in record.spans {
            let name = (span.kind, [&span.name, &span.label, &span.module, &span.category].map(String::clone));
            if self.span_ids.define(&mut span.id, name) {
                self.spans.push(span);
            }
        }
        for node in record.nodes {
            if let Some(span) = self.span_ids.get(node.span) {
                self.tree.define(node.id, node.parent, span);
            }
        }
        let mut by_span: BTreeMap<u32, Tally> = BTreeMap::new();
        for mut tally in record.tallies {
            runs.renumber(&mut tally.run);
            if let Some(node) = self.tree.find(tally.node) {
                merge(self.tallies.entry((node, tally.pid)).or_default(), &tally);
                self.run_totals.add(self.tree.key(node), tally.run, tally.count, tally.total_ns);
                merge(by_span.entry(self.tree.key(node)).or_default(), &tally);
            }
        }
        for (span, tally) in by_span.into_iter().filter(|(_, tally)| tally.timed > 0) {
            self.batches.entry(span).or_default().add(tally.total_ns as f64, tally.timed as f64);
        }
        for histogram in record.histograms {
            if let Some(node) = self.tree.find(histogram.node) {
                self.histograms.entry(node).or_default().add(histogram.counts);
            }
        }
        for timeline in record.timelines {
            let slices = self.timelines.entry((timeline.pid, timeline.thread)).or_default();
            for ((id, start), duration) in timeline.spans.into_iter().zip(timeline.starts_ns).zip(timeline.durations_ns)
            {
                let Some(span) = self.span_ids.get(id) else { continue };
                let slice = Slice::new(span, start.saturating_add(offset_ns), duration);
                self.end_ns = self.end_ns.max(slice.end_ns);
                slices.extend(self.keeps_timeline.then_some(slice));
            }
        }
        for level in record.levels {
            let levels = self.levels.entry((level.space.clone(), level.pid)).or_default();
            levels.push(Level { time_ns: level.time_ns.saturating_add(offset_ns), ..level });
        }
        for allocations in record.allocations {
            let (count, bytes) = self.allocations.entry((allocations.space, allocations.label)).or_default();
            (*count, *bytes) = (count.saturating_add(allocations.count), bytes.saturating_add(allocations.bytes));
        }
        self.functions += u64::from(record.functions);
        self.loops += u64::from(record.loops);
        self.dropped.extend(record.dropped.iter().filter_map(|&id| self.span_ids.get(id)));
        self.off_timeline = self.off_timeline.saturating_add(record.off_timeline);
    }

    /// Returns how many times any span was entered.
    pub fn count(&self) -> u64 {
        self.tallies.values().fold(0, |sum, tally| sum.saturating_add(tally.count))
    }

    /// Returns the time during which any span was open, summed over all threads.
    pub fn total_ns(&self) -> u64 {
        self.tallies.values().fold(0, |sum, tally| sum.saturating_add(tally.self_ns))
    }

    /// Returns the span of a call tree node.
    pub fn span_at(&self, node: u32) -> &Span {
        &self.spans[self.tree.key(node) as usize]
    }

    /// Returns a call tree for each group of processes, as nodes in preorder with their totals. `group_of` maps a PID
    /// to its group.
    pub fn call_trees<Group: Ord>(&self, group_of: impl Fn(u32) -> Group) -> BTreeMap<Group, Vec<(u32, Tally)>> {
        let mut groups: BTreeMap<Group, BTreeMap<u32, Tally>> = BTreeMap::new();
        for (&(node, pid), &tally) in &self.tallies {
            merge(groups.entry(group_of(pid)).or_default().entry(node).or_default(), &with_open_time(tally));
        }
        let preorder = |tallies: BTreeMap<u32, Tally>| {
            let order = self.tree.preorder(tallies.iter().map(|(&node, tally)| (node, tally.total_ns)));
            order.into_iter().map(|node| (node, tallies.get(&node).copied().unwrap_or_default())).collect()
        };
        groups.into_iter().map(|(group, tallies)| (group, preorder(tallies))).collect()
    }

    /// Returns the call tree of all processes in preorder, pruned to the `count` longest nodes and their ancestors.
    /// Also returns how many nodes were pruned.
    pub fn longest_rows(&self, count: usize) -> (Vec<(u32, Tally)>, usize) {
        let mut rows: Vec<_> = self.call_trees(|_| ()).into_values().flatten().collect();
        let mut longest = rows.clone();
        longest.sort_by_key(|(_, tally)| std::cmp::Reverse(tally.total_ns));
        let shown: BTreeSet<u32> =
            longest.iter().take(count).flat_map(|&(node, _)| self.tree.path(Some(node))).collect();
        rows.retain(|(node, _)| shown.contains(node));
        let left_out = longest.len() - rows.len();
        (rows, left_out)
    }

    /// Returns the summary of each span, with the longest total time first.
    pub fn summaries(&self) -> Vec<Summary<'_>> {
        let empty =
            |span| Summary { span, tally: Tally::default(), by_pid: BTreeMap::new(), histogram: Histogram::default() };
        let mut all: Vec<_> = self.spans.iter().map(empty).collect();
        for (&node, histogram) in &self.histograms {
            all[self.tree.key(node) as usize].histogram.add(histogram.buckets());
        }
        for (&(node, pid), &tally) in &self.tallies {
            let summary = &mut all[self.tree.key(node) as usize];
            merge(&mut summary.tally, &with_open_time(tally));
            merge(summary.by_pid.entry(pid).or_default(), &with_open_time(tally));
        }
        all.sort_by_key(|summary| std::cmp::Reverse(summary.tally.total_ns));
        all
    }

    /// Returns the high-water mark in bytes, by Kokkos memory space and then by process.
    pub fn high_water(&self) -> BTreeMap<&str, BTreeMap<u32, u64>> {
        let mut spaces: BTreeMap<&str, BTreeMap<u32, u64>> = BTreeMap::new();
        for ((space, pid), levels) in self.levels.iter().filter(|((space, _), _)| !space.is_empty()) {
            spaces
                .entry(space)
                .or_default()
                .insert(*pid, levels.iter().map(|level| level.high_water_bytes).max().unwrap_or(0));
        }
        spaces
    }
}

impl CollectorData for Trace {
    fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    fn end_ns(&self) -> u64 {
        self.end_ns
    }

    fn bench_items(&self, runs: &Runs) -> Vec<BenchItem<'_>> {
        self.run_totals.items(runs, |id| {
            let span = &self.spans[id as usize];
            (span_category(span), span.name.as_str())
        })
    }

    fn timings(&self) -> Vec<Timing<'_>> {
        self.summaries()
            .into_iter()
            .map(|Summary { span, tally, histogram, .. }| Timing {
                category: COMPARED_SPANS,
                name: &span.name,
                total_ns: tally.total_ns,
                count: tally.timed,
                histogram,
                error: self.batches.get(&span.id).and_then(Batches::error),
            })
            .collect()
    }

    fn warnings(&self, collectors: &BTreeSet<String>) -> Vec<Warning> {
        let names: Vec<&str> = self
            .dropped
            .iter()
            .take(MAX_NAMES_IN_WARNING)
            .map(|&span| self.spans[span as usize].name.as_str())
            .collect();
        let more = if self.dropped.len() > MAX_NAMES_IN_WARNING {
            format!(" and {} more", self.dropped.len() - MAX_NAMES_IN_WARNING)
        } else {
            String::new()
        };
        let dropped = format!(
            "to keep within the overhead budget, tracing stopped for {}{more}; their figures cover only the time until \
             then. --overhead-budget 0 lifts the limit",
            names.join(", ")
        );
        let off_timeline = format!("the timeline is full, so {} spans are only in the totals", self.off_timeline);
        let has_code = self.spans.iter().any(|span| span.kind() != Kind::Kokkos);
        let all = [
            (!names.is_empty(), "probes_dropped", dropped),
            (self.off_timeline > 0, "timeline_full", off_timeline),
            (
                collectors.contains("trace") && !has_code,
                "never_called",
                "no traced function was called during the recording".to_owned(),
            ),
        ];
        applicable_warnings(all)
    }
}

/// Rewrites the ids, PIDs and times of a record from one of several hosts.
pub fn relocate(record: &mut v1::Trace, relocation: &Relocation) {
    relocation.ids(record.spans.iter_mut().map(|span| &mut span.id).chain(&mut record.dropped));
    for node in &mut record.nodes {
        relocation.ids([&mut node.id, &mut node.parent, &mut node.span]);
    }
    relocation.ids(record.histograms.iter_mut().map(|histogram| &mut histogram.node));
    for tally in &mut record.tallies {
        relocation.ids([&mut tally.node]);
        relocation.pids([&mut tally.pid]);
    }
    for level in &mut record.levels {
        relocation.pids([&mut level.pid]);
        relocation.times([&mut level.time_ns]);
    }
    for timeline in &mut record.timelines {
        relocation.thread(&mut timeline.thread);
        relocation.pids([&mut timeline.pid]);
        relocation.ids(&mut timeline.spans);
        relocation.times(&mut timeline.starts_ns);
    }
}
