//! The data of an object's two heat maps, which `script/heat_map.js` draws.

use maud::{Markup, html};
use rprofd_proto::v1::memory::{Object, Sample};
use serde_json::{Value, json};

use crate::profile::memory::element_index;

const MAX_COLUMNS: u64 = 60;
const MAX_ROWS: u64 = 30;

/// A range of whole numbers, divided into cells of equal width.
struct Axis {
    /// `time`, `offset`, `column` or `row`, by which the script formats the numbers.
    unit: &'static str,
    first: u64,
    last: u64,
    step: u64,
}

impl Axis {
    fn new(unit: &'static str, first: u64, last: u64, max_cells: u64) -> Self {
        Self { unit, first, last, step: (last - first) / max_cells + 1 }
    }

    fn cell(&self, value: u64) -> usize {
        ((value.min(self.last) - self.first) / self.step) as usize
    }

    fn cells(&self) -> usize {
        self.cell(self.last) + 1
    }

    fn to_json(&self) -> Value {
        json!({ "unit": self.unit, "first": self.first, "last": self.last, "step": self.step, "cells": self.cells() })
    }
}

/// Counts `points` in a grid, row by row from the top left.
fn heat_map(title: &str, x: Axis, y: Axis, points: impl Iterator<Item = (u64, u64)>) -> Markup {
    let mut counts = vec![0u64; x.cells() * y.cells()];
    points.for_each(|(across, down)| counts[y.cell(down) * x.cells() + x.cell(across)] += 1);
    let data = json!({ "x": x.to_json(), "y": y.to_json(), "counts": counts });
    html! { figure.heat-map data-grid=(data.to_string()) { figcaption.note { (title) } } }
}

/// Renders an object's samples twice: by time and offset, and by array index.
pub fn render(object: &Object, samples: &[&Sample]) -> Markup {
    let last_offset = samples.iter().map(|sample| sample.offset).fold(object.bytes.saturating_sub(1), u64::max);
    let times = || samples.iter().map(|sample| sample.time_ns);
    let by_time = heat_map(
        "Offset in the object, by time",
        Axis::new("time", times().min().unwrap_or(0), times().max().unwrap_or(0), MAX_COLUMNS),
        Axis::new("offset", 0, last_offset, MAX_ROWS),
        samples.iter().map(|sample| (sample.time_ns, sample.offset)),
    );

    // An array of one dimension is folded into a square.
    let element_at = |offset: u64| offset / object.element_bytes.max(1);
    let columns = match object.dimensions[..] {
        [_, .., last] => last.max(1),
        _ => element_at(last_offset).saturating_add(1).isqrt().next_power_of_two(),
    };
    let title = match element_index(object, 0).len() {
        0 => format!("Bytes, folded into rows of {columns}"),
        1 => format!("Index, folded into rows of {columns}"),
        _ => "The last index across, and the others down".to_owned(),
    };
    let by_index = heat_map(
        &title,
        Axis::new("column", 0, columns - 1, MAX_COLUMNS),
        Axis::new("row", 0, element_at(last_offset) / columns, MAX_ROWS),
        samples.iter().map(|sample| element_at(sample.offset)).map(|element| (element % columns, element / columns)),
    );
    html! { div.maps { (by_time) (by_index) } }
}
