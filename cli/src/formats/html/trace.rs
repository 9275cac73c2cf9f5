//! The sections of the page for the call tree and for the imbalance between MPI ranks.

use maud::{Markup, html};

use super::{MAX_ROWS, bar, name, omitted_note, table};
use crate::{
    formats::humanise::{size, time},
    profile::{Profile, ranks::Spread, trace::Trace},
};

/// The most rows in the table of imbalance between ranks.
const MAX_IMBALANCE_ROWS: usize = 30;

/// Names the span with the most self time.
pub fn finding(trace: &Trace) -> Option<Markup> {
    let top = trace.summaries().into_iter().max_by_key(|summary| summary.tally.self_ns)?;
    Some(html! { (name(&top.span.label)) " has the most time of its own: " b { (time(top.tally.self_ns)) } "." })
}

pub fn call_tree(profile: &Profile) -> Option<Markup> {
    let trace = &profile.trace;
    let (rows, shorter) = trace.longest_rows(MAX_ROWS / 2);
    let longest = rows.iter().map(|(_, tally)| tally.total_ns).max()?.max(1);
    let row = |(node, tally): (u32, rprofd_proto::v1::trace::Tally)| {
        let indent = format!("padding-left:{}em", trace.tree.nodes[node as usize].depth.min(30));
        let label = html! { (bar("series0", 100.0 * tally.total_ns as f64 / longest as f64)) span style=(indent) { (name(&trace.span_at(node).label)) } };
        (label, vec![tally.count.to_string(), time(tally.total_ns), time(tally.self_ns), size(tally.peak_rss_bytes)])
    };
    Some(
        html! { (table(&["Span", "Count", "Wall clock", "Self", "Peak RSS"], rows.into_iter().map(row))) (omitted_note(shorter)) },
    )
}

/// Renders the spans, or failing that the sampled functions, whose slowest rank exceeds the mean the most.
pub fn ranks(profile: &Profile) -> Option<Markup> {
    let (ranks, spans, functions) = (profile.ranks(), profile.trace.summaries(), profile.samples.summaries());
    let mut rows: Vec<(&str, Spread)> = spans
        .iter()
        .filter_map(|summary| Some((summary.span.label.as_str(), ranks.spread(summary.times())?)))
        .collect();
    if rows.is_empty() {
        rows.extend(
            functions.into_iter().filter_map(|summary| Some((summary.name, ranks.spread(summary.cpu_ns_by_pid)?))),
        );
    }
    rows.sort_by_key(|(_, spread)| std::cmp::Reverse(spread.max - spread.mean));
    let omitted = rows.len().saturating_sub(MAX_IMBALANCE_ROWS);
    let max_excess = rows.first().map(|(_, spread)| (spread.max - spread.mean).max(1))?;
    let row = |(label, spread): (&str, Spread)| {
        let label =
            html! { (bar("series1", 100.0 * (spread.max - spread.mean) as f64 / max_excess as f64)) (name(label)) };
        (
            label,
            vec![
                time(spread.min),
                time(spread.mean),
                time(spread.max),
                format!("{:.1}%", spread.imbalance()),
                spread.slowest.to_string(),
            ],
        )
    };
    Some(html! {
        p.note { (ranks.len()) " ranks. The bar is the time by which the slowest exceeds the mean." }
        (table(&["", "Least", "Mean", "Most", "Imbalance", "Slowest rank"], rows.into_iter().take(MAX_IMBALANCE_ROWS).map(row)))
        (omitted_note(omitted))
    })
}
