//! Chooses each experiment where it will improve the report the most, and tells when the ranking has settled.
//!
//! Candidates are first screened at one speedup, in the order of what they could gain at most. The leaders are then
//! measured at the other speedups too, so that they get whole curves. The trials that the ranking still
//! [needs](crate::settling) come first.

use std::collections::HashMap;

use rand::{Rng, SeedableRng, rngs::StdRng};
use rprofd_proto::v1::point::Kind;

use crate::{
    Analysis,
    estimate::{MIN_EXPERIMENTS, MIN_NOTABLE_GAIN, max_negligible_gain},
    interval::Fit,
    settling::{MIN_EXPERIMENTS_TO_CONFIRM, Need},
};

/// Candidates are screened at the speedup nearest to this percentage, which is large enough to show and small enough to
/// stay realistic.
pub const SCREENING_SPEEDUP: u32 = 50;
/// The most candidates that are screened. The candidates with the highest load are taken.
const MAX_CANDIDATES: usize = 48;
/// A candidate is not tried if its load is no more than this share of the busiest candidate's.
const MIN_RELATIVE_LOAD: f64 = 0.005;
/// The number of leading candidates that get whole curves.
const LEADER_COUNT: usize = 4;
/// The ranking does not wait for the curve of a leader whose sure gain is below this share of the best sure gain.
const MIN_LEADER_SHARE: f64 = 0.25;
/// The ranking waits for this many of the busiest candidates, even if they take too little time to be worth optimising.
const BUSIEST_COUNT: usize = 8;
/// The factor on the weight of a trial that the ranking has no need of, or no more.
const UNNEEDED_WEIGHT: f64 = 0.1;
/// The weight of a screening trial whose candidate has no verdict yet. Once the ranking has settled, such trials get most
/// of the experiments.
const IN_DOUBT_WEIGHT: f64 = 0.4;
/// The least weight of a trial that the ranking is waiting for.
const MIN_NEEDED_WEIGHT: f64 = 0.6;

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

/// A trial that could be run next, with what is known about it.
struct TrialStatus {
    trial: Trial,
    need: Need,
    /// How much it matters to the report that the trial's interval narrows, from 0 to 1.
    weight: f64,
    /// The most that the trial could gain, in percent, given the load of its candidate.
    max_gain: f64,
    /// Of the trial's fits at the progress points, the one with the widest interval.
    fit: Option<Fit>,
}

impl TrialStatus {
    fn new(analysis: &Analysis, trial: Trial, need: Need, weight: f64) -> Self {
        let max_gain = analysis.load(trial.candidate).min(1.0) * f64::from(trial.speedup);
        let fit =
            analysis.running_fits(trial).max_by(|a, b| a.estimate.half_width().total_cmp(&b.estimate.half_width()));
        Self { trial, need: if max_gain < MIN_NOTABLE_GAIN { Need::Nothing } else { need }, weight, max_gain, fit }
    }

    /// Whether the trial is one on which a verdict rests, and its interval allows none.
    fn is_in_doubt(&self) -> bool {
        let allows_none = |Fit { estimate, .. }| {
            estimate.low < MIN_NOTABLE_GAIN && estimate.high > max_negligible_gain(self.trial.speedup)
        };
        matches!(self.need, Need::Precision | Need::Verdict) && self.fit.is_some_and(allows_none)
    }

    fn is_done(&self) -> bool {
        self.need.is_met(self.trial.speedup, self.fit)
    }
}

/// What screening has shown of a candidate so far.
struct Screened {
    candidate: u32,
    /// The least and the most that the candidate gains at the screening speedup, in percent. Each is the highest at any
    /// progress point.
    low: f64,
    high: f64,
    /// Whether the candidate takes enough time for the ranking to wait for it.
    is_awaited: bool,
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

    /// Returns the candidates that are screened at `speedup`, with the largest sure gain first.
    fn screened(&self, analysis: &Analysis, speedup: u32) -> Vec<Screened> {
        let mut loads: Vec<(u32, f64)> =
            analysis.candidates().map(|candidate| (candidate.id, analysis.load(candidate.id))).collect();
        loads.sort_by(|a, b| b.1.total_cmp(&a.1));
        let min_load = loads.first().map_or(0.0, |busiest| MIN_RELATIVE_LOAD * busiest.1.min(1.0));
        // Code with a small load can still be most of a latency.
        let has_latency = analysis.points().any(|(point, _)| point.kind() == Kind::Latency);
        let screen = |(position, (candidate, load)): (usize, (u32, f64))| {
            let estimates = analysis.running_fits(Trial { candidate, speedup }).map(|fit| fit.estimate);
            let (low, high) = estimates
                .filter(|estimate| estimate.has_interval())
                .map(|estimate| (estimate.low, estimate.high))
                .reduce(|a, b| (a.0.max(b.0), a.1.max(b.1)))
                .unwrap_or((0.0, 100.0));
            // The load is understated, since it is taken over a time that includes the pauses.
            let could_matter = load * f64::from(speedup) >= max_negligible_gain(speedup) / 2.0;
            Screened { candidate, low, high, is_awaited: position < BUSIEST_COUNT || could_matter || has_latency }
        };
        let busiest = loads.into_iter().take(self.max_candidates).filter(|&(_, load)| load > min_load);
        let mut screened: Vec<_> = busiest.enumerate().map(screen).collect();
        screened.sort_by(|a, b| b.low.total_cmp(&a.low));
        screened
    }

    /// Returns every trial that could be run next. If the user has selected candidates, no others are considered.
    fn statuses(&self, analysis: &Analysis) -> Vec<TrialStatus> {
        let trials = |candidate: u32| self.speedups.iter().map(move |&speedup| Trial { candidate, speedup });
        let selected: Vec<u32> =
            analysis.candidates().filter(|candidate| candidate.selected).map(|candidate| candidate.id).collect();
        if !selected.is_empty() {
            let weight = |trial: Trial| if analysis.load(trial.candidate) > 0.0 { 1.0 } else { 0.2 };
            let status = |trial| TrialStatus::new(analysis, trial, Need::Precision, weight(trial));
            return selected.into_iter().flat_map(trials).map(status).collect();
        }

        let Some(&screening) = self.speedups.iter().max_by_key(|&&speedup| screening_preference(speedup)) else {
            return Vec::new();
        };
        let screened = self.screened(analysis, screening);
        let best_low = screened.first().map_or(0.0, |best| best.low);
        let statuses =
            screened.iter().enumerate().flat_map(|(rank, &Screened { candidate, low, high, is_awaited })| {
                let leads = rank < LEADER_COUNT && low >= MIN_NOTABLE_GAIN;
                let could_be_first = high >= best_low && high > max_negligible_gain(screening);
                trials(candidate).map(move |trial| {
                    let (need, weight) = match trial.speedup == screening {
                        true if !is_awaited => (Need::Nothing, if leads { 1.0 } else { 0.4 }),
                        true if could_be_first => (Need::Precision, 1.0),
                        true => (Need::Verdict, if leads { 1.0 } else { 0.4 }),
                        false if leads && low >= MIN_LEADER_SHARE * best_low => (Need::Interval, 0.4),
                        false => (Need::Nothing, if leads { 0.4 } else { 0.02 }),
                    };
                    TrialStatus::new(analysis, trial, need, weight)
                })
            });
        statuses.collect()
    }

    /// Returns the trial for the next experiment, or `None` while there is no candidate.
    pub fn next(&mut self, analysis: &Analysis) -> Option<Trial> {
        // Candidates that the user has selected take turns, whatever their intervals are.
        let has_selection = analysis.candidates().any(|candidate| candidate.selected);
        let scored = self.statuses(analysis).into_iter().map(|status| {
            let TrialStatus { trial, weight, max_gain, fit, .. } = status;
            // An experiment that was chosen for one kernel may have tested the others too.
            let tries = self.tries.get(&trial).copied().unwrap_or(0).max(fit.map_or(0, |fit| fit.estimate.experiments));
            let fit = fit.filter(|fit| fit.estimate.has_interval());
            let uncertainty = fit.map_or(max_gain, |fit| fit.estimate.half_width().min(max_gain));
            let urgency = match (has_selection, status.is_done()) {
                (true, _) => weight,
                (false, true) if status.is_in_doubt() => IN_DOUBT_WEIGHT * uncertainty,
                (false, true) => UNNEEDED_WEIGHT * weight * uncertainty,
                (false, false) => weight.max(MIN_NEEDED_WEIGHT) * uncertainty,
            };
            // One more experiment narrows an interval by about `uncertainty / (tries + 1)`. The random factor keeps the
            // order of experiments from following a rhythm of the program.
            (trial, urgency / (tries + 1) as f64 * self.random.random_range(1.0..1.02))
        });
        let (trial, _) = scored.max_by(|a, b| a.1.total_cmp(&b.1))?;
        *self.tries.entry(trial).or_default() += 1;
        Some(trial)
    }

    /// Returns whether the ranking has settled: more experiments are unlikely to change what the report says.
    pub fn is_settled(&self, analysis: &Analysis) -> bool {
        let statuses = self.statuses(analysis);
        let is_well_measured =
            |status: &TrialStatus| status.fit.is_some_and(|fit| fit.estimate.experiments >= MIN_EXPERIMENTS_TO_CONFIRM);
        statuses.iter().any(is_well_measured) && statuses.iter().all(TrialStatus::is_done)
    }
}
