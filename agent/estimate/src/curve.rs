//! The gains of one candidate at one point, and what they add up to.

use rprofd_proto::v1::{Candidate, Point};
use statrs::distribution::{ContinuousCDF, Normal};

use crate::Estimate;

/// No verdict rests on fewer experiments.
pub const LEAST_EXPERIMENTS: usize = 3;
/// A gain or loss counts if it is surely at least this many percent.
pub const NOTABLE: f64 = 0.5;
/// A curve with more speedups than this is judged more strictly.
const USUAL_SPEEDUPS: f64 = 4.0;
/// Code is not worth the work if making it `speedup` percent faster gains no more than this.
pub(crate) fn negligible(speedup: f64) -> f64 {
    (speedup / 10.0).max(2.0).min(speedup / 4.0)
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Verdict {
    Gain,
    /// Speeding it up slows the program, which is a sign of contention.
    Loss,
    Negligible,
    Unsure,
}

#[derive(Debug)]
pub struct Curve<'a> {
    pub candidate: &'a Candidate,
    pub point: &'a Point,
    /// Percent of the targets' CPU samples.
    pub cpu_share: f64,
    /// By speedup, ascending. Never empty.
    pub gains: Vec<(u32, Estimate)>,
    /// The entry of `gains` at, or nearest to, the speedup by which all curves are compared.
    pub headline: (u32, Estimate),
}

impl Curve<'_> {
    fn backed(&self) -> impl Iterator<Item = &(u32, Estimate)> {
        self.gains.iter().filter(|(_, estimate)| estimate.experiments >= LEAST_EXPERIMENTS)
    }

    /// The verdict, with the entry of `gains` that it rests on: the headline if that will do.
    pub fn verdict(&self) -> (Verdict, (u32, Estimate)) {
        // Among the twenty speedups that Coz tries, some interval would often be clear of zero by luck.
        let chances = (self.backed().count() as f64 / USUAL_SPEEDUPS).max(1.0);
        let quantile = |tail: f64| Normal::standard().inverse_cdf(1.0 - tail);
        let stretch = if chances > 1.0 { quantile(0.025 / chances) / quantile(0.025) - 1.0 } else { 0.0 };
        let strict = |one: &Estimate| Estimate {
            low: one.low - stretch * (one.gain - one.low),
            high: one.high + stretch * (one.high - one.gain),
            ..*one
        };
        let shown_by = |test: &dyn Fn(f64, &Estimate) -> bool| {
            let passing = self.backed().filter(|(speedup, estimate)| test(f64::from(*speedup), &strict(estimate)));
            passing.min_by_key(|(speedup, _)| speedup.abs_diff(self.headline.0)).copied()
        };
        let gain = || Some((Verdict::Gain, shown_by(&|_, estimate| estimate.low >= NOTABLE)?));
        let loss = || Some((Verdict::Loss, shown_by(&|speedup, estimate| estimate.high <= -negligible(speedup))?));
        let little =
            || Some((Verdict::Negligible, shown_by(&|speedup, estimate| estimate.high <= negligible(speedup))?));
        gain().or_else(loss).or_else(little).unwrap_or((Verdict::Unsure, self.headline))
    }

    /// Larger is better: proven gains first, each marked down for its uncertainty.
    pub(crate) fn rank(&self) -> (bool, f64) {
        let (speedup, estimate) = self.headline;
        (self.verdict().0 == Verdict::Gain, (estimate.gain + estimate.low) / f64::from(speedup))
    }
}
