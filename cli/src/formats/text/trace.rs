//! The tracing part of the text report: the call tree, the spread over MPI ranks, and Kokkos memory use.

use std::{cmp::Reverse, collections::BTreeSet};

use rprofd_estimate::Histogram;

use super::{
    WIDTH, over_ranks, paragraph,
    rows::{PERCENTILE_HEADING, is_visible, limit, percent, percentile_cells},
    shortened, size, time,
};
use crate::{
    profile::{
        Profile,
        trace::{Trace, is_too_short},
    },
    terminal::escape_controls,
};

/// How many of the longest call tree nodes are shown. Their ancestors are shown too.
const MAX_TREE_ROWS: usize = 200;
const MAX_IMBALANCE_ROWS: usize = 25;
const MAX_ALLOCATIONS: usize = 10;

fn call_tree(trace: &Trace, max_rows: usize) -> String {
    let (mut rows, pruned) = trace.longest_rows(max_rows);
    let all_ns = trace.total_ns();
    let visible = rows
        .iter()
        .filter(|(_, tally)| all_ns == 0 || is_visible(tally.total_ns.saturating_add(tally.probe_ns), all_ns));
    let shown: BTreeSet<u32> = visible.flat_map(|&(node, _)| trace.tree.path(Some(node))).collect();
    let left_out = pruned + rows.len() - shown.len();
    rows.retain(|(node, _)| shown.contains(node));
    let mut out = format!("\n share      count wall clock      self {PERCENTILE_HEADING}  peak RSS\n");
    for (node, tally) in &rows {
        let (span, indent) = (trace.span_at(*node), 2 * trace.tree.nodes[*node as usize].depth as usize);
        let notes = [
            (span.last_line > span.line).then(|| format!("to line {}", span.last_line)),
            (tally.bytes > 0).then(|| size(tally.bytes)),
            (tally.timed > tally.count).then(|| "already running".to_owned()),
            is_too_short(tally).then(|| "too short to measure".to_owned()),
            trace.dropped.contains(&span.id).then(|| "dropped".to_owned()),
        ];
        let notes: Vec<String> = notes.into_iter().flatten().collect();
        let notes = if notes.is_empty() { String::new() } else { format!("  ({})", notes.join(", ")) };
        let (total, self_time, rss) = (time(tally.total_ns), time(tally.self_ns), size(tally.peak_rss_bytes));
        out += &format!(
            "{:>5.1}% {:>10} {total:>10} {self_time:>9} {} {rss:>9}  {:indent$}{}{notes}\n",
            percent(tally.total_ns, all_ns),
            tally.count,
            percentile_cells(trace.histograms.get(node).and_then(Histogram::percentiles)),
            "",
            shortened(&span.label, 2 * WIDTH)
        );
    }
    if left_out > 0 {
        out += &format!("and {left_out} shorter ones, which --format timemory lists\n");
    }
    if rows.iter().any(|(_, tally)| is_too_short(tally)) {
        out += &paragraph(
            "Times leave out the estimated cost of the probes. A span is too short to measure if its probes took longer \
             than the span itself. Its count is still exact.",
            "",
        );
    }
    if rows.is_empty() { String::new() } else { out }
}

fn kokkos_memory(trace: &Trace, max_rows: usize) -> String {
    let mut out = String::new();
    for (space, by_pid) in trace.high_water() {
        let high_water = size(by_pid.values().copied().max().unwrap_or(0));
        let each = if by_pid.len() > 1 { " in one process" } else { "" };
        out += &format!(
            "\nSpace {}: high-water mark {high_water}{each}, of what was allocated during the recording\n",
            escape_controls(space)
        );
        let labels =
            trace.allocations.range((space.to_owned(), String::new())..).take_while(|((name, _), _)| name == space);
        let mut labels: Vec<_> = labels.collect();
        labels.sort_by_key(|(_, (_, bytes))| Reverse(*bytes));
        out += &format!("{:>10} {:>10}\n", "count", "allocated");
        for ((_, label), (count, bytes)) in labels.into_iter().take(max_rows) {
            out += &format!("{count:>10} {:>10}  {}\n", size(*bytes), escape_controls(label));
        }
    }
    out
}

pub fn render(profile: &Profile, subject: &str) -> String {
    let (trace, ranks, seconds) = (&profile.trace, profile.ranks(), profile.elapsed_ns as f64 / 1e9);
    let mut out = format!("Trace{subject}\n{} spans in {seconds:.1} s", trace.count());
    if profile.has_collector("trace") {
        out += &format!("; {} functions and {} loops instrumented", trace.functions, trace.loops);
    }
    out += if trace.timelines.len() > 1 { "; times are summed over all threads\n" } else { "\n" };
    out += &call_tree(trace, limit(profile, MAX_TREE_ROWS));
    let summaries = trace.summaries();
    let spreads =
        summaries.iter().filter_map(|summary| Some((summary.span.label.as_str(), ranks.spread(summary.times())?)));
    out += &over_ranks("Wall clock", spreads.take(limit(profile, MAX_IMBALANCE_ROWS)));
    out += &kokkos_memory(trace, limit(profile, MAX_ALLOCATIONS));
    if trace.spans.iter().any(|span| span.category.starts_with("parallel_")) {
        out += "\n";
        out += &paragraph(
            "Note: each kernel on a GPU is timed up to a global fence, so kernels that would overlap there run in turn.",
            "  ",
        );
    }
    out
}
