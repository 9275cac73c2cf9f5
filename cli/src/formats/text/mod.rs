//! The text report: a part for each collector, then the warnings.

mod bench;
mod causal;
pub mod comparison;
mod focus;
pub mod memory;
mod off_cpu;
mod opencl;
mod rows;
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
    check: |profile| profile.view.focus.as_ref().map_or(Ok(()), |name| focus::find(profile, name).map(drop)),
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
    let focus = profile.view.focus.as_ref().and_then(|name| focus::find(profile, name).ok());
    let mut parts = focus.map_or_else(|| collector_parts(profile), |name| vec![focus::render(profile, name)]);
    parts.push(warnings.collect());
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

/// Renders the part of each collector. A part's title is followed by a subject, and only the first names the targets.
fn collector_parts(profile: &Profile) -> Vec<String> {
    type Part = fn(&Profile, &str) -> String;
    let is_bench = profile.has_collector("bench");
    let parts: [(bool, Part); 7] = [
        (is_bench, bench::render),
        (profile.has_collector("sample"), samples::render),
        (profile.has_collector("off_cpu"), off_cpu::render),
        (profile.has_spans() && !is_bench, trace::render),
        (profile.has_collector("opencl") && !is_bench, opencl::render),
        (profile.has_collector("memory"), memory::render),
        (profile.has_collector("causal"), causal::render),
    ];
    let mut subject = format!(" of {}", describe_targets(profile));
    let parts = parts.into_iter().filter(|&(is_wanted, _)| is_wanted);
    let queues = profile.opencl.options.trace_queue.then(|| opencl::render_queues(&profile.opencl));
    queues.into_iter().chain(parts.map(|(_, render)| render(profile, &std::mem::take(&mut subject)))).collect()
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
