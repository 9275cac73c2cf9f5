//! The objects with the most memory samples, each with its two heat maps.

use std::collections::BTreeMap;

use maud::{Markup, html};
use rprofd_proto::v1::memory::{Object, Sample};

use super::{
    bar,
    charts::{self, Axis},
    left_out, name, table,
};
use crate::{
    formats::{text::memory as words, words::size},
    profile::memory::{Memory, index},
};

/// Objects in the table, and with heat maps.
const LISTED: usize = 15;
const MAPPED: usize = 10;
/// Cells across and up.
const GRID: (f64, f64) = (60.0, 30.0);

fn heat_map(title: &str, (x, y): (Axis, Axis), points: impl Iterator<Item = (f64, f64)>) -> Markup {
    // An index is a whole number, so a cell is at least one wide.
    let step = |axis: &Axis, cells: f64| (axis.range.start, ((axis.range.end - axis.range.start) / cells).max(1.0));
    let ((left, width), (bottom, height)) = (step(&x, GRID.0), step(&y, GRID.1));
    let mut counts: BTreeMap<(u32, u32), u32> = BTreeMap::new();
    let cell = |value: f64, cells: f64| value.clamp(0.0, cells - 1.0) as u32;
    points.for_each(|(across, up)| {
        *counts.entry((cell((across - left) / width, GRID.0), cell((up - bottom) / height, GRID.1))).or_default() += 1
    });
    let most = f64::from(counts.values().copied().max().unwrap_or(1));
    let cells = counts.into_iter().map(|((column, row), count)| {
        let (across, up) = (left + f64::from(column) * width, bottom + f64::from(row) * height);
        (across..across + width, up..up + height, 1, 0.15 + 0.85 * f64::from(count) / most)
    });
    html! { figure { figcaption.note { (title) } (charts::cells((456, 216), x, y, cells)) } }
}

fn heat_maps(object: &Object, samples: &[&Sample]) -> Markup {
    let up_to = |end: u64, format| Axis { range: 0.0..end.max(1) as f64, labels: 5, format };
    let (bytes, whole) = (|offset: &f64| size(*offset as u64), |index: &f64| format!("{index:.0}"));
    let end = samples.iter().map(|sample| sample.offset.saturating_add(1)).fold(object.bytes, u64::max);
    let times = || samples.iter().map(|sample| sample.time_ns);
    let by_time = (charts::time_axis(times().min().unwrap_or(0)..times().max().unwrap_or(0)), up_to(end, &bytes));

    // An array of one dimension is folded into a square.
    let elements = end.div_ceil(object.element_bytes.max(1));
    let columns = if let [_, .., last] = object.dimensions[..] {
        last
    } else {
        elements.isqrt().checked_next_power_of_two().unwrap_or(1)
    }
    .max(1);
    let position = |sample: &&Sample| {
        let element = sample.offset / object.element_bytes.max(1);
        ((element % columns) as f64, (element / columns) as f64)
    };
    let title = match index(object, 0).len() {
        0 => format!("Bytes, folded into rows of {columns}"),
        1 => format!("Index, folded into rows of {columns}"),
        _ => "The last index across, and the others up".to_owned(),
    };
    html! { div.maps {
        (heat_map("Offset in the object, by time", by_time, samples.iter().map(|sample| (sample.time_ns as f64, sample.offset as f64))))
        (heat_map(&title, (up_to(columns, &whole), up_to(elements.div_ceil(columns), &whole)), samples.iter().map(position)))
    } }
}

pub fn render(memory: &Memory) -> Option<Markup> {
    let (total, objects) = (Some(memory.total()).filter(|&total| total > 0)?, memory.by_object());
    let share = |samples: u64| 100.0 * samples as f64 / total as f64;
    let has_latency = objects.iter().any(|(_, tally)| tally.mean_latency().is_some());
    let named = objects.iter().map(|(object, tally)| {
        let line = memory.by_line(Some(object)).first().map(|(place, _)| words::position(*place));
        (
            html! { (name(&object.name)) " " small { (words::notes(object)) "; most at " (line.unwrap_or_default()) } },
            tally.clone(),
        )
    });
    let unresolved = memory
        .unresolved()
        .into_iter()
        .map(|(obstacle, tally)| (html! { span.note { "Unresolved: " (obstacle) } }, tally));
    let rows = named.take(LISTED).chain(unresolved).map(|(label, tally)| {
        let latency =
            has_latency.then(|| tally.mean_latency().map_or(String::new(), |cycles| format!("{cycles:.0} cycles")));
        (
            html! { (bar("series1", share(tally.samples))) (label) },
            [format!("{:.1}%", share(tally.samples)), tally.samples.to_string()].into_iter().chain(latency).collect(),
        )
    });
    Some(html! {
        p.note { "Source: " (memory.source()) ". " @for source in &memory.sources { (words::meaning(*source)) } }
        (table(&["Object", "Share", "Samples", "Mean latency"][..3 + usize::from(has_latency)], rows))
        (left_out(objects.len().saturating_sub(LISTED)))
        @for line in memory.sharing.lines().into_iter().take(MAPPED) { pre.warning { (words::shared(memory, line)) } }
        @for (object, tally) in objects.iter().filter(|(object, _)| object.kind != "stack").take(MAPPED) {
            details open[share(tally.samples) >= 5.0] {
                summary { "Heat maps of " (name(&object.name)) }
                (heat_maps(object, &memory.samples.iter().filter(|sample| sample.object == object.id).collect::<Vec<_>>()))
            }
        }
    })
}
