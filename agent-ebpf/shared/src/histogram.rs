//! The buckets of every histogram of durations. Their number is fixed, so a histogram takes flat memory.

/// More than the highest bucket.
pub const BUCKETS: usize = 2048;
/// Each power of two is divided into 2^5 buckets, so the middle of a bucket is within 1.6% of all its durations.
const BUCKET_BITS: u32 = 5;

/// The bucket of a histogram that holds this duration.
#[inline(always)]
pub fn bucket_of(ns: u64) -> u16 {
    let shift = (ns | 1 << BUCKET_BITS).ilog2() - BUCKET_BITS;
    ((u64::from(shift) << BUCKET_BITS) + (ns >> shift)) as u16
}

/// The duration in the middle of a bucket.
pub fn middle_of(bucket: u16) -> u64 {
    let shift = (u32::from(bucket) >> BUCKET_BITS).saturating_sub(1);
    let lowest = (u64::from(bucket) - (u64::from(shift) << BUCKET_BITS)) << shift;
    lowest + (1 << shift) / 2
}

/// The duration by which a profile names the bucket that holds `ns`.
pub fn rounded(ns: u64) -> u64 {
    middle_of(bucket_of(ns))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_middle_of_a_bucket_is_within_two_percent_of_its_durations() {
        let large = (10..64).flat_map(|power| (0..200).map(move |step| (1u64 << power) + (1 << power) / 200 * step));
        for ns in (0..1024).chain(large).chain([u64::MAX]) {
            assert!(rounded(ns).abs_diff(ns) <= ns / 50 && usize::from(bucket_of(ns)) < BUCKETS, "{ns}");
        }
    }
}
