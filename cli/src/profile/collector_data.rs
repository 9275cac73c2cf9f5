//! What a profile asks of every collector's data, so that shared code need not know the collectors.

use std::collections::BTreeSet;

use rprofd_estimate::Histogram;
use rprofd_proto::v1::Warning;

use super::{
    batches::RelativeError,
    bench::{BenchItem, Runs},
    category::Category,
};

/// The accumulated records of one collector.
pub trait CollectorData {
    /// Whether the collector has measured nothing.
    fn is_empty(&self) -> bool;

    /// Returns the warnings that follow from the data. `collectors` names every collector that was recording.
    fn warnings(&self, collectors: &BTreeSet<String>) -> Vec<Warning>;

    /// Returns the time of the last event. A profile is at least this long, even if it was cut short.
    fn end_ns(&self) -> u64 {
        0
    }

    /// Returns the rows that the collector adds to a benchmark's report, with the rows of a category together.
    fn bench_items(&self, _runs: &Runs) -> Vec<BenchItem<'_>> {
        Vec::new()
    }

    /// Returns the times that `compare` sets against those of another profile.
    fn timings(&self) -> Vec<Timing<'_>> {
        Vec::new()
    }
}

/// Something that a collector timed. `compare` uses `total_ns / count`.
pub struct Timing<'a> {
    pub category: Category,
    pub name: &'a str,
    pub total_ns: u64,
    pub count: u64,
    pub histogram: Histogram,
    /// The error of the mean, if the recording is long enough to show how the mean changes over time.
    pub error: Option<RelativeError>,
}

/// Takes rows of (whether the warning applies, its kind, its message), and returns the warnings that apply.
pub fn applicable_warnings<const N: usize>(rows: [(bool, &str, String); N]) -> Vec<Warning> {
    rows.into_iter().filter(|(applies, ..)| *applies).map(|(_, kind, message)| Warning::new(kind, message)).collect()
}
