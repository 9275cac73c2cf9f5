//! The histograms of a latency point's requests, each matched with its begin on the same thread or goroutine.

use crate::{Word, histogram::BUCKETS};

/// The most latency points of one recording that get histograms.
pub const MAX_MATCHED_POINTS: usize = 8;
/// A request of fewer nanoseconds than this is *short*. It has at most four samples, which are too few to tell how much
/// of it was selected code.
pub const SHORT_REQUEST: u64 = 1 << 22;
/// More than the highest bucket of a short request.
pub const SHORT_BUCKETS: usize = 1024;

/// Totals since the recording began. `Experiment.Requests` in the schema describes each field.
#[repr(C)]
pub struct RequestHistograms {
    pub unmatched: Word,
    pub carried_over: Word,
    pub counts: [Word; BUCKETS],
    pub short_counts: [Word; SHORT_BUCKETS],
    pub short_credits: [Word; SHORT_BUCKETS],
}
