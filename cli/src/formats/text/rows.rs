//! What all tables of the text report share: how many rows they show, and the cells for shares and percentiles.

use super::time;
use crate::profile::Profile;

/// The heading of [`percentile_cells`].
pub const PERCENTILE_HEADING: &str = "      p50       p90       p99";

/// The most rows of a table that shows `default` of them unless `--top` is given.
pub fn limit(profile: &Profile, default: usize) -> usize {
    profile.view.top.unwrap_or(default)
}

pub fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

/// Whether a share is more than 0.0% as it is printed. A row with a smaller share is left out.
pub fn is_visible(part: u64, whole: u64) -> bool {
    percent(part, whole) >= 0.05
}

/// The line that ends a table from which `count` rows are left out.
pub fn left_out(count: usize) -> String {
    if count == 0 { String::new() } else { format!("and {count} more, which --format json lists\n") }
}

pub fn percentile_cells(percentiles: Option<[u64; 3]>) -> String {
    let [p50, p90, p99] = percentiles.map_or_else(|| ["-"; 3].map(String::from), |all| all.map(time));
    format!("{p50:>9} {p90:>9} {p99:>9}")
}
