//! The call tree, and the imbalance between ranks.

use maud::{Markup, html};

use super::{ROWS, bar, left_out, name, table};
use crate::{
    formats::words::{size, time},
    profile::{Profile, ranks::Spread},
};

/// Rows of the table of ranks.
const UNEVEN: usize = 30;

pub fn call_tree(profile: &Profile) -> Option<Markup> {
    let trace = &profile.trace;
    let (rows, shorter) = trace.longest_rows(ROWS / 2);
    let longest = rows.iter().map(|(_, tally)| tally.total_ns).max()?.max(1);
    let row = |(node, tally): (u32, rprofd_proto::v1::trace::Tally)| {
        let indent = format!("padding-left:{}em", trace.tree.nodes[node as usize].depth.min(30));
        let label = html! { (bar("series0", 100.0 * tally.total_ns as f64 / longest as f64)) span style=(indent) { (name(&trace.span_at(node).label)) } };
        (label, vec![tally.count.to_string(), time(tally.total_ns), time(tally.self_ns), size(tally.peak_rss_bytes)])
    };
    Some(
        html! { (table(&["Span", "Count", "Wall clock", "Self", "Peak RSS"], rows.into_iter().map(row))) (left_out(shorter)) },
    )
}

pub fn ranks(profile: &Profile) -> Option<Markup> {
    let (ranks, spans, functions) = (profile.ranks(), profile.trace.summaries(), profile.samples.summaries());
    let mut rows: Vec<(&str, Spread)> =
        spans.iter().filter_map(|one| Some((one.span.label.as_str(), ranks.spread(one.times())?))).collect();
    if rows.is_empty() {
        rows.extend(functions.into_iter().filter_map(|one| Some((one.name, ranks.spread(one.cpu_ns_by_pid)?))));
    }
    rows.sort_by_key(|(_, spread)| std::cmp::Reverse(spread.max - spread.mean));
    let more = rows.len().saturating_sub(UNEVEN);
    let most = rows.first().map(|(_, spread)| (spread.max - spread.mean).max(1))?;
    let row = |(label, spread): (&str, Spread)| {
        let label = html! { (bar("series1", 100.0 * (spread.max - spread.mean) as f64 / most as f64)) (name(label)) };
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
        (table(&["", "Least", "Mean", "Most", "Imbalance", "Slowest rank"], rows.into_iter().take(UNEVEN).map(row)))
        (left_out(more))
    })
}
