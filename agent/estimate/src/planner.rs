//! Chooses each experiment where it will improve the report the most, and tells when the ranking has settled.
//!
//! Candidates are first screened at one speedup, in the order of what they could gain at most. The leaders are then
//! measured at the other speedups too, so that they get whole curves.

use std::collections::HashMap;

use rand::{Rng, SeedableRng, rngs::StdRng};

use crate::{
    Analysis, Estimate,
    curve::{MIN_EXPERIMENTS, MIN_NOTABLE_GAIN, max_negligible_gain},
};

/// Candidates are screened at the speedup nearest to this percentage, which is large enough to show and small enough to
/// stay realistic.
const SCREENING_SPEEDUP: u32 = 50;
/// The most candidates that are screened. The candidates with the highest CPU load are taken.
const MAX_CANDIDATES: usize = 48;
/// A candidate is not tried if its CPU load is no more than this share of the busiest candidate's.
const MIN_RELATIVE_LOAD: f64 = 0.005;
/// The number of leading candidates that get whole curves.
const LEADER_COUNT: usize = 4;
/// A candidate is ruled out of the ranking when the high end of its interval is below this share of the low end of the
/// best candidate's.
const RULED_OUT_SHARE: f64 = 0.5;
/// An estimate is precise enough if the half-width of its interval is at most this many percentage points.
const TARGET_HALF_WIDTH: f64 = 1.5;
/// An estimate is also precise enough if the half-width of its interval is at most this share of its gain.
const TARGET_RELATIVE_HALF_WIDTH: f64 = 0.08;
/// After this many experiments an estimate is accepted, however wide its interval is.
const ENOUGH_EXPERIMENTS: usize = 40;

/// What an experiment tests: a candidate, and how much it is virtually sped up.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Trial {
    /// The id of a `Candidate` record.
    pub candidate: u32,
    /// The virtual speedup, in percent.
    pub speedup: u32,
}

/// Returns a key that is larger for a speedup that is better for screening: the nearest to [`SCREENING_SPEEDUP`], and
/// of two equally near the larger.
pub fn screening_preference(speedup: u32) -> (i64, u32) {
    (-i64::from(speedup.abs_diff(SCREENING_SPEEDUP)), speedup)
}

/// How much a trial matters to the report.
#[derive(Clone, Copy, PartialEq)]
enum Priority {
    /// The user has selected the trial's candidate, or the ranking depends on the trial.
    Ranking,
    /// The trial fills in the curve of a leading candidate.
    Curve,
    /// The trial's candidate is known not to matter much.
    RuledOut,
    /// The trial would only fill in the curve of a candidate that does not lead.
    Optional,
}

/// A trial that could be run next, with what is known about it.
struct TrialStatus {
    trial: Trial,
    priority: Priority,
    /// The most that the trial could gain, in percent, given the CPU load of its candidate.
    max_gain: f64,
    /// Of the trial's estimates at the progress points, the one with the widest interval.
    estimate: Option<Estimate>,
}

/// The least and the most that a candidate gains at the screening speedup, in percent.
struct GainBounds {
    candidate: u32,
    low: f64,
    high: f64,
}

/// Chooses the trial of each experiment from the results so far. Baselines are left to the caller.
pub struct Planner {
    speedups: Vec<u32>,
    /// How many candidates are screened: [`MAX_CANDIDATES`], or fewer if the budget of experiments is too small for
    /// that.
    max_candidates: usize,
    /// How often each trial has been chosen.
    tries: HashMap<Trial, usize>,
    random: StdRng,
}

impl Planner {
    /// Creates a planner that chooses among `speedups`, in percent. `seed` fixes the random part of the order. `budget`
    /// is the total number of experiments, if that is fixed in advance.
    pub fn new(speedups: Vec<u32>, seed: u64, budget: Option<usize>) -> Self {
        let max_candidates =
            budget.map_or(MAX_CANDIDATES, |budget| (budget / MIN_EXPERIMENTS).clamp(1, MAX_CANDIDATES));
        Self { speedups, max_candidates, tries: HashMap::new(), random: StdRng::seed_from_u64(seed) }
    }

    /// Returns every trial that could be run next. If the user has selected candidates, no others are considered.
    fn statuses(&self, analysis: &Analysis) -> Vec<TrialStatus> {
        let status = |trial: Trial, priority| TrialStatus {
            trial,
            priority,
            max_gain: analysis.cpu_load(trial.candidate).min(1.0) * f64::from(trial.speedup),
            estimate: analysis.running_estimates(trial).max_by(|a, b| a.half_width().total_cmp(&b.half_width())),
        };
        let trials = |candidate: u32| self.speedups.iter().map(move |&speedup| Trial { candidate, speedup });
        let selected: Vec<u32> =
            analysis.candidates().filter(|candidate| candidate.selected).map(|candidate| candidate.id).collect();
        if !selected.is_empty() {
            let priority = |trial: Trial| {
                if analysis.cpu_load(trial.candidate) > 0.0 { Priority::Ranking } else { Priority::RuledOut }
            };
            return selected.into_iter().flat_map(trials).map(|trial| status(trial, priority(trial))).collect();
        }

        let mut loads: Vec<(u32, f64)> =
            analysis.candidates().map(|candidate| (candidate.id, analysis.cpu_load(candidate.id))).collect();
        loads.sort_by(|a, b| b.1.total_cmp(&a.1));
        let min_load = loads.first().map_or(0.0, |busiest| MIN_RELATIVE_LOAD * busiest.1);
        let Some(&screening) = self.speedups.iter().max_by_key(|&&speedup| screening_preference(speedup)) else {
            return Vec::new();
        };
        // The interval of a candidate's gain when it is screened. Each end is the highest at any progress point.
        let bounds = |(candidate, _): (u32, f64)| {
            let (low, high) = analysis
                .running_estimates(Trial { candidate, speedup: screening })
                .filter(|estimate| estimate.experiments >= 2)
                .map(|estimate| (estimate.low, estimate.high))
                .reduce(|a, b| (a.0.max(b.0), a.1.max(b.1)))
                .unwrap_or((0.0, 100.0));
            GainBounds { candidate, low, high }
        };
        let mut screened: Vec<_> = loads
            .into_iter()
            .take(self.max_candidates)
            .filter(|&(_, cpu_load)| cpu_load > min_load)
            .map(bounds)
            .collect();
        screened.sort_by(|a, b| b.low.total_cmp(&a.low));
        let min_relevant_gain =
            screened.first().map_or(0.0, |best| RULED_OUT_SHARE * best.low).max(2.0 * MIN_NOTABLE_GAIN);

        let ranked = screened.iter().enumerate().flat_map(|(rank, &GainBounds { candidate, low, high })| {
            let leads = rank < LEADER_COUNT && low >= MIN_NOTABLE_GAIN;
            trials(candidate).map(move |trial| match trial.speedup == screening {
                true if leads || high >= min_relevant_gain => (trial, Priority::Ranking),
                true => (trial, Priority::RuledOut),
                false if leads => (trial, Priority::Curve),
                false => (trial, Priority::Optional),
            })
        });
        ranked.map(|(trial, priority)| status(trial, priority)).collect()
    }

    /// Returns the trial for the next experiment, or `None` while there is no candidate.
    pub fn next(&mut self, analysis: &Analysis) -> Option<Trial> {
        // Candidates that the user has selected take turns, whatever their intervals are.
        let has_selection = analysis.candidates().any(|candidate| candidate.selected);
        let scored = self.statuses(analysis).into_iter().map(|TrialStatus { trial, priority, max_gain, estimate }| {
            let tries = self.tries.get(&trial).copied().unwrap_or(0);
            let half_width = estimate.filter(|_| tries >= MIN_EXPERIMENTS).map(|estimate| estimate.half_width());
            let uncertainty = if has_selection { 1.0 } else { half_width.unwrap_or(max_gain).min(max_gain) };
            let lacks_verdict = |estimate: Estimate| {
                estimate.low < MIN_NOTABLE_GAIN && estimate.high > max_negligible_gain(trial.speedup.into())
            };
            let weight = match priority {
                Priority::Ranking => 1.0,
                Priority::Curve => 0.4,
                Priority::RuledOut if half_width.is_none() => 0.4,
                // Users also want to know which code is not worth optimising.
                Priority::RuledOut if estimate.is_some_and(lacks_verdict) => 0.8,
                Priority::RuledOut => 0.2,
                Priority::Optional => 0.02,
            };
            // One more experiment narrows an interval by about `uncertainty / (tries + 1)`. The random factor keeps the
            // order of experiments from following a rhythm of the program.
            (trial, weight * uncertainty / (tries + 1) as f64 * self.random.random_range(1.0..1.02))
        });
        let (trial, _) = scored.max_by(|a, b| a.1.total_cmp(&b.1))?;
        *self.tries.entry(trial).or_default() += 1;
        Some(trial)
    }

    /// Returns whether the ranking has settled: more experiments are unlikely to change what the report says.
    pub fn is_settled(&self, analysis: &Analysis) -> bool {
        let is_precise = |estimate: &Estimate| {
            estimate.half_width() <= TARGET_HALF_WIDTH.max(TARGET_RELATIVE_HALF_WIDTH * estimate.gain)
                || estimate.experiments >= ENOUGH_EXPERIMENTS
        };
        let is_done = |status: &TrialStatus| match (status.priority, &status.estimate) {
            (Priority::Optional, _) => true,
            (_, Some(estimate)) if estimate.experiments >= MIN_EXPERIMENTS => {
                status.priority == Priority::RuledOut || is_precise(estimate)
            }
            _ => status.max_gain < MIN_NOTABLE_GAIN,
        };
        let statuses = self.statuses(analysis);
        let is_well_measured =
            |status: &TrialStatus| status.estimate.is_some_and(|estimate| estimate.experiments >= 2 * MIN_EXPERIMENTS);
        statuses.iter().any(is_well_measured) && statuses.iter().all(is_done)
    }
}
