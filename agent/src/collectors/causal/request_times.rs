//! Reads the kernel's histograms of matched requests at both ends of a measurement.

use std::collections::BTreeMap;

use rprofd_estimate::Histogram;
use rprofd_proto::v1::experiment::Requests;
use rprofd_shared::{Word, histogram::middle_of};

use super::measurement::ActivePoint;
use crate::{kernel::ProgressCounters, time::SECOND};

/// No warm-up is made longer than this for the sake of slow requests.
const MAX_WARM_UP_NS: u64 = 2 * SECOND;

/// The totals of a point since the recording began, if the point has histograms.
fn read(counters: &ProgressCounters, point: u8) -> Option<Requests> {
    let histograms = counters.histograms(point)?;
    let by_duration = |words: &[Word]| {
        let used = (0..).zip(words.iter().map(Word::get)).filter(|&(_, value)| value != 0);
        used.map(|(bucket, value)| (middle_of(bucket), value)).collect()
    };
    Some(Requests {
        point: point.into(),
        counts: by_duration(&histograms.counts),
        short_counts: by_duration(&histograms.short_counts),
        short_credits_ns: by_duration(&histograms.short_credits),
        unmatched: histograms.unmatched.get(),
        carried_over: histograms.carried_over.get(),
    })
}

fn growth(before: &BTreeMap<u64, u64>, mut after: BTreeMap<u64, u64>) -> BTreeMap<u64, u64> {
    after.retain(|ns, value| {
        *value = value.wrapping_sub(before.get(ns).copied().unwrap_or(0));
        *value != 0
    });
    after
}

/// The latency points of one experiment.
#[derive(Default)]
pub struct RequestTimes {
    points: Vec<u8>,
    /// The totals when the measurement started.
    at_start: Option<Vec<Requests>>,
}

impl RequestTimes {
    pub fn new(points: &[ActivePoint]) -> Self {
        let latencies = points.iter().filter(|point| point.is_latency && point.is_measured);
        Self { points: latencies.map(|point| point.index).collect(), at_start: None }
    }

    fn read_all(&self, counters: &ProgressCounters) -> Vec<Requests> {
        self.points.iter().filter_map(|&point| read(counters, point)).collect()
    }

    /// The warm-up after which over 99% of the requests that end have begun within the experiment.
    pub fn warm_up_ns(&self, counters: &ProgressCounters) -> u64 {
        let slow = |requests: Requests| {
            let matched: Histogram = requests.counts.into_iter().chain(requests.short_counts).collect();
            if requests.unmatched < matched.count() { matched.percentile(99) } else { 0 }
        };
        let slowest = self.read_all(counters).into_iter().map(slow).max().unwrap_or(0);
        slowest.saturating_add(slowest / 2).min(MAX_WARM_UP_NS)
    }

    /// Notes that the measurement has started. Only the first call counts.
    pub fn start(&mut self, counters: &ProgressCounters) {
        if self.at_start.is_none() {
            self.at_start = Some(self.read_all(counters));
        }
    }

    /// The requests that have ended since the measurement started.
    pub fn finish(&mut self, counters: &ProgressCounters) -> Vec<Requests> {
        let difference = |(before, after): (Requests, Requests)| Requests {
            point: after.point,
            counts: growth(&before.counts, after.counts),
            short_counts: growth(&before.short_counts, after.short_counts),
            short_credits_ns: growth(&before.short_credits_ns, after.short_credits_ns),
            unmatched: after.unmatched - before.unmatched,
            carried_over: after.carried_over - before.carried_over,
        };
        self.at_start.take().into_iter().flatten().zip(self.read_all(counters)).map(difference).collect()
    }
}
