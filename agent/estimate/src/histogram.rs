//! A histogram of durations, from which percentiles are read.

use std::collections::BTreeMap;

use rprofd_shared::histogram::rounded;

/// The number of events of each duration. Durations are in nanoseconds, and are rounded by at most 2%, so there are
/// fewer than 2,048 buckets however many events there are.
#[derive(Clone, Debug, Default)]
pub struct Histogram(BTreeMap<u64, u64>);

impl Histogram {
    /// Adds durations, each with its number of events.
    pub fn add(&mut self, buckets: impl IntoIterator<Item = (u64, u64)>) {
        for (ns, count) in buckets.into_iter().filter(|&(_, count)| count != 0) {
            let sum = self.0.entry(rounded(ns)).or_default();
            *sum = sum.saturating_add(count);
        }
    }

    /// Returns each duration with its number of events, the shortest first.
    pub fn buckets(&self) -> impl Iterator<Item = (u64, u64)> {
        self.0.iter().map(|(&ns, &count)| (ns, count))
    }

    /// Returns the number of events.
    pub fn count(&self) -> u64 {
        self.0.values().fold(0, |sum, &count| sum.saturating_add(count))
    }

    /// Returns the shortest duration that `percent` of the events do not exceed, or zero if there are no events.
    pub fn percentile(&self, percent: u8) -> u64 {
        let rank = (self.0.values().map(|&count| u128::from(count)).sum::<u128>() * u128::from(percent)).div_ceil(100);
        let mut seen = 0;
        let reaches_rank = |&(_, count): &(u64, u64)| {
            seen += u128::from(count);
            seen >= rank
        };
        self.buckets().find(reaches_rank).map_or(0, |(ns, _)| ns)
    }

    /// Returns the 50th, 90th and 99th percentile, or `None` if there are no events.
    pub fn percentiles(&self) -> Option<[u64; 3]> {
        (!self.0.is_empty()).then(|| [50, 90, 99].map(|percent| self.percentile(percent)))
    }
}

impl FromIterator<(u64, u64)> for Histogram {
    fn from_iter<T: IntoIterator<Item = (u64, u64)>>(buckets: T) -> Self {
        let mut histogram = Self::default();
        histogram.add(buckets);
        histogram
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_the_duration_of_the_event_at_that_rank() {
        let mut histogram = Histogram::default();
        assert_eq!(histogram.percentile(50), 0);
        histogram.add([(10, 49), (30, 49), (20, 1), (40, 1)]);
        assert_eq!([49, 50, 51, 99, 100].map(|percent| histogram.percentile(percent)), [10, 20, 30, 30, 40]);
    }
}
