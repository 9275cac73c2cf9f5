//! The section of the page for traced functions, loops and Kokkos: the spans by name, the call tree, and Kokkos memory.

use std::{cmp::Reverse, collections::BTreeMap};

use maud::{Markup, html};
use rprofd_proto::v1::trace::{Span, Tally, span::Kind};

use super::{
    durations,
    links::{self, Links},
    markup::{name, omitted_note, percent, short_name, totals},
    section::{Finding, Section},
    table::{Cell, MAX_ROWS, table, tree_table},
};
use crate::{
    formats::humanise::{size, time},
    profile::trace::{Summary, Trace, is_too_short},
};

/// The most kinds of span, and the most memory spaces, that get a total.
const MAX_TOTALS: usize = 12;

pub fn is_kernel(span: &Span) -> bool {
    span.kind() == Kind::Kokkos && span.category.starts_with("parallel_")
}

/// Says what a span is, such as "loop", "region" or "kernel (for)".
pub fn describe_kind(span: &Span) -> String {
    match (span.kind(), span.category.strip_prefix("parallel_")) {
        (Kind::Function, _) => "function".to_owned(),
        (Kind::Loop, _) => "loop".to_owned(),
        (Kind::Kokkos, Some(pattern)) => format!("kernel ({pattern})"),
        (Kind::Kokkos, None) if span.category.is_empty() => "Kokkos".to_owned(),
        (Kind::Kokkos, None) => span.category.replace('_', " "),
    }
}

fn label(trace: &Trace, span: &Span, tally: &Tally) -> Markup {
    html! {
        (name(&span.label))
        @if is_too_short(tally) { " " span.tag { "too short to measure" } }
        @if trace.dropped.contains(&span.id) { " " span.tag.hot { "tracing stopped early" } }
    }
}

fn by_name(trace: &Trace, summaries: &[Summary], all_self_ns: u64, links: &Links) -> Markup {
    let row = |Summary { span, tally, histogram, .. }: &Summary| {
        let timeline = (!trace.timelines.is_empty()).then(|| links::to_timeline(&span.label));
        let totals = [
            Cell::Text(
                html! { (label(trace, span, tally)) (links::list([timeline, links.to_line(&span.file, span.line)])) },
            ),
            Cell::text(&describe_kind(span)),
            Cell::count(tally.count),
            Cell::time(tally.total_ns),
            Cell::time(tally.self_ns),
            Cell::share(percent(tally.self_ns, all_self_ns)),
            Cell::size(tally.bytes),
        ];
        totals.into_iter().chain(durations::cells(histogram.percentiles(), histogram)).collect()
    };
    let columns =
        [&["Span", "Kind", "Count", "Wall clock", "Self", "Self share", "Copied"][..], &durations::COLUMNS].concat();
    table("spans", &columns, summaries.iter().map(row))
}

fn call_tree(trace: &Trace) -> Markup {
    let (rows, shorter) = trace.longest_rows(MAX_ROWS);
    let roots = rows.iter().filter(|(node, _)| trace.tree.nodes[*node as usize].depth == 0);
    let all_ns = roots.map(|(_, tally)| tally.total_ns).fold(0, u64::saturating_add);
    let row = |(node, tally): &(u32, Tally)| {
        let span = trace.span_at(*node);
        let cells = vec![
            Cell::Text(label(trace, span, tally)),
            Cell::text(&describe_kind(span)),
            Cell::count(tally.count),
            Cell::time(tally.total_ns),
            Cell::share(percent(tally.total_ns, all_ns)),
            Cell::time(tally.self_ns),
            Cell::size(tally.peak_rss_bytes),
        ];
        (trace.tree.nodes[*node as usize].depth, cells)
    };
    let columns = ["Span", "Kind", "Count", "Wall clock", "Share", "Self", "Peak RSS"];
    html! { (tree_table("call-tree", &columns, rows.iter().map(row).collect())) (omitted_note(shorter)) }
}

fn kokkos_memory(trace: &Trace) -> Markup {
    let mut allocations: Vec<_> = trace.allocations.iter().collect();
    allocations.sort_by_key(|(_, (_, bytes))| Reverse(*bytes));
    let rows = allocations.iter().map(|((space, label), (count, bytes))| {
        vec![Cell::Text(name(label)), Cell::text(space), Cell::count(*count), Cell::size(*bytes)]
    });
    let marks = trace.high_water().into_iter().take(MAX_TOTALS).map(|(space, by_pid)| {
        (size(by_pid.into_values().max().unwrap_or(0)), format!("high-water mark of {}", short_name(space)))
    });
    html! { @if !allocations.is_empty() {
        h3 { "Kokkos memory" }
        p.note { "Only what was allocated during the recording counts. A high-water mark is that of one process." }
        (totals(marks))
        (table("allocations", &["Label", "Space", "Count", "Allocated"], rows))
    } }
}

pub fn section(trace: &Trace, links: &Links) -> Option<Section> {
    let summaries = trace.summaries();
    let top = summaries.iter().max_by_key(|summary| summary.tally.self_ns)?;
    let mut by_kind: BTreeMap<String, u64> = BTreeMap::new();
    for summary in &summaries {
        let sum = by_kind.entry(describe_kind(summary.span)).or_default();
        *sum = sum.saturating_add(summary.tally.self_ns);
    }
    let all_self_ns = by_kind.values().copied().fold(0, u64::saturating_add);
    let kinds = by_kind.iter().take(MAX_TOTALS).map(|(kind, &ns)| (time(ns), format!("self, {}", short_name(kind))));
    let body = html! {
        p.note {
            "Times are summed over all threads. A span's self time leaves out the spans inside it."
            @if summaries.iter().any(|summary| summary.tally.probe_ns > 0) { " The estimated cost of the probes has been taken off, except on the timeline. A span is too short to measure if its probes took longer than the span itself." }
            @if trace.spans.iter().any(is_kernel) { " Each kernel on a GPU is timed up to a global fence, so kernels that would overlap there run in turn." }
        }
        @if by_kind.len() > 1 { (totals(kinds)) }
        h3 { "By name" }
        (by_name(trace, &summaries, all_self_ns, links))
        h3 { "Call tree" }
        (call_tree(trace))
        (kokkos_memory(trace))
    };
    let finding = Finding::new(
        html! { (name(&top.span.label)) " has the most time of its own: " b { (time(top.tally.self_ns)) } "." },
    );
    Some(Section { id: "calls", title: "Spans", findings: vec![finding], body })
}
