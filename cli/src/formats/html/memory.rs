//! The memory section of the page: the objects with the most samples, each with two heat maps.

use std::collections::BTreeMap;

use maud::{Markup, html};
use rprofd_proto::v1::memory::{Object, Sample};

use super::{
    bar,
    charts::{self, Axis},
    name, omitted_note, percent_of, table,
};
use crate::{
    formats::{humanise::size, text},
    profile::memory::{Memory, element_index},
};

/// The most objects in the table.
const MAX_LISTED: usize = 15;
/// The most objects that get heat maps, and the most shared cache lines that are described.
const MAX_DETAILED: usize = 10;
const HEAT_MAP_COLUMNS: f64 = 60.0;
const HEAT_MAP_ROWS: f64 = 30.0;

/// Renders the density of `points` as a grid of shaded cells.
fn heat_map(title: &str, (x, y): (Axis, Axis), points: impl Iterator<Item = (f64, f64)>) -> Markup {
    // Indices are whole numbers, so a cell is at least one unit wide.
    let step = |axis: &Axis, cells: f64| (axis.range.start, ((axis.range.end - axis.range.start) / cells).max(1.0));
    let ((left, width), (bottom, height)) = (step(&x, HEAT_MAP_COLUMNS), step(&y, HEAT_MAP_ROWS));
    let mut counts: BTreeMap<(u32, u32), u32> = BTreeMap::new();
    let cell = |value: f64, cells: f64| value.clamp(0.0, cells - 1.0) as u32;
    points.for_each(|(across, up)| {
        *counts
            .entry((cell((across - left) / width, HEAT_MAP_COLUMNS), cell((up - bottom) / height, HEAT_MAP_ROWS)))
            .or_default() += 1
    });
    let max_count = f64::from(counts.values().copied().max().unwrap_or(1));
    let cells = counts.into_iter().map(|((column, row), count)| {
        let (across, up) = (left + f64::from(column) * width, bottom + f64::from(row) * height);
        (across..across + width, up..up + height, 1, 0.15 + 0.85 * f64::from(count) / max_count)
    });
    html! { figure { figcaption.note { (title) } (charts::cells((456, 216), x, y, cells)) } }
}

/// Renders an object's samples twice: by time and offset, and by array index.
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
    let grid_position = |sample: &&Sample| {
        let element = sample.offset / object.element_bytes.max(1);
        ((element % columns) as f64, (element / columns) as f64)
    };
    let title = match element_index(object, 0).len() {
        0 => format!("Bytes, folded into rows of {columns}"),
        1 => format!("Index, folded into rows of {columns}"),
        _ => "The last index across, and the others up".to_owned(),
    };
    html! { div.maps {
        (heat_map("Offset in the object, by time", by_time, samples.iter().map(|sample| (sample.time_ns as f64, sample.offset as f64))))
        (heat_map(&title, (up_to(columns, &whole), up_to(elements.div_ceil(columns), &whole)), samples.iter().map(grid_position)))
    } }
}

/// Names the object with the most samples.
pub fn finding(memory: &Memory) -> Option<Markup> {
    let (top, totals) = memory.by_object().into_iter().next()?;
    Some(
        html! { (name(&top.name)) " has the most memory samples: " b { (percent_of(totals.samples, memory.total())) } "." },
    )
}

/// Names the object of the most written cache line that is falsely shared.
pub fn false_sharing_finding(memory: &Memory) -> Option<Markup> {
    let (_, line) = memory.sharing.lines().into_iter().find(|(_, line)| line.is_false_sharing())?;
    Some(
        html! { "Threads " b { "falsely share" } " a cache line of " (name(&memory.objects[line.object as usize].name)) "." },
    )
}

pub fn render(memory: &Memory) -> Option<Markup> {
    let (total, objects) = (Some(memory.total()).filter(|&total| total > 0)?, memory.by_object());
    let share = |samples: u64| 100.0 * samples as f64 / total as f64;
    let has_latency = objects.iter().any(|(_, totals)| totals.mean_latency().is_some());
    let named = objects.iter().map(|(object, totals)| {
        let line = memory.by_line(Some(object)).first().map(|(location, _)| text::memory::format_location(*location));
        (
            html! { (name(&object.name)) " " small { (text::memory::describe_object(object)) "; most at " (line.unwrap_or_default()) } },
            totals.clone(),
        )
    });
    let unresolved = memory
        .unresolved()
        .into_iter()
        .map(|(obstacle, totals)| (html! { span.note { "Unresolved: " (obstacle) } }, totals));
    let rows = named.take(MAX_LISTED).chain(unresolved).map(|(label, totals)| {
        let latency =
            has_latency.then(|| totals.mean_latency().map_or(String::new(), |cycles| format!("{cycles:.0} cycles")));
        (
            html! { (bar("series1", share(totals.samples))) (label) },
            [format!("{:.1}%", share(totals.samples)), totals.samples.to_string()].into_iter().chain(latency).collect(),
        )
    });
    Some(html! {
        p.note { "Source: " (memory.source()) ". " @for source in &memory.sources { (text::memory::describe_source(*source)) } }
        (table(&["Object", "Share", "Samples", "Mean latency"][..3 + usize::from(has_latency)], rows))
        (omitted_note(objects.len().saturating_sub(MAX_LISTED)))
        @for line in memory.sharing.lines().into_iter().take(MAX_DETAILED) { pre.warning { (text::memory::describe_sharing(memory, line)) } }
        @for (object, totals) in objects.iter().filter(|(object, _)| object.kind != "stack").take(MAX_DETAILED) {
            details open[share(totals.samples) >= 5.0] {
                summary { "Heat maps of " (name(&object.name)) }
                (heat_maps(object, &memory.samples.iter().filter(|sample| sample.object == object.id).collect::<Vec<_>>()))
            }
        }
    })
}
