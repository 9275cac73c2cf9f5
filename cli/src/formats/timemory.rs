//! The call tree as timemory prints it: one table for wall-clock time, and one for peak RSS. Each row's label begins
//! with its MPI rank.

use comfy_table::{CellAlignment, Table};
use rprofd_proto::v1::trace::Tally;

use super::{Format, Renderer, require_data};
use crate::{
    profile::{Profile, Retention},
    terminal::escape_controls,
};

pub const FORMAT: Format = Format {
    name: "timemory",
    help: "A call tree, as timemory prints it",
    retention: Retention::TOTALS,
    check: |profile| require_data(profile.has_spans(), "--trace or --kokkos"),
    renderer: Renderer::Text(render),
};

const COLUMNS: [&str; 12] =
    ["LABEL", "COUNT", "DEPTH", "METRIC", "UNITS", "SUM", "MEAN", "MIN", "MAX", "VAR", "STDDEV", "% SELF"];
/// A comfy-table preset: borders of pipes and dashes, with no line between rows.
const TABLE_STYLE: &str = "||--|-|||    --||||";

/// Returns the cells from `SUM` to `% SELF`, with times in seconds.
fn wall_clock(tally: &Tally) -> Vec<String> {
    let (count, sum) = (tally.timed.max(1) as f64, tally.total_ns as f64 / 1e9);
    let variance = ((tally.squares_ns / 1e18 - sum * sum / count) / (count - 1.0).max(1.0)).max(0.0);
    let values = [sum, sum / count, tally.min_ns as f64 / 1e9, tally.max_ns as f64 / 1e9, variance, variance.sqrt()];
    let self_percent = format!("{:.1}", 100.0 * tally.self_ns as f64 / tally.total_ns.max(1) as f64);
    values.iter().map(|value| format!("{value:.6}")).chain([self_percent]).collect()
}

fn peak_rss(tally: &Tally) -> Vec<String> {
    vec![format!("{:.3}", tally.peak_rss_bytes as f64 / 1e6)]
}

fn render(profile: &Profile) -> String {
    let (trace, ranks) = (&profile.trace, profile.ranks());
    let call_trees = trace.call_trees(|pid| ranks.rank_of(pid));
    let table = |columns: &[&str], metric: &str, units: &str, values: fn(&Tally) -> Vec<String>| {
        let mut table = Table::new();
        table.load_preset(TABLE_STYLE).set_header(columns);
        for (rank, rows) in &call_trees {
            let tag = rank.map_or(if ranks.len() == 0 { "00" } else { "--" }.to_owned(), |rank| format!("{rank:02}"));
            for (node, tally) in rows {
                let depth = trace.tree.nodes[*node as usize].depth as usize;
                let branch = depth.checked_sub(1).map_or(String::new(), |above| "  ".repeat(above) + "|_");
                // A pipe in a name is replaced, because a parser would take it for the end of the column.
                let label = format!(
                    "|{tag}>>> {branch}{}",
                    escape_controls(&trace.span_at(*node).label).replace('|', "\u{a6}")
                );
                let cells = [label, tally.count.to_string(), depth.to_string(), metric.to_owned(), units.to_owned()];
                table.add_row(cells.into_iter().chain(values(tally)));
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
