//! The timeline of the OpenCL queues, and the tables of commands and calls.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::{
    charts::{self, Axis},
    name, table,
};
use crate::{
    formats::words::{size, time},
    profile::opencl::{OpenCl, Work, error_count, mean_ns},
};

const COLUMNS: u64 = 450;
const QUEUES: u32 = 16;
/// In the order of the series.
const WORK: [(Work, &str); 4] = [
    (Work::Compute, "Compute"),
    (Work::ToDevice, "Host to device"),
    (Work::ToHost, "Device to host"),
    (Work::Other, "Other"),
];

/// Each column of a queue is filled as far as the queue was busy in it, so any number of commands takes the same room.
fn timeline(opencl: &OpenCl) -> Option<Markup> {
    let commands = opencl.listed();
    let (start, queues) = (commands.first()?.start_ns, (opencl.queues.len() as u32).min(QUEUES));
    let width = (opencl.end_ns().saturating_sub(start) / COLUMNS).saturating_add(1);
    let series: Vec<usize> = opencl
        .names
        .iter()
        .map(|one| WORK.iter().position(|(work, _)| *work == Work::of(&one.command_type)).unwrap_or(0))
        .collect();
    let mut busy: BTreeMap<(u32, u64), [f64; 4]> = BTreeMap::new();
    for command in commands.into_iter().filter(|command| command.queue < queues) {
        let (from, to) = (command.start_ns - start, (command.start_ns - start).saturating_add(command.duration_ns));
        for column in from / width..=(to / width).min(COLUMNS) {
            let inside = to.min((column + 1).saturating_mul(width)) - from.max(column * width);
            busy.entry((command.queue, column)).or_default()[series[command.name as usize]] +=
                inside.max(1) as f64 / width as f64;
        }
    }
    let cells = busy.into_iter().flat_map(|((queue, column), shares)| {
        let (left, mut floor) = (start as f64 + column as f64 * width as f64, f64::from(queues - queue) - 0.45);
        // Even the shortest transfer shows.
        let shares = shares.map(|share| if share > 0.0 { share.max(0.06) } else { 0.0 });
        let scale = 0.9 / shares.iter().sum::<f64>().max(1.0);
        shares.into_iter().enumerate().filter(|(_, share)| *share > 0.0).map(move |(series, share)| {
            let bottom = floor;
            floor += scale * share;
            (left..left + width as f64, bottom..floor, series, 1.0)
        })
    });
    let label =
        |row: &f64| if row.fract() == 0.0 { format!("queue {}", f64::from(queues) + 1.0 - row) } else { String::new() };
    let rows = Axis { range: 0.5..f64::from(queues) + 0.5, labels: queues as usize + 1, format: &label };
    Some(html! {
        p.legend { @for (series, (_, words)) in WORK.iter().enumerate() { span { i class={ "series" (series) } {} (words) } } }
        div.scroll.wide { (charts::cells((996, 50 + 50 * queues), charts::time_axis(start..opencl.end_ns()), rows, cells)) }
        p.note { "A column is as high as the queue was busy in that time. " code { "--format perfetto" } " has each command." }
    })
}

pub fn render(opencl: &OpenCl) -> Option<Markup> {
    let commands = opencl.commands().into_iter().map(|(one, tally)| {
        let rate = tally.bytes_per_second().map_or(String::new(), |rate| size(rate as u64) + "/s");
        (
            name(&one.name),
            vec![
                tally.count.to_string(),
                time(tally.total_ns),
                time(tally.median_ns()),
                time(tally.queued_ns / tally.count),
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
            p.totals { @for (words, ns) in opencl.activity.figures() { span { b { (time(ns)) } (words) } } }
            (timeline(opencl).unwrap_or_default())
            (table(&["On the device", "Count", "Total", "Median", "Mean queued", "Bandwidth"], commands))
        }
        details open[opencl.command_count() == 0] { summary { "Calls on the host" } (table(&["", "Count", "Total", "Mean", "Errors"], calls)) }
    })
}
