//! How names and quantities are written for people.

use std::collections::HashSet;

use crate::{
    profile::{Profile, bench::Figure},
    terminal::plain,
};

const LONGEST_COMMAND: usize = 200;

/// The start of a name that is too long to read.
pub fn shortened(text: &str, longest: usize) -> String {
    let end = text.floor_char_boundary(longest);
    plain(&text[..end]) + if end < text.len() { "..." } else { "" }
}

/// What was recorded.
pub fn subject(profile: &Profile) -> String {
    let pids: HashSet<u32> = profile.processes.iter().map(|process| process.pid).collect();
    let command = profile.processes.first().map_or("no process", |process| &process.command);
    let others = match (pids.len(), profile.ranks().len()) {
        (0 | 1, _) => String::new(),
        _ if profile.has("bench") => String::new(),
        (processes, 0 | 1) => format!(" ({processes} processes)"),
        (processes, ranks) => format!(" ({processes} processes, {ranks} ranks)"),
    };
    shortened(command, LONGEST_COMMAND) + &others
}

/// A value with three digits, in the largest of `units` that it reaches.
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

/// The median, the relative standard deviation, the least and the most.
pub fn spread_of_runs(ns: Figure) -> [String; 4] {
    let [median, min, max] = [ns.median, ns.min, ns.max].map(|ns| time(ns as u64));
    [median, ns.deviation.map_or("-".to_owned(), |percent| format!("{percent:.1}%")), min, max]
}
