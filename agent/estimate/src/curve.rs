//! A causal curve, which gives the gain of one candidate at one progress point for each speedup, and its verdict.

use rprofd_proto::v1::{Candidate, Point};
use statrs::distribution::{ContinuousCDF, Normal};

use crate::Estimate;

/// The fewest experiments that an estimate needs before a verdict may rest on it.
pub const MIN_EXPERIMENTS: usize = 3;
/// The percentage that the low end of an interval must reach for the gain to count.
pub const MIN_NOTABLE_GAIN: f64 = 0.5;
/// The number of speedups in a default recording. The intervals of a curve with more are widened before they are
/// judged.
const DEFAULT_SPEEDUP_COUNT: f64 = 4.0;
/// Returns the largest gain, in percent, that is not worth the work of making code `speedup` percent faster.
pub(crate) fn max_negligible_gain(speedup: f64) -> f64 {
    (speedup / 10.0).max(2.0).min(speedup / 4.0)
}

/// What a curve says about optimising its candidate.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Verdict {
    /// Speeding the candidate up makes the program faster.
    Gain,
    /// Speeding the candidate up slows the program, which is a sign of contention.
    Loss,
    /// Speeding the candidate up gains too little to be worth the work.
    Negligible,
    /// The experiments are too few, or their intervals too wide, for any other verdict.
    Unsure,
}

/// The predicted gains at one progress point from speeding up one candidate.
#[derive(Debug)]
pub struct Curve<'a> {
    pub candidate: &'a Candidate,
    pub point: &'a Point,
    /// The candidate's share of the targets' CPU samples, in percent.
    pub cpu_share: f64,
    /// The points of the curve: each speedup in percent with its estimate, in ascending order of speedup. Never empty.
    pub gains: Vec<(u32, Estimate)>,
    /// The entry of `gains` at, or nearest to, the speedup by which all curves are compared.
    pub headline: (u32, Estimate),
}

impl Curve<'_> {
    /// Returns the entries of `gains` that have enough experiments for a verdict.
    fn with_enough_experiments(&self) -> impl Iterator<Item = &(u32, Estimate)> {
        self.gains.iter().filter(|(_, estimate)| estimate.experiments >= MIN_EXPERIMENTS)
    }

    /// Returns the verdict, and the entry of `gains` that shows it. Of several such entries, the one whose speedup is
    /// nearest to that of `headline` is returned.
    pub fn verdict(&self) -> (Verdict, (u32, Estimate)) {
        // Among the twenty speedups that Coz tries, some interval would often be clear of zero by luck. So the
        // intervals are widened by a Bonferroni correction for the number of comparisons.
        let comparisons = (self.with_enough_experiments().count() as f64 / DEFAULT_SPEEDUP_COUNT).max(1.0);
        let quantile = |tail: f64| Normal::standard().inverse_cdf(1.0 - tail);
        let widening = if comparisons > 1.0 { quantile(0.025 / comparisons) / quantile(0.025) - 1.0 } else { 0.0 };
        let widened = |estimate: &Estimate| Estimate {
            low: estimate.low - widening * (estimate.gain - estimate.low),
            high: estimate.high + widening * (estimate.high - estimate.gain),
            ..*estimate
        };
        let shown_by = |test: &dyn Fn(f64, &Estimate) -> bool| {
            let passing = self
                .with_enough_experiments()
                .filter(|(speedup, estimate)| test(f64::from(*speedup), &widened(estimate)));
            passing.min_by_key(|(speedup, _)| speedup.abs_diff(self.headline.0)).copied()
        };
        let gain = || Some((Verdict::Gain, shown_by(&|_, estimate| estimate.low >= MIN_NOTABLE_GAIN)?));
        let loss =
            || Some((Verdict::Loss, shown_by(&|speedup, estimate| estimate.high <= -max_negligible_gain(speedup))?));
        let negligible = || {
            Some((Verdict::Negligible, shown_by(&|speedup, estimate| estimate.high <= max_negligible_gain(speedup))?))
        };
        gain().or_else(loss).or_else(negligible).unwrap_or((Verdict::Unsure, self.headline))
    }

    /// Returns the key by which curves are ranked, where larger is better. Proven gains come first. Then comes the gain
    /// per percent of speedup, to which the low end of the interval is added so that an uncertain gain ranks lower.
    pub(crate) fn rank(&self) -> (bool, f64) {
        let (speedup, estimate) = self.headline;
        (self.verdict().0 == Verdict::Gain, (estimate.gain + estimate.low) / f64::from(speedup))
    }
}
