//! Formats names, times and sizes for people to read.

use std::collections::HashSet;

use crate::{
    profile::{Profile, bench::RunStatistics},
    terminal::escape_controls,
};

const MAX_COMMAND_BYTES: usize = 200;

/// Returns `text` with control characters escaped, cut off with "..." if it is longer than `max_bytes`.
pub fn shortened(text: &str, max_bytes: usize) -> String {
    let end = text.floor_char_boundary(max_bytes);
    escape_controls(&text[..end]) + if end < text.len() { "..." } else { "" }
}

/// Describes what was recorded: the first command, and the number of processes and ranks if there are several.
pub fn describe_targets(profile: &Profile) -> String {
    let pids: HashSet<u32> = profile.processes.iter().map(|process| process.pid).collect();
    let command = profile.processes.first().map_or("no process", |process| &process.command);
    let others = match (pids.len(), profile.ranks().len()) {
        (0 | 1, _) => String::new(),
        _ if profile.has_collector("bench") => String::new(),
        (processes, 0 | 1) => format!(" ({processes} processes)"),
        (processes, ranks) => format!(" ({processes} processes, {ranks} ranks)"),
    };
    shortened(command, MAX_COMMAND_BYTES) + &others
}

/// Formats `value` to about three digits, in the largest of `units` that it reaches. Each unit is `step` times the one
/// before.
fn scaled(value: f64, step: f64, units: &[&str]) -> String {
    let power = (1..units.len()).take_while(|&power| value >= step.powi(power as i32)).count();
    let value = value / step.powi(power as i32);
    let decimals = if power == 0 || value >= 100.0 {
        0
    } else if value >= 10.0 {
        1
    } else {
        2
    };
    format!("{value:.decimals$} {}", units[power])
}

pub fn time(ns: u64) -> String {
    scaled(ns as f64, 1000.0, &["ns", "us", "ms", "s"])
}

pub fn size(bytes: u64) -> String {
    scaled(bytes as f64, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"])
}

/// Formats the median, relative standard deviation, minimum and maximum of a time over a benchmark's runs.
pub fn run_statistics_cells(ns: RunStatistics) -> [String; 4] {
    let [median, min, max] = [ns.median, ns.min, ns.max].map(|ns| time(ns as u64));
    [median, ns.deviation.map_or("-".to_owned(), |percent| format!("{percent:.1}%")), min, max]
}
