//! The section of the page for a benchmark: the duration of each run, and the spread of each time over the runs.

use maud::html;

use super::{
    bars,
    markup::{name, totals},
    section::{Finding, Section},
    table::{Cell, table},
};
use crate::{
    formats::humanise::{run_statistics_cells, time},
    profile::{Profile, bench::BenchItem},
};

fn row(BenchItem { category, name: label, count, ns }: BenchItem) -> Vec<Cell> {
    vec![
        Cell::Text(name(label)),
        Cell::text(category.heading),
        count.map(|count| Cell::number(((count * 2.0).round() / 2.0).to_string(), count)).into(),
        Cell::time(ns.median as u64),
        ns.deviation.map(Cell::percent).into(),
        Cell::time(ns.min as u64),
        Cell::time(ns.max as u64),
    ]
}

pub fn section(profile: &Profile) -> Option<Section> {
    let (runs, duration) = (&profile.runs, profile.runs.duration()?);
    let columns = ["Total in one run", "Kind", "Count", "Median", "RSD", "Least", "Most"];
    let body = html! {
        p.note { (runs.durations.len()) " runs after " (runs.dry) " dry. RSD is the standard deviation over the mean." }
        (totals(run_statistics_cells(duration).into_iter().zip(["median run", "RSD", "least", "most"].map(String::from))))
        @if let Some(chart) = bars::numbered_times("Run", (1..).zip(runs.durations.values().copied())) {
            figure.large { figcaption.note { "The duration of each run" } (chart) }
        }
        (table("bench-items", &columns, profile.bench_items().into_iter().map(row)))
    };
    let finding = Finding::new(html! { "The median run takes " b { (time(duration.median as u64)) } "." });
    Some(Section { id: "bench", title: "Benchmark", findings: vec![finding], body })
}
