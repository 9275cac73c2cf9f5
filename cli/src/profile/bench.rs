//! The runs of a benchmark, and the median and spread of everything that was timed in them.

use std::collections::BTreeMap;

use rprofd_proto::v1::Run;
use statrs::statistics::{Data, Median, Statistics};

use super::category::Category;

/// The count and total time of each timed item, such as a span, in each run.
#[derive(Default)]
pub struct RunTotals {
    /// The count and the nanoseconds, by item id and then by run number.
    by_item: BTreeMap<u32, BTreeMap<u32, (u64, u64)>>,
}

impl RunTotals {
    /// Adds to an item's totals in one run. Run number zero means "outside any run", and is ignored.
    pub fn add(&mut self, item: u32, run: u32, count: u64, ns: u64) {
        if run != 0 {
            let (total_count, total_ns) = self.by_item.entry(item).or_default().entry(run).or_default();
            *total_count = total_count.saturating_add(count);
            *total_ns = total_ns.saturating_add(ns);
        }
    }

    /// Returns a row for each item that occurred in a measured run: by category, and then the longest first.
    /// `describe` gives the category and name for an item id.
    pub fn items<'a>(&self, runs: &Runs, describe: impl Fn(u32) -> (Category, &'a str)) -> Vec<BenchItem<'a>> {
        let item = |(&id, by_run): (&u32, &BTreeMap<u32, (u64, u64)>)| {
            let in_run = |run: u32| by_run.get(&run).copied().unwrap_or_default();
            let count = runs.statistics(|run| in_run(run).0).filter(|count| count.max > 0.0)?;
            let (category, name) = describe(id);
            Some(BenchItem { category, name, count: Some(count.median), ns: runs.statistics(|run| in_run(run).1)? })
        };
        let mut items: Vec<BenchItem> = self.by_item.iter().filter_map(item).collect();
        items.sort_by(|a, b| a.category.cmp(&b.category).then(b.ns.median.total_cmp(&a.ns.median)));
        items
    }
}

/// The runs of all the benchmarks in a profile.
#[derive(Default)]
pub struct Runs {
    /// The duration of each measured run in nanoseconds, by run number.
    pub durations: BTreeMap<u32, u64>,
    /// The number of dry runs.
    pub dry: u64,
    /// The highest run number in earlier recordings.
    number_offset: u32,
    /// The highest run number so far.
    highest_number: u32,
}

impl Runs {
    /// Notes that a further recording begins, whose runs are numbered from one again.
    pub fn start_recording(&mut self) {
        self.number_offset = self.highest_number;
    }

    /// Translates a recorded run number into one past the runs of earlier recordings. Zero, for no run, stays zero.
    pub fn renumber(&mut self, number: &mut u32) {
        if *number != 0 {
            *number = number.saturating_add(self.number_offset);
            self.highest_number = self.highest_number.max(*number);
        }
    }

    pub fn add(&mut self, mut run: Run) {
        self.renumber(&mut run.number);
        if run.dry {
            self.dry += 1;
        } else {
            self.durations.insert(run.number, run.duration_ns);
        }
    }

    /// Returns the statistics of a value over the measured runs, or `None` if there is no such run.
    pub fn statistics(&self, value_in_run: impl Fn(u32) -> u64) -> Option<RunStatistics> {
        RunStatistics::of(self.durations.keys().copied().map(value_in_run))
    }

    /// Returns the statistics of the runs' durations, or `None` if no run was measured.
    pub fn duration(&self) -> Option<RunStatistics> {
        RunStatistics::of(self.durations.values().copied())
    }
}

/// The median and spread of one value over the runs.
#[derive(Clone, Copy)]
pub struct RunStatistics {
    pub median: f64,
    /// The sample standard deviation, in percent of the mean. `None` with fewer than two runs.
    pub deviation: Option<f64>,
    pub min: f64,
    pub max: f64,
}

impl RunStatistics {
    fn of(values: impl Iterator<Item = u64>) -> Option<Self> {
        let values: Vec<f64> = values.map(|value| value as f64).collect();
        let (min, max) = (Statistics::min(&values), Statistics::max(&values));
        let deviation =
            (values.len() > 1).then(|| 100.0 * (&values).std_dev() / (&values).mean().max(f64::MIN_POSITIVE));
        (!values.is_empty()).then(|| Self { median: Data::new(values).median(), deviation, min, max })
    }
}

/// One row of a benchmark's report: something that was timed. It counts as zero in a run in which it did not occur.
pub struct BenchItem<'a> {
    pub category: Category,
    pub name: &'a str,
    /// The median number of occurrences in a run. `None` for a time that has no count, such as a device's idle time.
    pub count: Option<f64>,
    /// The item's total time in one run.
    pub ns: RunStatistics,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_of_an_even_count_is_the_mean_of_the_middle_two() {
        let statistics = RunStatistics::of([40, 10, 1000, 20].into_iter()).unwrap();
        assert!((statistics.median - 30.0).abs() < 1e-9 && (statistics.deviation.unwrap() - 182.6).abs() < 0.1);
        assert!(RunStatistics::of([7].into_iter()).is_some_and(|one| one.median == 7.0 && one.deviation.is_none()));
    }
}
