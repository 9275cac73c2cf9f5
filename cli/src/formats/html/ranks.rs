//! The section of the page for the imbalance between MPI ranks.

use std::{cmp::Reverse, collections::BTreeSet};

use maud::html;

use super::{
    bars,
    markup::name,
    section::{Finding, Section},
    table::{Cell, table},
};
use crate::{
    formats::humanise::time,
    profile::{Profile, ranks::Spread},
};

/// An imbalance of at least this percentage is a finding.
const MIN_NOTABLE_IMBALANCE: f64 = 10.0;

/// The time of one span or function.
struct Row<'a> {
    label: &'a str,
    ns_by_pid: Vec<(u32, u64)>,
    spread: Spread,
}

/// Shows the spans, or failing that the sampled functions, whose slowest rank exceeds the mean the most.
pub fn section(profile: &Profile) -> Option<Section> {
    let ranks = Some(profile.ranks()).filter(|ranks| ranks.len() > 1)?;
    let row = |label, ns_by_pid: Vec<_>| Some(Row { label, spread: ranks.spread(ns_by_pid.clone())?, ns_by_pid });
    let spans = profile.trace.summaries();
    let mut rows: Vec<Row> =
        spans.iter().filter_map(|one| row(one.span.label.as_str(), one.times().collect())).collect();
    let is_sampled = rows.is_empty();
    if is_sampled {
        let functions = profile.samples.summaries().into_iter();
        rows.extend(functions.filter_map(|one| row(one.name, one.cpu_ns_by_pid.into_iter().collect())));
    }
    rows.sort_by_key(|row| Reverse(row.spread.max - row.spread.mean));
    let Row { label, spread, .. } = rows.first()?;
    let finding = (!is_sampled && spread.imbalance() >= MIN_NOTABLE_IMBALANCE).then(|| {
        let excess = time(spread.max - spread.mean);
        Finding::new(
            html! { "Rank " (spread.slowest) " spends " b { (excess) } " more than the mean in " (name(label)) "." },
        )
    });

    let numbers: BTreeSet<u32> = profile.processes.iter().filter_map(|process| process.rank).collect();
    let cells = |Row { label, ns_by_pid, spread }: &Row| {
        let sums = ranks.sum_by_rank(ns_by_pid.iter().copied());
        let each = numbers.iter().map(|rank| (*rank, sums.get(rank).copied().unwrap_or(0)));
        vec![
            Cell::Text(name(label)),
            Cell::time(spread.max - spread.mean),
            Cell::time(spread.min),
            Cell::time(spread.mean),
            Cell::time(spread.max),
            Cell::percent(spread.imbalance()),
            Cell::count(spread.slowest.into()),
            bars::numbered_times("Rank", each).map(Cell::Chart).into(),
        ]
    };
    let subject = if is_sampled { "Sampled CPU time, with callees" } else { "Wall clock" };
    let columns = [subject, "Excess", "Least", "Mean", "Most", "Imbalance", "Slowest rank", "Each rank"];
    let body = html! {
        p.note { (ranks.len()) " ranks. The excess is the time by which the slowest rank exceeds the mean." }
        (table("imbalance", &columns, rows.iter().map(cells)))
    };
    Some(Section { id: "ranks", title: "Ranks", findings: finding.into_iter().collect(), body })
}
