//! How much time a set of intervals covers, in bounded memory. They may come somewhat out of order.

use std::collections::BTreeMap;

/// Of the separate stretches, so many of the latest are kept. An interval that comes later still is cut off at those.
const KEPT: usize = 1 << 16;

#[derive(Default)]
pub struct Busy {
    /// From start to end. None touches another.
    stretches: BTreeMap<u64, u64>,
    /// The end of the last one that is no longer kept.
    horizon: u64,
    first: Option<u64>,
    pub covered_ns: u64,
    pub has_cut: bool,
}

impl Busy {
    pub fn add(&mut self, start: u64, end: u64) {
        self.first = Some(self.first.map_or(start, |first| first.min(start)));
        self.has_cut |= start < self.horizon;
        let (mut start, mut end) = (start.max(self.horizon), end.max(self.horizon));
        while let Some((&from, &to)) = self.stretches.range(..=end).next_back().filter(|&(_, &to)| to >= start) {
            self.stretches.remove(&from);
            self.covered_ns -= to - from;
            (start, end) = (start.min(from), end.max(to));
        }
        self.stretches.insert(start, end);
        self.covered_ns += end - start;
        if self.stretches.len() > KEPT {
            self.horizon = self.stretches.pop_first().map_or(0, |(_, end)| end);
        }
    }

    pub fn end(&self) -> u64 {
        self.stretches.last_key_value().map_or(0, |(_, &end)| end)
    }

    /// From the first start to the last end.
    pub fn span_ns(&self) -> u64 {
        self.end().saturating_sub(self.first.unwrap_or(0))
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
            let mut busy = Busy::default();
            intervals.iter().for_each(|&(start, len)| busy.add(start, start + len));
            let is_covered = |time: &u64| intervals.iter().any(|&(start, len)| (start..start + len).contains(time));
            prop_assert_eq!(busy.covered_ns, (0..220).filter(is_covered).count() as u64);
        }
    }
}
