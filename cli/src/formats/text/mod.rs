//! The report for reading: a part for each collector, then the warnings.

mod bench;
mod causal;
pub mod comparison;
pub mod memory;
mod opencl;
mod samples;
mod trace;

use std::{collections::HashSet, io::IsTerminal};

pub use self::causal::describe_choice;
use crate::{
    profile::{Profile, ranks::Spread},
    terminal::plain,
};

const WIDTH: usize = 100;
const LONGEST_COMMAND: usize = 2 * WIDTH;

fn paragraph(text: &str, indent: &str) -> String {
    let width = if std::io::stdout().is_terminal() { textwrap::termwidth().min(WIDTH) } else { WIDTH };
    let options = textwrap::Options::new(width)
        .subsequent_indent(indent)
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(&plain(text), options) + "\n"
}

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

/// A table of how each of several times is spread over the ranks.
fn over_ranks<'a>(what: &str, rows: impl Iterator<Item = (&'a str, Spread)>) -> String {
    let row = |(name, spread): (&str, Spread)| {
        let [min, mean, max] = [spread.min, spread.mean, spread.max].map(time);
        format!(
            "{min:>9} {mean:>9} {max:>9} {:>9.1}% {:>8}  {}\n",
            spread.imbalance(),
            spread.slowest,
            shortened(name, WIDTH)
        )
    };
    let heading =
        format!("\n{what} over ranks\n{:>9} {:>9} {:>9} {:>10} {:>8}\n", "min", "mean", "max", "imbalance", "max rank");
    let rows: String = rows.map(row).collect();
    if rows.is_empty() { rows } else { heading + &rows }
}

pub fn render(profile: &Profile) -> String {
    let warnings = profile.warnings();
    let warnings = warnings.iter().map(|warning| paragraph(&format!("Warning: {}", warning.message), "  "));
    let is_bench = profile.has("bench");
    let parts = [
        profile.opencl.options.trace_queue.then(|| opencl::render_queues(&profile.opencl)),
        is_bench.then(|| bench::render(profile)),
        profile.has("sample").then(|| samples::render(profile)),
        (profile.has_spans() && !is_bench).then(|| trace::render(profile)),
        (profile.has("opencl") && !is_bench).then(|| opencl::render(profile)),
        profile.has("memory").then(|| memory::render(profile)),
        profile.has("causal").then(|| causal::render(profile)),
        Some(warnings.collect()),
    ];
    parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

/// Makes the advice and the warnings stand out on a terminal.
pub fn coloured(report: &str) -> String {
    let paint = |line: &str| match line.split_once(' ') {
        Some((word @ "Warning:", rest)) => format!("\x1b[1;33m{word}\x1b[0m {rest}"),
        Some((word @ ("Optimise" | "Next,"), rest)) => format!("\x1b[1;32m{word}\x1b[0m {rest}"),
        _ => line.to_owned(),
    };
    report.split_inclusive('\n').map(paint).collect()
}
