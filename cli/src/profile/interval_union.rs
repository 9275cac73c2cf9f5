//! Measures how much time the union of many intervals covers, in bounded memory. The intervals may arrive somewhat out
//! of order.

use std::collections::BTreeMap;

/// How many disjoint intervals are kept. Beyond this number, the earliest are evicted.
const MAX_INTERVALS: usize = 1 << 16;

#[derive(Default)]
pub struct IntervalUnion {
    /// The end of each kept interval, by its start. No two intervals overlap or touch.
    intervals: BTreeMap<u64, u64>,
    /// The end of the last evicted interval. The part of a new interval that lies before this time is ignored.
    evicted_until: u64,
    first_start: Option<u64>,
    pub covered_ns: u64,
    /// Whether an interval began before `evicted_until`, so that `covered_ns` may be too low.
    pub has_truncated: bool,
}

impl IntervalUnion {
    pub fn add(&mut self, start: u64, end: u64) {
        self.first_start = Some(self.first_start.map_or(start, |first_start| first_start.min(start)));
        self.has_truncated |= start < self.evicted_until;
        let (mut start, mut end) = (start.max(self.evicted_until), end.max(self.evicted_until));
        while let Some((&from, &to)) = self.intervals.range(..=end).next_back().filter(|&(_, &to)| to >= start) {
            self.intervals.remove(&from);
            self.covered_ns -= to - from;
            (start, end) = (start.min(from), end.max(to));
        }
        self.intervals.insert(start, end);
        self.covered_ns += end - start;
        if self.intervals.len() > MAX_INTERVALS {
            self.evicted_until = self.intervals.pop_first().map_or(0, |(_, end)| end);
        }
    }

    pub fn end(&self) -> u64 {
        self.intervals.last_key_value().map_or(0, |(_, &end)| end)
    }

    /// Returns the time from the earliest start to the latest end, gaps included.
    pub fn span_ns(&self) -> u64 {
        self.end().saturating_sub(self.first_start.unwrap_or(0))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(11), ..Default::default() })]

        #[test]
        fn overlaps_count_once(intervals in prop::collection::vec((0..200u64, 0..20u64), 0..40)) {
            let mut union = IntervalUnion::default();
            intervals.iter().for_each(|&(start, len)| union.add(start, start + len));
            let is_covered = |time: &u64| intervals.iter().any(|&(start, len)| (start..start + len).contains(time));
            prop_assert_eq!(union.covered_ns, (0..220).filter(is_covered).count() as u64);
        }
    }
}
