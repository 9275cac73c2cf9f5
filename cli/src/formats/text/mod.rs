//! The text report: a part for each collector, then the warnings.

mod bench;
mod causal;
pub mod comparison;
pub mod memory;
mod off_cpu;
mod opencl;
mod samples;
mod trace;

use std::io::IsTerminal;

use anstyle::AnsiColor;

pub use self::causal::{describe_code, describe_extent, describe_overhead, describe_untested_waits, rate};
use super::{
    Format, Renderer,
    humanise::{describe_targets, run_statistics_cells, shortened, size, time},
};
use crate::{
    profile::{Profile, Retention, ranks::Spread},
    terminal::escape_controls,
};

pub const FORMAT: Format = Format {
    name: "text",
    help: "For reading",
    retention: Retention::TOTALS,
    check: |_| Ok(()),
    renderer: Renderer::ColouredText { render, colour: add_colours },
};

/// The width to which paragraphs are wrapped and names are cut.
const WIDTH: usize = 100;

/// Wraps `text` to [`WIDTH`] or a narrower terminal, with `indent` before every line but the first.
fn paragraph(text: &str, indent: &str) -> String {
    let width = if std::io::stdout().is_terminal() { textwrap::termwidth().min(WIDTH) } else { WIDTH };
    let options = textwrap::Options::new(width)
        .subsequent_indent(indent)
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(&escape_controls(text), options) + "\n"
}

/// Formats a table of how each time in `rows` is spread over the MPI ranks. Returns an empty string for no rows.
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

fn render(profile: &Profile) -> String {
    let warnings = profile.warnings();
    let warnings = warnings.iter().map(|warning| paragraph(&format!("Warning: {}", warning.message), "  "));
    let is_bench = profile.has_collector("bench");
    let parts = [
        profile.opencl.options.trace_queue.then(|| opencl::render_queues(&profile.opencl)),
        is_bench.then(|| bench::render(profile)),
        profile.has_collector("sample").then(|| samples::render(profile)),
        profile.has_collector("off_cpu").then(|| off_cpu::render(profile)),
        (profile.has_spans() && !is_bench).then(|| trace::render(profile)),
        (profile.has_collector("opencl") && !is_bench).then(|| opencl::render(profile)),
        profile.has_collector("memory").then(|| memory::render(profile)),
        profile.has_collector("causal").then(|| causal::render(profile)),
        Some(warnings.collect()),
    ];
    parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

/// Colours the first word of the advice and of the warnings, so that they stand out on a terminal.
fn add_colours(report: &str) -> String {
    let paint = |line: &str| {
        let (word, rest) = line.split_once(' ').unwrap_or_default();
        let style = match word {
            "Warning:" => AnsiColor::Yellow.on_default().bold(),
            "Optimise" | "Next," => AnsiColor::Green.on_default().bold(),
            _ => return line.to_owned(),
        };
        format!("{style}{word}{style:#} {rest}")
    };
    report.split_inclusive('\n').map(paint).collect()
}
