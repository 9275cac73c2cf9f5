//! The `trace` and `kokkos` objects of the JSON report.

use std::collections::BTreeMap;

use rprofd_estimate::Histogram;
use rprofd_proto::v1::trace::{Span, Tally};
use serde_json::{Value, json};

use super::{
    durations::{with_histogram, with_percentiles},
    spread,
};
use crate::profile::{
    Profile,
    ranks::Ranks,
    trace::{Summary, is_too_short, span_category},
};

fn entry(span: &Span, tally: &Tally) -> Value {
    json!({
        "name": span.name,
        "kind": span_category(span).key,
        "count": tally.count,
        "total_ns": tally.total_ns,
        "self_ns": tally.self_ns,
        "min_ns": tally.min_ns,
        "max_ns": tally.max_ns,
        "probe_ns": tally.probe_ns,
        "too_short": is_too_short(tally),
        "peak_rss_bytes": tally.peak_rss_bytes,
    })
}

/// Returns how a span's time is spread over the MPI ranks, or `None` unless there are several ranks.
fn over_ranks(ranks: &Ranks, summary: &Summary) -> Option<Value> {
    let mut value = spread(ranks.spread(summary.times())?);
    let counts = ranks.sum_by_rank(summary.by_pid.iter().map(|(&pid, tally)| (pid, tally.count)));
    let each = ranks
        .sum_by_rank(summary.times())
        .into_iter()
        .map(|(rank, ns)| json!({"rank": rank, "count": counts[&rank], "total_ns": ns}));
    value["each"] = each.collect();
    Some(value)
}

pub fn render(profile: &Profile) -> Value {
    let (trace, ranks) = (&profile.trace, profile.ranks());
    let span = |summary: Summary| {
        let (span, mut value) = (summary.span, with_histogram(entry(summary.span, &summary.tally), &summary.histogram));
        let texts =
            [("label", &span.label), ("module", &span.module), ("file", &span.file), ("category", &span.category)];
        texts.into_iter().filter(|(_, text)| !text.is_empty()).for_each(|(key, text)| value[key] = json!(text));
        let numbers =
            [("line", span.line.into()), ("last_line", span.last_line.into()), ("bytes", summary.tally.bytes)];
        numbers.into_iter().filter(|&(_, number)| number != 0).for_each(|(key, number)| value[key] = json!(number));
        value["dropped"] = json!(trace.dropped.contains(&span.id));
        value["ranks"] = json!(over_ranks(&ranks, &summary));
        value
    };
    let node = |(node, tally): (u32, Tally)| {
        let percentiles = trace.histograms.get(&node).and_then(Histogram::percentiles);
        let mut value = with_percentiles(entry(trace.span_at(node), &tally), percentiles);
        value["depth"] = json!(trace.tree.nodes[node as usize].depth);
        value
    };
    json!({
        "functions_instrumented": trace.functions,
        "loops_instrumented": trace.loops,
        "spans": trace.summaries().into_iter().map(span).collect::<Value>(),
        "tree": trace.call_trees(|_| ()).into_values().flatten().map(node).collect::<Value>(),
    })
}

/// Returns the `kokkos` object: memory spaces and allocations. Kokkos spans are in the `trace` object.
pub fn render_memory(profile: &Profile) -> Value {
    let trace = &profile.trace;
    let space =
        |(name, by_pid): (&str, BTreeMap<u32, u64>)| json!({"name": name, "high_water_bytes": by_pid.values().max()});
    let allocations = trace.allocations.iter();
    json!({
        "spaces": trace.high_water().into_iter().map(space).collect::<Value>(),
        "allocations": allocations
            .map(|((space, label), (count, bytes))| json!({"space": space, "label": label, "count": count, "bytes": bytes}))
            .collect::<Value>(),
    })
}
