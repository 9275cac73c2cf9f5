//! Combines the observations of one trial into a mean gain with a 95% confidence interval: one point on a curve.

use std::collections::HashMap;

use statrs::{
    distribution::{ContinuousCDF, StudentsT},
    statistics::Statistics,
};

use crate::pairing::{Noise, Observation, Reference};

/// The factor from the median absolute deviation of normally distributed values to their standard deviation.
pub const MAD_TO_DEVIATION: f64 = 1.4826;
/// A residual that is more than this many standard deviations from zero is an outlier.
const OUTLIER_DEVIATIONS: f64 = 2.5;
/// At most one observation in this many is clipped on each side. More outliers than that would be a second phase of the
/// program, not noise.
const CLIP_ONE_IN: usize = 6;
/// The candidate is taken to run only in some phases of the program if the standard deviation of the inserted delay
/// fractions exceeds this share of their mean.
const PHASE_VARIATION: f64 = 0.3;
/// The number of observations that the variance expected from noise counts for. This prior keeps a few observations
/// that agree by luck from looking certain.
const PRIOR_WEIGHT: usize = 3;
/// The systematic error of virtual speedups, as a share of the inserted delay fraction. No number of repeats removes
/// it.
const SYSTEMATIC_ERROR: f64 = 0.05;
/// The most that a gain can be off because threads still have pending delay when a measurement ends.
const MAX_PENDING_DELAY_ERROR: f64 = 0.01;
/// The error from pending delay is also no more than this share of the inserted delay fraction.
const MAX_PENDING_DELAY_SHARE: f64 = 0.25;

/// A predicted gain with its 95% confidence interval, in percent of the time that a unit of progress takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    /// The percentage of time that would be saved. It is negative if the program would be slower.
    pub gain: f64,
    /// The low end of the interval.
    pub low: f64,
    /// The high end of the interval.
    pub high: f64,
    /// The number of experiments that the estimate rests on.
    pub experiments: usize,
}

impl Estimate {
    /// Returns half the width of the interval, in percentage points.
    pub fn half_width(&self) -> f64 {
        (self.high - self.low) / 2.0
    }
}

/// Returns the median of `values`, or zero if there are none.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    let middle = |index: usize| values.get(index / 2).copied().unwrap_or(0.0);
    (middle(values.len().saturating_sub(1)) + middle(values.len())) / 2.0
}

/// Returns the gains with outliers clipped (winsorised), and how many were clipped.
///
/// An outlier is judged by its residual from a line through the origin, of gain against inserted delay fraction. That
/// keeps the few large gains of code that runs only now and then.
fn clip_outliers(observations: &[Observation]) -> (Vec<f64>, usize) {
    let delayed = || observations.iter().filter(|observation| observation.delay_fraction > 0.0);
    let slope = median(delayed().map(|observation| observation.gain / observation.delay_fraction).collect());
    let residual = |observation: &Observation| observation.gain - slope * observation.delay_fraction;
    let mut sorted: Vec<f64> = delayed().map(residual).collect();
    sorted.sort_by(f64::total_cmp);
    let outlier_bound =
        OUTLIER_DEVIATIONS * MAD_TO_DEVIATION * median(sorted.iter().map(|residual| residual.abs()).collect());
    let max_clipped = sorted.len() / CLIP_ONE_IN;
    let floor = sorted.get(max_clipped).map_or(0.0, |lowest| f64::min(*lowest, -outlier_bound));
    let ceiling = sorted.iter().rev().nth(max_clipped).map_or(0.0, |highest| f64::max(*highest, outlier_bound));

    let excess = |observation: &Observation| residual(observation) - residual(observation).min(ceiling).max(floor);
    let clipped = observations.iter().filter(|observation| excess(observation) != 0.0).count();
    (observations.iter().map(|observation| observation.gain - excess(observation)).collect(), clipped)
}

/// Returns the gains as they would be if each experiment had had the inserted delay fraction `overall_fraction`, which
/// is the mean of the whole recording.
///
/// Code that runs only in some phases gains much in a few experiments and nothing in the rest, so a plain mean depends
/// on how many experiments happened to meet such a phase. Returns `None` if too few experiments met one, if the
/// experiments' fractions are even, or if their mean is further from `overall_fraction` than chance explains.
fn correct_for_phases(observations: &[Observation], gains: &[f64], overall_fraction: f64) -> Option<Vec<f64>> {
    let fractions = || observations.iter().map(|observation| observation.delay_fraction);
    let (mean_fraction, spread, count) = (fractions().mean(), fractions().std_dev(), observations.len() as f64);
    let in_phase = fractions().filter(|&fraction| fraction > mean_fraction / 2.0).count();
    let applies = in_phase > PRIOR_WEIGHT
        && spread > PHASE_VARIATION * mean_fraction
        && (overall_fraction - mean_fraction).abs() <= 3.0 * spread / count.sqrt();
    let slope = gains.mean() / mean_fraction;
    applies.then(|| {
        gains
            .iter()
            .zip(fractions())
            .map(|(gain, fraction)| (slope + (gain - slope * fraction) / mean_fraction) * overall_fraction)
            .collect()
    })
}

/// Returns the factor by which the variance of the mean gain exceeds that of independent observations, because some
/// observations share a baseline.
fn shared_baseline_factor(observations: &[Observation]) -> f64 {
    let mut weights: HashMap<u32, f64> = HashMap::new();
    let mut unshared_weight = 0.0;
    for observation in observations {
        if let Reference::Baselines(before, after) = observation.reference {
            unshared_weight += if before == after { 1.0 } else { 0.5 };
            for baseline in [before, after] {
                *weights.entry(baseline).or_default() += 0.5;
            }
        }
    }
    let count = observations.len() as f64;
    (count + weights.values().map(|weight| weight * weight).sum::<f64>()) / (count + unshared_weight)
}

/// Returns the mean gain of one trial's observations, with its interval. The half-width is the root of the sum of the
/// squares of three errors: chance, by Student's t; the systematic error; and the error from pending delay.
///
/// `noise` is the variation between baselines, which serves as a prior for the variance. `relative_error` is what
/// disturbances add to the systematic error, as a share of the inserted delay fraction. `overall_fraction`, if known,
/// is the inserted delay fraction that the samples of the whole recording imply.
pub fn estimate(
    observations: &[Observation],
    noise: Noise,
    relative_error: f64,
    overall_fraction: Option<f64>,
) -> Estimate {
    let count = observations.len();
    let (gains, clipped) = clip_outliers(observations);
    let gains = overall_fraction
        .and_then(|delay_fraction| correct_for_phases(observations, &gains, delay_fraction))
        .unwrap_or(gains);
    let gain = gains.iter().mean();
    let squares = gains.iter().map(|observed| (observed - gain).powi(2)).sum::<f64>()
        * (count as f64 / (count - clipped) as f64).powi(2);

    let expected_variance = observations
        .iter()
        .map(|observation| match observation.reference {
            Reference::Baselines(..) => noise.variance,
            Reference::OwnRealTime { variance } => variance,
        })
        .mean();
    let paired = observations.iter().any(|observation| matches!(observation.reference, Reference::Baselines(..)));
    let prior = if paired { PRIOR_WEIGHT.min(noise.steps / 2) } else { 1 } as f64;
    let degrees_of_freedom = count as f64 - 1.0 + prior;
    let variance = (squares + prior * expected_variance) / degrees_of_freedom * shared_baseline_factor(observations)
        / count as f64;
    let chance_error =
        StudentsT::new(0.0, 1.0, degrees_of_freedom).map_or(f64::INFINITY, |t| t.inverse_cdf(0.975) * variance.sqrt());

    let delay_fraction = observations.iter().map(|observation| observation.delay_fraction).mean();
    let half_width = chance_error
        .hypot((SYSTEMATIC_ERROR + relative_error) * delay_fraction)
        .hypot(MAX_PENDING_DELAY_ERROR.min(MAX_PENDING_DELAY_SHARE * delay_fraction));
    let gain = gain.min(1.0);
    let (low, high) = ((gain - half_width).max(gain.min(0.0) - 1.0), (gain + half_width).min(1.0));
    Estimate { gain: 100.0 * gain, low: 100.0 * low, high: 100.0 * high, experiments: count }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOW_NOISE: Noise = Noise { variance: 1e-4, steps: 20 };

    /// Returns an observation for each gain and inserted delay fraction. No two share a baseline.
    fn paired(gains: &[(f64, f64)]) -> Vec<Observation> {
        let observation = |(&(gain, delay_fraction), index): (&(f64, f64), u32)| Observation {
            gain,
            delay_fraction,
            reference: Reference::Baselines(2 * index, 2 * index + 1),
        };
        gains.iter().zip(0..).map(observation).collect()
    }

    #[test]
    fn a_stall_is_clipped_but_a_rare_phase_is_kept() {
        let mut stalled = [0.19, 0.2, 0.21].repeat(4).into_iter().map(|gain| (gain, 0.25)).collect::<Vec<_>>();
        stalled[4].0 = -2.0;
        assert!((estimate(&paired(&stalled), LOW_NOISE, 0.0, None).gain - 20.0).abs() < 1.0);

        let mut phased = vec![(0.0, 0.0); 9];
        phased.push((0.5, 0.5));
        assert!((estimate(&paired(&phased), LOW_NOISE, 0.0, None).gain - 5.0).abs() < 1e-9);
    }

    #[test]
    fn experiments_that_met_a_phase_too_often_are_corrected() {
        let observations = paired(&[[(0.4, 0.4); 6].as_slice(), &[(0.0, 0.0); 4]].concat());
        let corrected = estimate(&observations, LOW_NOISE, 0.0, Some(0.2));
        assert!((corrected.gain - 20.0).abs() < 1e-9 && corrected.half_width() < 3.0, "{corrected:?}");
        assert!((estimate(&observations, LOW_NOISE, 0.0, Some(0.9)).gain - 24.0).abs() < 1e-9);
    }

    #[test]
    fn one_experiment_with_unknown_noise_claims_nothing() {
        let Estimate { low, high, .. } = estimate(&paired(&[(0.3, 0.5)]), Noise { variance: 0.0, steps: 0 }, 0.0, None);
        assert_eq!((low, high), (-100.0, 100.0));
    }
}
