//! Tables, which `script/tables.js` lets the reader sort and filter.

use maud::{Markup, html};

use super::markup::{bar, omitted_note, share, short_name};
use crate::formats::humanise::{size, time};

/// The most rows that a table has.
pub const MAX_ROWS: usize = 300;

pub enum Cell {
    /// A figure as it is shown, and the number by which it is sorted.
    Number(Markup, f64),
    Text(Markup),
    Chart(Markup),
    /// A column that has only empty cells is left out.
    Empty,
}

impl Cell {
    pub fn number(text: String, value: f64) -> Self {
        Self::Number(html! { (text) }, value)
    }

    pub fn count(count: u64) -> Self {
        Self::number(count.to_string(), count as f64)
    }

    pub fn time(ns: u64) -> Self {
        Self::number(time(ns), ns as f64)
    }

    /// An amount of memory. The cell is empty for zero bytes.
    pub fn size(bytes: u64) -> Self {
        if bytes == 0 { Self::Empty } else { Self::number(size(bytes), bytes as f64) }
    }

    pub fn percent(percent: f64) -> Self {
        Self::number(share(percent), percent)
    }

    /// A percentage with a bar.
    pub fn share(percent: f64) -> Self {
        Self::Number(html! { (share(percent)) (bar("series0", percent)) }, percent)
    }

    pub fn text(text: &str) -> Self {
        if text.is_empty() { Self::Empty } else { Self::Text(html! { (short_name(text)) }) }
    }
}

impl From<Option<Cell>> for Cell {
    fn from(cell: Option<Cell>) -> Self {
        cell.unwrap_or(Self::Empty)
    }
}

/// Renders the first [`MAX_ROWS`] rows, and says how many more there are. The first column names the row.
pub fn table(
    id: &str,
    columns: &[&str],
    rows: impl IntoIterator<Item = Vec<Cell>, IntoIter: ExactSizeIterator>,
) -> Markup {
    let rows = rows.into_iter();
    let omitted = rows.len().saturating_sub(MAX_ROWS);
    html! { (tree_table(id, columns, rows.take(MAX_ROWS).map(|cells| (0, cells)).collect())) (omitted_note(omitted)) }
}

/// Renders the nodes of a tree, which are given in preorder with their depths. Renders nothing for no rows.
pub fn tree_table(id: &str, columns: &[&str], rows: Vec<(u32, Vec<Cell>)>) -> Markup {
    let kind_of = |column: usize| {
        rows.iter().find_map(|(_, cells)| match cells[column] {
            Cell::Number(..) => Some("number"),
            Cell::Text(_) => Some("text"),
            Cell::Chart(_) => Some("chart"),
            Cell::Empty => None,
        })
    };
    let used: Vec<(usize, &str)> = (0..columns.len()).filter_map(|column| Some((column, kind_of(column)?))).collect();
    html! { @if !rows.is_empty() { table.data id=(id) {
        thead { tr { @for &(column, kind) in &used { th class=(kind) scope="col" { (columns[column]) } } } }
        tbody { @for (depth, cells) in &rows {
            tr data-depth=[(*depth > 0).then_some(depth)] { @for &(column, _) in &used {
                @match &cells[column] {
                    Cell::Number(content, value) => td data-value=(value) { (content) },
                    Cell::Text(content) => td.text { (content) },
                    Cell::Chart(content) => td.chart { (content) },
                    Cell::Empty => td {},
                }
            } }
        } }
    } } }
}
