//! Checks a chosen progress point against a second one.
//!
//! If both points count units of work, the visits of one keep their ratio to the visits of the other whatever is sped
//! up, and both give the same gains. A trial that changes the ratio shows that one of them counts something else, such
//! as batches, polls or the work of an independent thread.

use std::collections::BTreeMap;

use statrs::statistics::Statistics;

use crate::{Trial, estimate::MIN_EXPERIMENTS, statistics::t_half_width};

/// The points disagree if the ratio of their visits surely changes by more than this share.
const MAX_CHANGE: f64 = 0.03;
/// The chance that points which agree are said not to, over all trials together.
const FALSE_ALARM_RATE: f64 = 0.05;

/// A trial under which two progress points give different gains.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Disagreement {
    pub trial: Trial,
    /// By how many percent the second point was visited more often for each visit of the first than in the baselines.
    /// The number is negative if the second point was visited less often.
    pub percent: f64,
}

/// The ratios of the visits of two progress points, in each experiment of a recording.
#[derive(Default)]
pub struct CrossCheck {
    baselines: Vec<f64>,
    trials: BTreeMap<Trial, Vec<f64>>,
}

impl CrossCheck {
    /// Adds an experiment, in which the second point had `ratio` visits for each visit of the first. `trial` is `None`
    /// for a baseline.
    pub fn add(&mut self, trial: Option<Trial>, ratio: f64) {
        if ratio.is_finite() {
            trial.map_or(&mut self.baselines, |trial| self.trials.entry(trial).or_default()).push(ratio);
        }
    }

    /// Returns the trial under which the points disagree most surely, if they disagree under any.
    pub fn disagreement(&self) -> Option<Disagreement> {
        let baselines = Some(&self.baselines).filter(|baselines| baselines.len() >= MIN_EXPERIMENTS)?;
        let (usual_ratio, usual_variance) = (baselines.mean(), baselines.variance());
        let trials: Vec<_> = self.trials.iter().filter(|(_, ratios)| ratios.len() >= MIN_EXPERIMENTS).collect();
        let confidence = 1.0 - FALSE_ALARM_RATE / trials.len() as f64;
        let judge = |(&trial, ratios): (&Trial, &Vec<f64>)| {
            // A few ratios can agree by luck, so they are taken to vary at least as much as those of the baselines.
            let variance =
                ratios.variance().max(usual_variance) / ratios.len() as f64 + usual_variance / baselines.len() as f64;
            let half_width = t_half_width(confidence, variance, ratios.len().min(baselines.len()) as f64 - 1.0);
            let change = ratios.mean() - usual_ratio;
            let sure_change = (change.abs() - half_width) / usual_ratio;
            (sure_change > MAX_CHANGE && usual_ratio > 0.0)
                .then_some((sure_change, Disagreement { trial, percent: 100.0 * change / usual_ratio }))
        };
        trials.into_iter().filter_map(judge).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, disagreement)| disagreement)
    }
}

#[cfg(test)]
mod tests {
    use rand::{SeedableRng, rngs::StdRng};
    use rand_distr::{Distribution, StudentT};

    use super::*;

    /// Checks twelve trials of eight experiments each, with heavy-tailed noise. Under the trial of candidate 5, the
    /// ratio of visits changes by `change`.
    fn check(seed: u64, change: f64) -> Option<Disagreement> {
        let (mut random, noise) = (StdRng::seed_from_u64(seed), StudentT::new(4.0).unwrap());
        let mut check = CrossCheck::default();
        for candidate in (0..18).cycle().take(8 * 18) {
            let ratio = if candidate == 5 { 4.0 * (1.0 + change) } else { 4.0 };
            let trial = (candidate < 12).then_some(Trial { candidate, speedup: 50 });
            check.add(trial, ratio * (1.0 + 0.04 * noise.sample(&mut random)));
        }
        check.disagreement()
    }

    #[test]
    fn noise_is_no_disagreement() {
        assert!((0..100).filter_map(|seed| check(seed, 0.0)).count() <= 1);
    }

    #[test]
    fn a_trial_that_changes_the_ratio_of_visits_is_named() {
        let is_right = |found: &Disagreement| found.trial.candidate == 5 && (found.percent + 25.0).abs() < 8.0;
        assert!((0..100).filter_map(|seed| check(seed, -0.25)).filter(is_right).count() >= 95);
    }
}
