//! Latency without matching each end to its begin: the time that all requests spent in flight, by Little's law.

const COUNT_BITS: u32 = 20;

/// The sum of end times less the sum of begin times, above the number of begins less the number of ends.
/// Both sit in one word so that one atomic addition keeps them consistent. The sum wraps after 4.8 hours, which
/// bounds one measurement only, and the count at half a million requests in flight.
#[derive(Clone, Copy, Debug)]
pub struct Ledger(pub u64);

impl Ledger {
    /// What a begin at `time` adds to the ledger.
    #[inline(always)]
    pub fn begin(time: u64) -> u64 {
        Self::end(time).wrapping_neg()
    }

    /// What an end at `time` adds to the ledger.
    #[inline(always)]
    pub fn end(time: u64) -> u64 {
        (time << COUNT_BITS).wrapping_sub(1)
    }

    /// Begins less ends. Negative if requests were in flight before the ledger was opened.
    #[inline(always)]
    pub fn in_flight(self) -> i64 {
        ((self.0 << (64 - COUNT_BITS)) as i64) >> (64 - COUNT_BITS)
    }

    /// The integral of [`Self::in_flight`] between two readings, each with the time it was taken at.
    pub fn area(from: (Self, u64), to: (Self, u64)) -> i64 {
        // Ending every open request at the time of reading leaves only the sum.
        let closed = |(ledger, time): (Self, u64)| {
            ledger.0.wrapping_add(Self::end(time).wrapping_mul(ledger.in_flight() as u64))
        };
        (closed(to).wrapping_sub(closed(from)) as i64) >> COUNT_BITS
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..Default::default() })]

        #[test]
        fn the_area_is_the_integral_of_the_count(start in 0..1u64 << 60, events in prop::collection::vec((0..1u64 << 24, any::<bool>()), 0..200)) {
            let (mut ledger, mut time, mut count, mut integral) = (0u64, start, 0i64, 0i64);
            for (gap, begins) in events {
                time += gap;
                integral += count * gap as i64;
                count += if begins { 1 } else { -1 };
                ledger = ledger.wrapping_add(if begins { Ledger::begin(time) } else { Ledger::end(time) });
            }
            prop_assert_eq!(Ledger(ledger).in_flight(), count);
            prop_assert_eq!(Ledger::area((Ledger(0), start), (Ledger(ledger), time)), integral);
        }
    }
}
