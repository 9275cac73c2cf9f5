//! The OpenCL section of the page: how the devices spent their time, and tables of commands and calls.

use maud::{Markup, html};

use super::{
    durations, links,
    markup::{name, percent, share, totals},
    section::{Finding, Section},
    table::{Cell, table},
};
use crate::{
    formats::humanise::{size, time},
    profile::{
        collector_data::CollectorData,
        opencl::{OpenCl, call_histogram, error_count, mean_ns},
        opencl_status,
    },
};

/// The most statuses of failed calls that one row lists.
const MAX_STATUSES: usize = 5;

fn device(opencl: &OpenCl) -> Markup {
    let (times, commands) = (opencl.activity.times(), opencl.commands());
    let figures = times.map(|(caption, ns)| (time(ns), format!("{caption}, {}", share(percent(ns, times[0].1)))));
    let all_ns = commands.iter().map(|(_, statistics)| statistics.total_ns).fold(0, u64::saturating_add);
    let rows = commands.into_iter().map(|(entry, statistics)| {
        let totals = [
            Cell::Text(html! { (name(&entry.name)) (links::list([Some(links::to_timeline(&entry.name))])) }),
            Cell::count(statistics.count),
            Cell::time(statistics.total_ns),
            Cell::share(percent(statistics.total_ns, all_ns)),
            Cell::time(statistics.queued_ns / statistics.count),
            statistics.bytes_per_second().map(|rate| Cell::number(size(rate as u64) + "/s", rate)).into(),
        ];
        totals.into_iter().chain(durations::cells(Some(statistics.percentiles()), &statistics.histogram())).collect()
    });
    let columns =
        [&["Command", "Count", "Total", "Share", "Mean queued", "Bandwidth"][..], &durations::COLUMNS].concat();
    html! {
        (totals(figures))
        h3 { "Commands on the device" }
        (table("commands", &columns, rows))
    }
}

fn host(opencl: &OpenCl) -> Markup {
    let rows = opencl.calls().into_iter().map(|(function, calls)| {
        let errors = calls.errors.iter().take(MAX_STATUSES);
        let label = html! {
            (name(function))
            @for (status, count) in errors { div { small { (count) " " (opencl_status::name(*status)) } } }
        };
        let totals = [
            Cell::Text(label),
            Cell::count(calls.count),
            Cell::time(calls.total_ns),
            mean_ns(calls).map(Cell::time).into(),
            Cell::count(error_count(calls)),
        ];
        let histogram = call_histogram(calls);
        totals.into_iter().chain(durations::cells(histogram.percentiles(), &histogram)).collect()
    });
    let columns = [&["Function", "Count", "Total", "Mean", "Errors"][..], &durations::COLUMNS].concat();
    html! { @if rows.len() > 0 {
        h3 { "Calls on the host" }
        (table("api-calls", &columns, rows))
    } }
}

/// Names the command with the most device time or, with no commands, the call with the most time on the host.
fn finding(opencl: &OpenCl) -> Option<Markup> {
    if let Some((top, statistics)) = opencl.commands().first() {
        return Some(html! { (name(&top.name)) " keeps the device busiest: " b { (time(statistics.total_ns)) } "." });
    }
    let (function, calls) = *opencl.calls().first()?;
    Some(html! { (name(function)) " takes the most time of the OpenCL calls: " b { (time(calls.total_ns)) } "." })
}

pub fn section(opencl: &OpenCl) -> Option<Section> {
    (!opencl.is_empty()).then(|| Section {
        id: "opencl",
        title: "OpenCL",
        findings: finding(opencl).map(Finding::new).into_iter().collect(),
        body: html! { @if opencl.command_count() > 0 { (device(opencl)) } (host(opencl)) },
    })
}
