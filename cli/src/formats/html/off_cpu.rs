//! The section of the page for waits: those that hold threads up, then the idle ones.

use maud::{Markup, html};

use super::{
    durations,
    links::{self, Links},
    markup::{elided, name, percent, share, totals},
    section::{Finding, Section},
    stack_tree::Measure,
    table::{Cell, table},
};
use crate::{
    formats::humanise::time,
    profile::off_cpu::{Callers, OffCpu, Summary},
};

/// A row's description is cut to this length.
const MAX_DETAIL_BYTES: usize = 600;

/// Renders a line of description, followed by the heaviest of `callers`.
fn detail(text: &str, callers: &Callers, total_ns: u64) -> Markup {
    let (names, ns) = callers.heaviest();
    let from = if names.is_empty() {
        String::new()
    } else {
        format!(" ({:.0}% from {})", percent(ns, total_ns), names.join(" < "))
    };
    html! { div { small { (elided(&format!("{text}{from}"), MAX_DETAIL_BYTES)) } } }
}

/// Renders `rows`, with each one's share of `all_ns`.
fn waits(id: &str, rows: &[Summary], all_ns: u64, links: &Links) -> Markup {
    let row = |row: &Summary| {
        let total_ns = row.sum.total_ns;
        // The flame graph has no idle waits.
        let places = if row.wait.idle { [None, None] } else { links.to_function(row.function, Measure::Waits) };
        let label = html! {
            (name(row.function)) (links::list(places))
            (detail(&row.operation(), &row.callers, total_ns))
            @if let Some(ending) = row.ending() { (detail(&ending, &row.waker_callers, total_ns)) }
        };
        let totals = [
            Cell::Text(label),
            Cell::text(&row.wait.cause().name()),
            Cell::time(total_ns),
            Cell::share(percent(total_ns, all_ns)),
            Cell::count(row.sum.count),
        ];
        totals.into_iter().chain(durations::cells(row.histogram.percentiles(), &row.histogram)).collect()
    };
    table(
        id,
        &[&["Function", "Cause", "Time", "Share", "Count"][..], &durations::COLUMNS].concat(),
        rows.iter().map(row),
    )
}

pub fn section(off_cpu: &OffCpu, links: &Links) -> Option<Section> {
    let rows = Some(off_cpu.summaries()).filter(|rows| !rows.is_empty())?;
    let (held_up, idle) = rows.split_at(rows.partition_point(|row| !row.wait.idle));
    let [held_up_ns, idle_ns] = [false, true].map(|idle| off_cpu.sum(|wait| wait.idle == idle).total_ns);
    let causes = off_cpu.time_by_cause().into_iter();
    let body = html! {
        p.note {
            "All threads together were held up for " (time(held_up_ns)) ". Only threads' waits are seen: "
            "a task of an event loop can also wait while its thread runs another."
        }
        (totals(causes.map(|(cause, ns)| (time(ns), format!("{}, {}", cause.name(), share(percent(ns, held_up_ns)))))))
        (waits("held-up", held_up, held_up_ns, links))
        @if !idle.is_empty() {
            details { summary { "Idle for " (time(idle_ns)) ", which seems to be waiting for work" } (waits("idle", idle, idle_ns, links)) }
        }
    };
    let finding = held_up.first().map(|top| {
        Finding::new(html! {
            (name(top.function)) " is held up the longest, with the cause " (name(&top.wait.cause().name())) ": "
            b { (time(top.sum.total_ns)) } "."
        })
    });
    Some(Section { id: "waits", title: "Waits", findings: finding.into_iter().collect(), body })
}
