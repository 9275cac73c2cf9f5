//! Measures how much time the union of many intervals covers, in bounded memory. The intervals may arrive somewhat out
//! of order.

/// How many disjoint intervals are kept when they are merged. Beyond this number, the earliest are evicted.
const MAX_INTERVALS: usize = 1 << 16;

#[derive(Default)]
pub struct IntervalUnion {
    /// The start and the end of each kept interval. They are merged only now and then, since most come in order, and
    /// sorting those costs far less than keeping a tree.
    intervals: Vec<(u64, u64)>,
    /// The end of the last evicted interval. The part of a new interval that lies before this time is ignored.
    evicted_until: u64,
    evicted_ns: u64,
    first_start: Option<u64>,
    last_end: u64,
    /// Whether an interval began before `evicted_until`, so that [`Self::covered_ns`] may be too low.
    pub has_truncated: bool,
}

/// Sorts intervals, and joins those that overlap or touch.
fn merge(intervals: &mut Vec<(u64, u64)>) {
    intervals.sort();
    intervals.dedup_by(|&mut (start, end), (_, earlier_end)| {
        let overlaps = start <= *earlier_end;
        if overlaps {
            *earlier_end = end.max(*earlier_end);
        }
        overlaps
    });
}

impl IntervalUnion {
    pub fn add(&mut self, start: u64, end: u64) {
        self.first_start = Some(self.first_start.map_or(start, |first_start| first_start.min(start)));
        self.last_end = self.last_end.max(end);
        self.has_truncated |= start < self.evicted_until;
        self.intervals.push((start.max(self.evicted_until), end.max(self.evicted_until)));
        if self.intervals.len() == 2 * MAX_INTERVALS {
            merge(&mut self.intervals);
            for (start, end) in self.intervals.drain(..self.intervals.len().saturating_sub(MAX_INTERVALS)) {
                (self.evicted_until, self.evicted_ns) = (end, self.evicted_ns + (end - start));
            }
        }
    }

    pub fn covered_ns(&self) -> u64 {
        let mut intervals = self.intervals.clone();
        merge(&mut intervals);
        self.evicted_ns + intervals.iter().map(|(start, end)| end - start).sum::<u64>()
    }

    pub fn end(&self) -> u64 {
        self.last_end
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

    #[test]
    fn evicted_intervals_still_count_and_one_that_comes_too_late_is_noted() {
        let (mut union, count) = (IntervalUnion::default(), 3 * MAX_INTERVALS as u64);
        (0..count).for_each(|index| union.add(10 * index, 10 * index + 3));
        assert_eq!((union.covered_ns(), union.has_truncated), (3 * count, false));
        union.add(4, 6);
        assert_eq!((union.covered_ns(), union.has_truncated), (3 * count, true));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(11), ..Default::default() })]

        #[test]
        fn overlaps_count_once(intervals in prop::collection::vec((0..200u64, 0..20u64), 0..40)) {
            let mut union = IntervalUnion::default();
            intervals.iter().for_each(|&(start, len)| union.add(start, start + len));
            let is_covered = |time: &u64| intervals.iter().any(|&(start, len)| (start..start + len).contains(time));
            prop_assert_eq!(union.covered_ns(), (0..220).filter(is_covered).count() as u64);
        }
    }
}
