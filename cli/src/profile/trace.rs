//! The spans of a profile: functions, loops and Kokkos, with the memory that goes with them.

use std::collections::{BTreeMap, BTreeSet};

use rprofd_proto::v1::{
    self, Warning,
    trace::{Level, Span, Tally, span::Kind},
};

use super::{bench::Shares, numbering::Numbering, tree::Tree};

/// Dropped spans that a warning names.
const NAMED: usize = 10;

/// One span on one thread.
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

pub fn kind_name(span: &Span) -> &'static str {
    match span.kind() {
        Kind::Function => "function",
        Kind::Loop => "loop",
        Kind::Kokkos => "kokkos",
    }
}

/// All the places of one span together.
pub struct Summary<'a> {
    pub span: &'a Span,
    pub tally: Tally,
    pub by_pid: BTreeMap<u32, Tally>,
}

impl Summary<'_> {
    pub fn times(&self) -> impl Iterator<Item = (u32, u64)> {
        self.by_pid.iter().map(|(&pid, tally)| (pid, tally.total_ns))
    }
}

#[derive(Default)]
pub struct Trace {
    /// The id of each is its index.
    pub spans: Vec<Span>,
    numbers: Numbering<(i32, [String; 4])>,
    /// The key of a node is its span.
    pub tree: Tree<u32>,
    /// By node and process.
    pub tallies: BTreeMap<(u32, u32), Tally>,
    /// By span.
    pub shares: Shares,
    /// By process and thread, in the order of their ends.
    pub timelines: BTreeMap<(u32, u64), Vec<Slice>>,
    /// By space and process.
    pub levels: BTreeMap<(String, u32), Vec<Level>>,
    /// By space and label, their number and bytes.
    pub allocations: BTreeMap<(String, String), (u64, u64)>,
    /// How many were instrumented.
    pub functions: u64,
    pub loops: u64,
    pub dropped: BTreeSet<u32>,
    pub off_timeline: u64,
    pub end_ns: u64,
}

pub fn merge(into: &mut Tally, from: &Tally) {
    if from.timed > 0 {
        into.min_ns = if into.timed == 0 { from.min_ns } else { into.min_ns.min(from.min_ns) };
    }
    into.max_ns = into.max_ns.max(from.max_ns);
    into.peak_rss_bytes = into.peak_rss_bytes.max(from.peak_rss_bytes);
    into.squares_ns += from.squares_ns;
    let sums = [&mut into.count, &mut into.timed, &mut into.total_ns, &mut into.self_ns, &mut into.bytes];
    for (sum, more) in sums.into_iter().zip([from.count, from.timed, from.total_ns, from.self_ns, from.bytes]) {
        *sum = sum.saturating_add(more);
    }
}

/// A span that was open when the profile was cut short has a self time, and no total yet.
fn completed(tally: Tally) -> Tally {
    Tally { total_ns: tally.total_ns.max(tally.self_ns), ..tally }
}

impl Trace {
    /// The recording began at `offset_ns`.
    pub fn add(&mut self, record: v1::Trace, offset_ns: u64) {
        for mut span in record.spans {
            let name = (span.kind, [&span.name, &span.label, &span.module, &span.category].map(String::clone));
            if self.numbers.define(&mut span.id, name) {
                self.spans.push(span);
            }
        }
        for node in record.nodes {
            self.numbers.get(node.span).into_iter().for_each(|span| self.tree.define(node.id, node.parent, span));
        }
        for tally in record.tallies {
            if let Some(node) = self.tree.find(tally.node) {
                merge(self.tallies.entry((node, tally.pid)).or_default(), &tally);
                self.shares.add(self.tree.key(node), tally.run, tally.count, tally.total_ns);
            }
        }
        for timeline in record.timelines {
            let slices = self.timelines.entry((timeline.pid, timeline.thread)).or_default();
            for ((id, start), duration) in timeline.spans.into_iter().zip(timeline.starts_ns).zip(timeline.durations_ns)
            {
                let slice =
                    self.numbers.get(id).map(|span| Slice::new(span, start.saturating_add(offset_ns), duration));
                slices.extend(slice);
                self.end_ns = self.end_ns.max(slice.map_or(0, |slice| slice.end_ns));
            }
        }
        for level in record.levels {
            let levels = self.levels.entry((level.space.clone(), level.pid)).or_default();
            levels.push(Level { time_ns: level.time_ns.saturating_add(offset_ns), ..level });
        }
        for made in record.allocations {
            let (count, bytes) = self.allocations.entry((made.space, made.label)).or_default();
            (*count, *bytes) = (count.saturating_add(made.count), bytes.saturating_add(made.bytes));
        }
        self.functions += u64::from(record.functions);
        self.loops += u64::from(record.loops);
        self.dropped.extend(record.dropped.iter().filter_map(|&id| self.numbers.get(id)));
        self.off_timeline = self.off_timeline.saturating_add(record.off_timeline);
    }

    pub fn count(&self) -> u64 {
        self.tallies.values().fold(0, |sum, tally| sum.saturating_add(tally.count))
    }

    pub fn span_at(&self, node: u32) -> &Span {
        &self.spans[self.tree.key(node) as usize]
    }

    /// A call tree for each group of processes: its nodes, each before its children, with their tallies.
    pub fn outlines<Group: Ord>(&self, group_of: impl Fn(u32) -> Group) -> BTreeMap<Group, Vec<(u32, Tally)>> {
        let mut groups: BTreeMap<Group, BTreeMap<u32, Tally>> = BTreeMap::new();
        for (&(node, pid), &tally) in &self.tallies {
            merge(groups.entry(group_of(pid)).or_default().entry(node).or_default(), &completed(tally));
        }
        let outline = |tallies: BTreeMap<u32, Tally>| {
            let order = self.tree.outline(tallies.iter().map(|(&node, tally)| (node, tally.total_ns)));
            order.into_iter().map(|node| (node, tallies.get(&node).copied().unwrap_or_default())).collect()
        };
        groups.into_iter().map(|(group, tallies)| (group, outline(tallies))).collect()
    }

    /// The rows of the call tree of all processes: so many of the longest, and those that lead to them. Also how many
    /// are left out.
    pub fn longest_rows(&self, count: usize) -> (Vec<(u32, Tally)>, usize) {
        let mut rows: Vec<_> = self.outlines(|_| ()).into_values().flatten().collect();
        let mut longest = rows.clone();
        longest.sort_by_key(|(_, tally)| std::cmp::Reverse(tally.total_ns));
        let shown: BTreeSet<u32> =
            longest.iter().take(count).flat_map(|&(node, _)| self.tree.path(Some(node))).collect();
        rows.retain(|(node, _)| shown.contains(node));
        let left_out = longest.len() - rows.len();
        (rows, left_out)
    }

    /// The longest come first.
    pub fn summaries(&self) -> Vec<Summary<'_>> {
        let mut all: Vec<_> =
            self.spans.iter().map(|span| Summary { span, tally: Tally::default(), by_pid: BTreeMap::new() }).collect();
        for (&(node, pid), &tally) in &self.tallies {
            let summary = &mut all[self.tree.key(node) as usize];
            merge(&mut summary.tally, &completed(tally));
            merge(summary.by_pid.entry(pid).or_default(), &completed(tally));
        }
        all.sort_by_key(|summary| std::cmp::Reverse(summary.tally.total_ns));
        all
    }

    /// For each Kokkos space, the most that each process has held in it.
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

    pub fn warnings(&self, traced_functions: bool) -> Vec<Warning> {
        let names: Vec<&str> =
            self.dropped.iter().take(NAMED).map(|&span| self.spans[span as usize].name.as_str()).collect();
        let more = if self.dropped.len() > NAMED {
            format!(" and {} more", self.dropped.len() - NAMED)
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
                traced_functions && !has_code,
                "never_called",
                "no traced function was called during the recording".to_owned(),
            ),
        ];
        super::applying(all)
    }
}
