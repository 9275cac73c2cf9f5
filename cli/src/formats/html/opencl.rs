//! The OpenCL section of the page: a timeline of the queues, and tables of commands and calls.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::{
    charts::{self, Axis},
    name, table,
};
use crate::{
    formats::humanise::{size, time},
    profile::{
        collector_data::CollectorData,
        opencl::{CommandClass, OpenCl, error_count, mean_ns},
    },
};

const TIMELINE_COLUMNS: u64 = 450;
const MAX_QUEUES: u32 = 16;
/// The caption of each class of command. A class's position here selects its colour.
const LEGEND: [(CommandClass, &str); 4] = [
    (CommandClass::Compute, "Compute"),
    (CommandClass::ToDevice, "Host to device"),
    (CommandClass::ToHost, "Device to host"),
    (CommandClass::Other, "Other"),
];

/// Renders a row for each queue, divided into columns of equal time. A column's height shows how busy the queue was, so
/// the chart has the same size for any number of commands.
fn timeline(opencl: &OpenCl) -> Option<Markup> {
    let commands = opencl.commands_by_start();
    let (start, queues) = (commands.first()?.start_ns, (opencl.queues.len() as u32).min(MAX_QUEUES));
    let width = (opencl.end_ns().saturating_sub(start) / TIMELINE_COLUMNS).saturating_add(1);
    let series: Vec<usize> = opencl
        .names
        .iter()
        .map(|entry| LEGEND.iter().position(|(class, _)| *class == CommandClass::of(&entry.command_type)).unwrap_or(0))
        .collect();
    let mut busy: BTreeMap<(u32, u64), [f64; 4]> = BTreeMap::new();
    for command in commands.into_iter().filter(|command| command.queue < queues) {
        let (from, to) = (command.start_ns - start, (command.start_ns - start).saturating_add(command.duration_ns));
        for column in from / width..=(to / width).min(TIMELINE_COLUMNS) {
            let inside = to.min((column + 1).saturating_mul(width)) - from.max(column * width);
            busy.entry((command.queue, column)).or_default()[series[command.name as usize]] +=
                inside.max(1) as f64 / width as f64;
        }
    }
    let cells = busy.into_iter().flat_map(|((queue, column), shares)| {
        let (left, mut stack_top) = (start as f64 + column as f64 * width as f64, f64::from(queues - queue) - 0.45);
        // A minimum height keeps even the shortest command visible.
        let shares = shares.map(|share| if share > 0.0 { share.max(0.06) } else { 0.0 });
        let scale = 0.9 / shares.iter().sum::<f64>().max(1.0);
        shares.into_iter().enumerate().filter(|(_, share)| *share > 0.0).map(move |(series, share)| {
            let bottom = stack_top;
            stack_top += scale * share;
            (left..left + width as f64, bottom..stack_top, series, 1.0)
        })
    });
    let label =
        |row: &f64| if row.fract() == 0.0 { format!("queue {}", f64::from(queues) + 1.0 - row) } else { String::new() };
    let rows = Axis { range: 0.5..f64::from(queues) + 0.5, labels: queues as usize + 1, format: &label };
    Some(html! {
        p.legend { @for (series, (_, caption)) in LEGEND.iter().enumerate() { span { i class={ "series" (series) } {} (caption) } } }
        div.scroll.wide { (charts::cells((996, 50 + 50 * queues), charts::time_axis(start..opencl.end_ns()), rows, cells)) }
        p.note { "A column is as high as the queue was busy in that time. " code { "--format perfetto" } " has each command." }
    })
}

/// Names the kernel or command type with the most device time.
pub fn finding(opencl: &OpenCl) -> Option<Markup> {
    let (top, statistics) = opencl.commands().into_iter().next()?;
    Some(html! { (name(&top.name)) " keeps the device busiest: " b { (time(statistics.total_ns)) } "." })
}

pub fn render(opencl: &OpenCl) -> Option<Markup> {
    let commands = opencl.commands().into_iter().map(|(entry, statistics)| {
        let rate = statistics.bytes_per_second().map_or(String::new(), |rate| size(rate as u64) + "/s");
        (
            name(&entry.name),
            vec![
                statistics.count.to_string(),
                time(statistics.total_ns),
                time(statistics.median_ns()),
                time(statistics.queued_ns / statistics.count),
                rate,
            ],
        )
    });
    let calls = opencl.calls().into_iter().map(|(function, calls)| {
        (
            name(function),
            vec![
                calls.count.to_string(),
                time(calls.total_ns),
                mean_ns(calls).map_or("-".to_owned(), time),
                error_count(calls).to_string(),
            ],
        )
    });
    (!opencl.is_empty()).then(|| html! {
        @if opencl.command_count() > 0 {
            p.totals { @for (caption, ns) in opencl.activity.times() { span { b { (time(ns)) } (caption) } } }
            (timeline(opencl).unwrap_or_default())
            (table(&["On the device", "Count", "Total", "Median", "Mean queued", "Bandwidth"], commands))
        }
        details open[opencl.command_count() == 0] { summary { "Calls on the host" } (table(&["", "Count", "Total", "Mean", "Errors"], calls)) }
    })
}
