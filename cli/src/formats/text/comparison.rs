//! What `compare` prints.

use rprofd_estimate::Estimate;

use super::{WIDTH, paragraph, shortened, time};
use crate::comparison::{Change, Comparison, Outcome};

const ROWS: usize = 15;

fn table(changes: &[Change], in_total: bool) -> String {
    let title = match changes[0].kind {
        "point" => "Time for each unit of progress",
        "run" => "Median of the runs",
        "recording" => "The whole recording",
        "span" => "Mean of each traced span",
        "opencl_call" => "Mean of each OpenCL call",
        "opencl_command" => "Median of each OpenCL command",
        _ if in_total => "Own CPU time",
        _ => "Own CPU time in each second",
    };
    let row = |change: &Change| {
        let (before, after) = (time(change.before_ns as u64), time(change.after_ns as u64));
        let margin = change.margin.map_or(String::new(), |margin| format!("\u{b1}{margin:.1}"));
        format!("{before:>9} {after:>9} {:>+8.1}% {margin:<6} {}\n", change.percent(), shortened(&change.name, WIDTH))
    };
    format!("{title}\n   before     after    change\n{}", changes.iter().take(ROWS).map(row).collect::<String>())
}

pub fn render(comparison: &Comparison) -> String {
    let tables = [&comparison.overall, &comparison.parts]
        .into_iter()
        .flat_map(|all| all.chunk_by(|one, other| one.kind == other.kind));
    let sentence =
        |Outcome { code, point, speedup, predicted: Estimate { gain, low, high, .. }, obtained }: &Outcome| {
            let text = format!(
                "{code} is about {speedup:.0}% faster. At {point}, the gain predicted for that was {gain:.1}% ({low:.1} to {high:.1}), \
             and the gain obtained is {obtained:.1}%."
            );
            paragraph(&text, "  ")
        };
    tables
        .map(|changes| table(changes, comparison.in_total))
        .chain(comparison.outcomes.iter().map(sentence))
        .collect::<Vec<_>>()
        .join("\n")
}
