//! Distributions of durations: their percentiles, and the histograms that `script/bars.js` draws.

use maud::{Markup, html};
use rprofd_estimate::Histogram;
use serde_json::json;

use super::table::Cell;

/// The titles of the columns that [`cells`] fills.
pub const COLUMNS: [&str; 4] = ["p50", "p90", "p99", "Histogram"];
const BINS_IN_TABLE: usize = 20;
/// A bin ends at least this many times later than it begins, so that it is wider than a bucket of a [`Histogram`].
const MIN_BIN_RATIO: f64 = 1.1;

/// Divides a histogram into at most `max_bins` bins of equal width on a logarithmic scale. A bin is its shortest and
/// longest duration, and its count.
fn bins(histogram: &Histogram, max_bins: usize) -> Option<Vec<(u64, u64, u64)>> {
    let (shortest, longest) = (histogram.buckets().next()?.0, histogram.buckets().last()?.0);
    let log = |ns: u64| (ns.max(1) as f64).ln();
    let range = log(longest) - log(shortest);
    let count = ((range / MIN_BIN_RATIO.ln()) as usize).clamp(1, max_bins);
    let edge = |bin: usize| match bin {
        0 => shortest,
        _ if bin == count => longest,
        _ => (log(shortest) + range * bin as f64 / count as f64).exp().round() as u64,
    };
    let mut bins: Vec<_> = (0..count).map(|bin| (edge(bin), edge(bin + 1), 0u64)).collect();
    for (ns, events) in histogram.buckets() {
        let bin = bins.partition_point(|&(_, end, _)| end <= ns).min(count - 1);
        bins[bin].2 = bins[bin].2.saturating_add(events);
    }
    Some(bins)
}

/// Renders a histogram, or returns `None` if it is empty.
pub fn chart(histogram: &Histogram, max_bins: usize) -> Option<Markup> {
    Some(html! { div.bars data-histogram=(json!(bins(histogram, max_bins)?).to_string()) {} })
}

/// Returns the cells of [`COLUMNS`]. They are empty if the durations are not known.
pub fn cells(percentiles: Option<[u64; 3]>, histogram: &Histogram) -> [Cell; 4] {
    let [p50, p90, p99] = [0, 1, 2].map(|index| percentiles.map(|ns| Cell::time(ns[index])).into());
    [p50, p90, p99, chart(histogram, BINS_IN_TABLE).map(Cell::Chart).into()]
}
