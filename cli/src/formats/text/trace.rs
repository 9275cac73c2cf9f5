//! The tracing part of the text report: the call tree, the spread over MPI ranks, and Kokkos memory use.

use std::cmp::Reverse;

use super::{WIDTH, describe_targets, over_ranks, paragraph, shortened, size, time};
use crate::{
    profile::{Profile, trace::Trace},
    terminal::escape_controls,
};

/// How many of the longest call tree nodes are shown. Their ancestors are shown too.
const MAX_TREE_ROWS: usize = 200;
const MAX_IMBALANCE_ROWS: usize = 25;
const MAX_ALLOCATIONS: usize = 10;

fn call_tree(trace: &Trace) -> String {
    let (rows, left_out) = trace.longest_rows(MAX_TREE_ROWS);
    let mut out = format!("\n{:>10} {:>10} {:>9} {:>9}\n", "count", "wall clock", "self", "peak RSS");
    for (node, tally) in &rows {
        let (span, indent) = (trace.span_at(*node), 2 * trace.tree.nodes[*node as usize].depth as usize);
        let notes = [
            (span.last_line > span.line).then(|| format!("to line {}", span.last_line)),
            (tally.bytes > 0).then(|| size(tally.bytes)),
            (tally.timed > tally.count).then(|| "already running".to_owned()),
            trace.dropped.contains(&span.id).then(|| "dropped".to_owned()),
        ];
        let notes: Vec<String> = notes.into_iter().flatten().collect();
        let notes = if notes.is_empty() { String::new() } else { format!("  ({})", notes.join(", ")) };
        let (total, self_time, rss) = (time(tally.total_ns), time(tally.self_ns), size(tally.peak_rss_bytes));
        out += &format!(
            "{:>10} {total:>10} {self_time:>9} {rss:>9}  {:indent$}{}{notes}\n",
            tally.count,
            "",
            shortened(&span.label, 2 * WIDTH)
        );
    }
    if left_out > 0 {
        out += &format!("and {left_out} shorter ones, which --format timemory lists\n");
    }
    if rows.is_empty() { String::new() } else { out }
}

fn kokkos_memory(trace: &Trace) -> String {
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
        for ((_, label), (count, bytes)) in labels.into_iter().take(MAX_ALLOCATIONS) {
            out += &format!("{count:>10} {:>10}  {}\n", size(*bytes), escape_controls(label));
        }
    }
    out
}

pub fn render(profile: &Profile) -> String {
    let (trace, ranks, seconds) = (&profile.trace, profile.ranks(), profile.elapsed_ns as f64 / 1e9);
    let mut out = format!("Trace of {}\n{} spans in {seconds:.1} s", describe_targets(profile), trace.count());
    if profile.has_collector("trace") {
        out += &format!("; {} functions and {} loops instrumented", trace.functions, trace.loops);
    }
    out += if trace.timelines.len() > 1 { "; times are summed over all threads\n" } else { "\n" };
    out += &call_tree(trace);
    let summaries = trace.summaries();
    let spreads =
        summaries.iter().filter_map(|summary| Some((summary.span.label.as_str(), ranks.spread(summary.times())?)));
    out += &over_ranks("Wall clock", spreads.take(MAX_IMBALANCE_ROWS));
    out += &kokkos_memory(trace);
    if trace.spans.iter().any(|span| span.category.starts_with("parallel_")) {
        out += "\n";
        out += &paragraph(
            "Note: while a tool listens, Kokkos adds a global fence to each kernel, so kernels that would overlap run in turn.",
            "  ",
        );
    }
    out
}
