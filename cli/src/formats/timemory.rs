//! The call tree in the tables of timemory: one for the wall clock, one for peak RSS. The tag of a row is its rank.

use comfy_table::{CellAlignment, Table};
use rprofd_proto::v1::trace::Tally;

use crate::{profile::Profile, terminal::plain};

const COLUMNS: [&str; 12] =
    ["LABEL", "COUNT", "DEPTH", "METRIC", "UNITS", "SUM", "MEAN", "MIN", "MAX", "VAR", "STDDEV", "% SELF"];
/// Pipes and dashes, with no line between rows.
const STYLE: &str = "||--|-|||    --||||";

fn wall_clock(tally: &Tally) -> Vec<String> {
    let (count, sum) = (tally.timed.max(1) as f64, tally.total_ns as f64 / 1e9);
    let variance = ((tally.squares_ns / 1e18 - sum * sum / count) / (count - 1.0).max(1.0)).max(0.0);
    let figures = [sum, sum / count, tally.min_ns as f64 / 1e9, tally.max_ns as f64 / 1e9, variance, variance.sqrt()];
    let own = format!("{:.1}", 100.0 * tally.self_ns as f64 / tally.total_ns.max(1) as f64);
    figures.iter().map(|figure| format!("{figure:.6}")).chain([own]).collect()
}

fn peak_rss(tally: &Tally) -> Vec<String> {
    vec![format!("{:.3}", tally.peak_rss_bytes as f64 / 1e6)]
}

pub fn render(profile: &Profile) -> String {
    let (trace, ranks) = (&profile.trace, profile.ranks());
    let outlines = trace.outlines(|pid| ranks.of(pid));
    let table = |columns: &[&str], metric: &str, units: &str, figures: fn(&Tally) -> Vec<String>| {
        let mut table = Table::new();
        table.load_preset(STYLE).set_header(columns);
        for (rank, rows) in &outlines {
            let tag = rank.map_or(if ranks.len() == 0 { "00" } else { "--" }.to_owned(), |rank| format!("{rank:02}"));
            for (node, tally) in rows {
                let depth = trace.tree.nodes[*node as usize].depth as usize;
                let branch = depth.checked_sub(1).map_or(String::new(), |above| "  ".repeat(above) + "|_");
                // A pipe in a name would pass for the end of its column.
                let label = format!("|{tag}>>> {branch}{}", plain(&trace.span_at(*node).label).replace('|', "\u{a6}"));
                let cells = [label, tally.count.to_string(), depth.to_string(), metric.to_owned(), units.to_owned()];
                table.add_row(cells.into_iter().chain(figures(tally)));
            }
        }
        table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
        table
    };
    let memory_columns = [&COLUMNS[..5], &["MAX"]].concat();
    format!(
        "{}\n\n{}\n",
        table(&COLUMNS, "wall_clock", "sec", wall_clock),
        table(&memory_columns, "peak_rss", "MB", peak_rss)
    )
}
