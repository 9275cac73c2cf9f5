//! The benchmark part of the text report: the median and spread of each time over the runs.

use super::{
    WIDTH, paragraph,
    rows::{left_out, limit},
    run_statistics_cells, shortened,
};
use crate::profile::{Profile, bench::RunStatistics};

fn row(ns: RunStatistics, count: Option<f64>, name: &str) -> String {
    let [median, deviation, min, max] = run_statistics_cells(ns);
    let count = count.map_or(String::new(), |count| ((count * 2.0).round() / 2.0).to_string());
    format!("{median:>9} {deviation:>8} {min:>9} {max:>9} {count:>9}  {}\n", shortened(name, WIDTH))
}

pub fn render(profile: &Profile, subject: &str) -> String {
    let (runs, items) = (&profile.runs, profile.bench_items());
    let mut out = format!("Benchmark{subject}\n{} runs after {} dry\n", runs.durations.len(), runs.dry);
    let Some(duration) = runs.duration() else { return out };
    out += &format!("\n{:>9} {:>8} {:>9} {:>9} {:>9}\n", "median", "RSD", "min", "max", "count");
    out += &row(duration, None, "duration");
    for group in items.chunk_by(|one, other| one.category == other.category) {
        out += &format!("\n{}\n", group[0].category.heading);
        let shown = limit(profile, group.len());
        group.iter().take(shown).for_each(|item| out += &row(item.ns, item.count, item.name));
        out += &left_out(group.len().saturating_sub(shown));
    }
    if !items.is_empty() {
        out += "\n";
        out += &paragraph("Each time is the total in one run. RSD is the standard deviation over the mean.", "");
    }
    out
}
