//! The mean gain of repeated experiments, with its 95% interval.

use std::collections::HashMap;

use statrs::{
    distribution::{ContinuousCDF, StudentsT},
    statistics::Statistics,
};

use crate::pairing::{Observation, Reference};

pub const MAD_TO_DEVIATION: f64 = 1.4826;
/// A residual is an outlier beyond this many deviations.
const OUTLIER: f64 = 2.5;
/// At most one observation in this many is clipped on each side. More would be a second phase, not noise.
const CLIP_ONE_IN: usize = 6;
/// Doses that vary by more than this share of their mean point to phases.
const UNEVEN: f64 = 0.3;
/// How many observations the expected variance counts for. It keeps a few that agree by luck from looking certain.
const PRIOR_WEIGHT: usize = 3;
/// The error of the method itself, as a share of the dose. No number of repeats removes it.
const METHOD_ERROR: f64 = 0.05;
/// Debts that are still carried when a measurement ends can add this much to a gain, though no more than this share
/// of the dose.
const CARRIED_ERROR: (f64, f64) = (0.01, 0.25);

/// Percent of the time for each unit of progress that would be saved.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub gain: f64,
    pub low: f64,
    pub high: f64,
    pub experiments: usize,
}

impl Estimate {
    pub fn half_width(&self) -> f64 {
        (self.high - self.low) / 2.0
    }
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    let middle = |index: usize| values.get(index / 2).copied().unwrap_or(0.0);
    (middle(values.len().saturating_sub(1)) + middle(values.len())) / 2.0
}

/// The gains with outliers pulled in, and how many were. An outlier is judged against its dose, so that the few large
/// gains of code that runs only now and then are kept.
fn clip(observations: &[Observation]) -> (Vec<f64>, usize) {
    let dosed = || observations.iter().filter(|one| one.dose > 0.0);
    let slope = median(dosed().map(|one| one.gain / one.dose).collect());
    let residual = |one: &Observation| one.gain - slope * one.dose;
    let mut sorted: Vec<f64> = dosed().map(residual).collect();
    sorted.sort_by(f64::total_cmp);
    let reach = OUTLIER * MAD_TO_DEVIATION * median(sorted.iter().map(|residual| residual.abs()).collect());
    let spare = sorted.len() / CLIP_ONE_IN;
    let floor = sorted.get(spare).map_or(0.0, |lowest| f64::min(*lowest, -reach));
    let ceiling = sorted.iter().rev().nth(spare).map_or(0.0, |highest| f64::max(*highest, reach));

    let excess = |one: &Observation| residual(one) - residual(one).min(ceiling).max(floor);
    let clipped = observations.iter().filter(|one| excess(one) != 0.0).count();
    (observations.iter().map(|one| one.gain - excess(one)).collect(), clipped)
}

/// Code that runs only in some phases gains much in a few experiments and nothing in the rest. This gives the gains as
/// they would be had each experiment met the true mean dose, unless the doses are even, or too far from it for chance.
fn level_phases(observations: &[Observation], gains: &[f64], true_dose: f64) -> Option<Vec<f64>> {
    let doses = || observations.iter().map(|one| one.dose);
    let (dose, spread, count) = (doses().mean(), doses().std_dev(), observations.len() as f64);
    let dosed = doses().filter(|&one| one > dose / 2.0).count();
    let applies =
        dosed > PRIOR_WEIGHT && spread > UNEVEN * dose && (true_dose - dose).abs() <= 3.0 * spread / count.sqrt();
    let slope = gains.mean() / dose;
    applies.then(|| {
        gains.iter().zip(doses()).map(|(gain, own)| (slope + (gain - slope * own) / dose) * true_dose).collect()
    })
}

/// By how much the variance of the mean exceeds that of independent observations, because some share a baseline.
fn overlap(observations: &[Observation]) -> f64 {
    let mut weights: HashMap<u32, f64> = HashMap::new();
    let mut alone = 0.0;
    for one in observations {
        if let Reference::Baselines(before, after) = one.reference {
            alone += if before == after { 1.0 } else { 0.5 };
            [before, after].into_iter().for_each(|baseline| *weights.entry(baseline).or_default() += 0.5);
        }
    }
    let count = observations.len() as f64;
    (count + weights.values().map(|weight| weight * weight).sum::<f64>()) / (count + alone)
}

/// `noise` is [`crate::pairing::Pairing::noise`]. `doubt` is a further share of the dose by which conditions on the
/// host may have bent the result. `true_dose` is the mean dose that the samples of the whole recording imply.
pub fn estimate(observations: &[Observation], noise: (f64, usize), doubt: f64, true_dose: Option<f64>) -> Estimate {
    let count = observations.len();
    let (gains, clipped) = clip(observations);
    let gains = true_dose.and_then(|dose| level_phases(observations, &gains, dose)).unwrap_or(gains);
    let gain = gains.iter().mean();
    let squares =
        gains.iter().map(|one| (one - gain).powi(2)).sum::<f64>() * (count as f64 / (count - clipped) as f64).powi(2);

    let expected = observations
        .iter()
        .map(|one| match one.reference {
            Reference::Baselines(..) => noise.0,
            Reference::Itself { variance } => variance,
        })
        .mean();
    let paired = observations.iter().any(|one| matches!(one.reference, Reference::Baselines(..)));
    let prior = if paired { PRIOR_WEIGHT.min(noise.1 / 2) } else { 1 } as f64;
    let freedom = count as f64 - 1.0 + prior;
    let variance = (squares + prior * expected) / freedom * overlap(observations) / count as f64;
    let chance = StudentsT::new(0.0, 1.0, freedom).map_or(f64::INFINITY, |t| t.inverse_cdf(0.975) * variance.sqrt());

    let dose = observations.iter().map(|one| one.dose).mean();
    let half_width = chance.hypot((METHOD_ERROR + doubt) * dose).hypot(CARRIED_ERROR.0.min(CARRIED_ERROR.1 * dose));
    let gain = gain.min(1.0);
    let (low, high) = ((gain - half_width).max(gain.min(0.0) - 1.0), (gain + half_width).min(1.0));
    Estimate { gain: 100.0 * gain, low: 100.0 * low, high: 100.0 * high, experiments: count }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paired(gains: &[(f64, f64)]) -> Vec<Observation> {
        let one = |(&(gain, dose), index): (&(f64, f64), u32)| Observation {
            gain,
            dose,
            reference: Reference::Baselines(2 * index, 2 * index + 1),
        };
        gains.iter().zip(0..).map(one).collect()
    }

    #[test]
    fn a_stall_is_clipped_but_a_rare_phase_is_kept() {
        let mut stalled = [0.19, 0.2, 0.21].repeat(4).into_iter().map(|gain| (gain, 0.25)).collect::<Vec<_>>();
        stalled[4].0 = -2.0;
        assert!((estimate(&paired(&stalled), (1e-4, 20), 0.0, None).gain - 20.0).abs() < 1.0);

        let mut phased = vec![(0.0, 0.0); 9];
        phased.push((0.5, 0.5));
        assert!((estimate(&paired(&phased), (1e-4, 20), 0.0, None).gain - 5.0).abs() < 1e-9);
    }

    #[test]
    fn experiments_that_met_a_phase_too_often_are_levelled() {
        let observations = paired(&[[(0.4, 0.4); 6].as_slice(), &[(0.0, 0.0); 4]].concat());
        let levelled = estimate(&observations, (1e-4, 20), 0.0, Some(0.2));
        assert!((levelled.gain - 20.0).abs() < 1e-9 && levelled.half_width() < 3.0, "{levelled:?}");
        assert!((estimate(&observations, (1e-4, 20), 0.0, Some(0.9)).gain - 24.0).abs() < 1e-9);
    }

    #[test]
    fn one_experiment_with_unknown_noise_claims_nothing() {
        let Estimate { low, high, .. } = estimate(&paired(&[(0.3, 0.5)]), (0.0, 0), 0.0, None);
        assert_eq!((low, high), (-100.0, 100.0));
    }
}
