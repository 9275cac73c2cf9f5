//! Latency without matching each end to its begin: the time that all requests spent in flight, by Little's law.

const COUNT_BITS: u32 = 20;

/// The running sum from which the time in flight follows. The high bits hold the sum of end times less the sum of begin
/// times, and the low bits the number of begins less the number of ends. The two share one word so that one atomic
/// addition keeps them consistent.
///
/// The times wrap after 4.8 hours, which bounds one measurement only, and the count at half a million requests in flight.
#[derive(Clone, Copy, Debug)]
pub struct InFlight(pub u64);

impl InFlight {
    /// What a begin at `time` adds to the sum.
    #[inline(always)]
    pub fn begin(time: u64) -> u64 {
        Self::end(time).wrapping_neg()
    }

    /// What an end at `time` adds to the sum.
    #[inline(always)]
    pub fn end(time: u64) -> u64 {
        (time << COUNT_BITS).wrapping_sub(1)
    }

    /// Begins less ends. Negative if requests were in flight before counting began.
    #[inline(always)]
    pub fn count(self) -> i64 {
        ((self.0 << (64 - COUNT_BITS)) as i64) >> (64 - COUNT_BITS)
    }

    /// The time that all requests spent in flight: the integral of [`Self::count`] between two readings. Each
    /// reading comes with the time at which it was taken.
    pub fn request_time(from: (Self, u64), to: (Self, u64)) -> i64 {
        // Ending every open request at the time of reading leaves only the high bits.
        let closed = |(sum, time): (Self, u64)| sum.0.wrapping_add(Self::end(time).wrapping_mul(sum.count() as u64));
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
        fn the_request_time_is_the_integral_of_the_count(start in 0..1u64 << 60, events in prop::collection::vec((0..1u64 << 24, any::<bool>()), 0..200)) {
            let (mut sum, mut time, mut count, mut integral) = (0u64, start, 0i64, 0i64);
            for (gap, begins) in events {
                time += gap;
                integral += count * gap as i64;
                count += if begins { 1 } else { -1 };
                sum = sum.wrapping_add(if begins { InFlight::begin(time) } else { InFlight::end(time) });
            }
            prop_assert_eq!(InFlight(sum).count(), count);
            prop_assert_eq!(InFlight::request_time((InFlight(0), start), (InFlight(sum), time)), integral);
        }
    }
}
