//! The text output of `rprofctl compare`: the overall change, the prediction for it, and the parts that stand out.

use rprofd_estimate::Estimate;

use super::{WIDTH, paragraph, rows::left_out, shortened, time};
use crate::comparison::{Change, Comparison, PredictionCheck};

/// The most rows of one category, and the most predictions, without `--all`.
const MAX_ROWS: usize = 15;
const MAX_PREDICTIONS: usize = 3;

fn cells(before_ns: f64, after_ns: f64) -> String {
    let percent = 100.0 * (after_ns / before_ns.max(f64::MIN_POSITIVE) - 1.0);
    format!("{:>9} {:>9} {percent:>+8.1}%", time(before_ns as u64), time(after_ns as u64))
}

fn row(change: &Change) -> String {
    let margin = change.margin().map_or(String::new(), |margin| format!("\u{b1}{margin:.1}"));
    let verdict = match change.margin() {
        _ if change.stands_out => "",
        Some(_) => "  (may be noise)",
        None => "  (its noise is not known)",
    };
    let name = shortened(&change.name, WIDTH);
    let mut out = format!("{} {margin:<6} {name}{verdict}\n", cells(change.before_ns, change.after_ns));
    if let [Some(before), Some(after)] = change.percentiles {
        for (index, name) in ["p50", "p90", "p99"].into_iter().enumerate().filter(|&(index, _)| before[index] > 0) {
            out += &format!("{} {:8} {name}\n", cells(before[index] as f64, after[index] as f64), "");
        }
    }
    out
}

/// Formats a table for each category.
fn tables(changes: &[&Change], max_rows: usize) -> Vec<String> {
    let table = |changes: &[&Change]| {
        let rows: String = changes.iter().take(max_rows).map(|change| row(change)).collect();
        let more = left_out(changes.len().saturating_sub(max_rows));
        format!("{}\n   before     after    change\n{rows}{more}", changes[0].category.heading)
    };
    changes.chunk_by(|one, other| one.category == other.category).map(table).collect()
}

fn sentence(check: &PredictionCheck) -> String {
    let PredictionCheck { code, point, speedup, predicted: Estimate { gain, low, high, .. }, obtained } = check;
    let text = format!(
        "{code} is about {speedup:.0}% faster. At {point}, the gain predicted for that was {gain:.1}% ({low:.1} to \
         {high:.1}), and the gain obtained is {obtained:.1}%."
    );
    paragraph(&text, "  ")
}

/// With `shows_all`, the parts that do not stand out from noise are listed too.
pub fn render(comparison: &Comparison, shows_all: bool) -> String {
    let limit = |default: usize| if shows_all { usize::MAX } else { default };
    let Comparison { overall, parts, predictions, .. } = comparison;
    let mut blocks = tables(&overall.iter().collect::<Vec<_>>(), usize::MAX);
    blocks.extend(predictions.iter().take(limit(MAX_PREDICTIONS)).map(sentence));
    let shown: Vec<&Change> = parts.iter().filter(|change| shows_all || change.stands_out).collect();
    blocks.extend(tables(&shown, limit(MAX_ROWS)));
    if shown.len() < parts.len() {
        let (other, count) = (if shown.is_empty() { "" } else { " other" }, parts.len() - shown.len());
        blocks.push(format!("No{other} part of the program stands out from noise; --all lists {count} more.\n"));
    }
    blocks.join("\n")
}
