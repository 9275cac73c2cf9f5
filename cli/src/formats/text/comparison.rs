//! The text output of `rprofctl compare`.

use rprofd_estimate::Estimate;

use super::{WIDTH, paragraph, shortened, time};
use crate::comparison::{Change, Comparison, PredictionCheck};

const MAX_ROWS: usize = 15;

/// Formats changes of one category. `changes` must not be empty.
fn table(changes: &[Change]) -> String {
    let title = changes[0].category.heading;
    let row = |change: &Change| {
        let (before, after) = (time(change.before_ns as u64), time(change.after_ns as u64));
        let margin = change.margin.map_or(String::new(), |margin| format!("\u{b1}{margin:.1}"));
        format!("{before:>9} {after:>9} {:>+8.1}% {margin:<6} {}\n", change.percent(), shortened(&change.name, WIDTH))
    };
    format!("{title}\n   before     after    change\n{}", changes.iter().take(MAX_ROWS).map(row).collect::<String>())
}

pub fn render(comparison: &Comparison) -> String {
    let tables = [&comparison.overall, &comparison.parts]
        .into_iter()
        .flat_map(|all| all.chunk_by(|one, other| one.category == other.category));
    let sentence =
        |PredictionCheck { code, point, speedup, predicted: Estimate { gain, low, high, .. }, obtained }: &PredictionCheck| {
            let text = format!(
                "{code} is about {speedup:.0}% faster. At {point}, the gain predicted for that was {gain:.1}% ({low:.1} to {high:.1}), \
             and the gain obtained is {obtained:.1}%."
            );
            paragraph(&text, "  ")
        };
    tables.map(table).chain(comparison.predictions.iter().map(sentence)).collect::<Vec<_>>().join("\n")
}
