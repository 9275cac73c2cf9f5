//! Tells a change between two recordings from noise, allowing for how many changes are tested.

use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::profile::batches::RelativeError;

/// The chance of a false alarm that each of the three families of tests may have: the overall measures, the parts, and
/// the candidates. Together they stay within one in twenty.
const FALSE_ALARMS: f64 = 0.05 / 3.0;
/// With more degrees of freedom than this, Student's t no longer changes.
const MAX_DEGREES_OF_FREEDOM: f64 = 1000.0;
/// The fewest measures whose median shows what they have in common.
const MIN_FOR_MEDIAN: usize = 3;

/// The noise in the ratio of two measures.
#[derive(Clone, Copy)]
pub struct Noise(RelativeError);

impl RelativeError {
    /// The error of a count of independent events.
    pub fn of_count(count: f64) -> Self {
        Self::known(count.max(1.0).sqrt().recip())
    }

    /// An error that was not estimated from a few values.
    pub fn known(error: f64) -> Self {
        Self { error, degrees_of_freedom: MAX_DEGREES_OF_FREEDOM }
    }

    pub fn or_larger(self, other: Option<Self>) -> Self {
        other.filter(|other| other.error > self.error).unwrap_or(self)
    }
}

impl Noise {
    /// Combines the errors of two measures, by Welch's rule. `drift` is the standard deviation by which two recordings
    /// differ for reasons that neither shows by itself, such as the layout of memory or the speed of the host.
    pub fn new(errors: [RelativeError; 2], drift: f64) -> Self {
        let variance = errors.iter().map(|one| one.error.powi(2)).sum::<f64>() + drift.powi(2);
        let unsure: f64 = errors.iter().map(|one| one.error.powi(4) / one.degrees_of_freedom).sum();
        let degrees_of_freedom = (variance.powi(2) / unsure).min(MAX_DEGREES_OF_FREEDOM);
        Self(RelativeError { error: variance.sqrt(), degrees_of_freedom })
    }

    /// The logarithm of the ratio that noise exceeds, in either direction, with this `chance`.
    fn limit(self, chance: f64) -> f64 {
        let t = StudentsT::new(0.0, 1.0, self.0.degrees_of_freedom).ok();
        t.map_or(f64::INFINITY, |t| t.inverse_cdf(1.0 - chance / 2.0) * self.0.error)
    }

    /// Half of a 95% interval, as a fraction of the ratio.
    pub fn margin(self) -> f64 {
        self.limit(0.05)
    }

    /// Whether `ratio` is too far from one to be noise, if it is one of so many `tests` (Bonferroni's correction).
    pub fn is_exceeded_by(self, ratio: f64, tests: usize) -> bool {
        // A measure that has fallen to zero has changed by its whole size.
        let change = if ratio > 0.0 { ratio.ln().abs() } else { 1.0 };
        change > self.limit(FALSE_ALARMS / tests.max(1) as f64)
    }

    /// The least that the true ratio is, with a confidence of 95% over so many `tests`.
    pub fn least_ratio(self, ratio: f64, tests: usize) -> f64 {
        ratio * (-self.limit(0.1 / tests.max(1) as f64)).exp()
    }
}

/// The ratio that most measures of one kind have in common: their median, or one if they are too few.
///
/// When one function of a busy program gets faster, all the others run more often in each second. That is no change of
/// theirs, so such a measure has to stand out from the others too.
pub fn common_ratio(ratios: impl Iterator<Item = f64>) -> f64 {
    let mut ratios: Vec<f64> = ratios.filter(|ratio| ratio.is_normal()).collect();
    ratios.sort_by(f64::total_cmp);
    let count = ratios.len();
    if count < MIN_FOR_MEDIAN { 1.0 } else { (ratios[(count - 1) / 2] * ratios[count / 2]).sqrt() }
}

#[cfg(test)]
mod tests {
    use proptest::{
        prelude::*,
        test_runner::{RngAlgorithm, TestRng},
    };

    use super::*;
    use crate::profile::batches::Batches;

    #[test]
    fn forty_measures_of_one_program_seldom_differ_and_a_real_change_is_found() {
        let mut random = TestRng::deterministic_rng(RngAlgorithm::XorShift);
        let mut measure = |mean: f64| {
            let mut batches = Batches::default();
            (0..10).for_each(|_| batches.add(mean * (0.8 + 0.4 * f64::from(random.next_u32()) / 2f64.powi(32)), 1.0));
            batches
        };
        let mut differs = |factor: f64| {
            let [before, after] = [measure(1.0), measure(factor)];
            let noise = Noise::new([&before, &after].map(|one| one.error().unwrap()), 0.0);
            noise.is_exceeded_by(after.mean() / before.mean(), 40)
        };
        let false_alarms = (0..100).filter(|_| (0..40).any(|_| differs(1.0))).count();
        assert!(false_alarms <= 5, "{false_alarms}");
        assert!((0..20).all(|_| differs(1.6)));
    }
}
