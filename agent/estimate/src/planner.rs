//! Chooses each experiment where it will tell the most, and knows when the ranking has settled.

use std::collections::HashMap;

use rand::{Rng, SeedableRng, rngs::StdRng};

use crate::{
    Analysis, Estimate,
    curve::{LEAST_EXPERIMENTS, NOTABLE, negligible},
};

/// Candidates are screened at the speedup nearest to this: large enough to show, small enough to stay realistic.
const SCREENING_SPEEDUP: u32 = 50;
const MAX_CANDIDATES: usize = 48;
/// Code that keeps fewer CPUs busy than this share of the busiest candidate is not tried.
const LEAST_LOAD: f64 = 0.005;
/// This many of the best candidates get whole curves.
const LEADERS: usize = 4;
/// A candidate is out of the race when it can gain at most this share of what the best is sure to.
const OUTCLASSED: f64 = 0.5;
/// An estimate is good enough within this many points, or this share of itself, or after this many experiments.
const GOOD_ENOUGH: (f64, f64, usize) = (1.5, 0.08, 40);

/// A candidate at a speedup in percent.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Trial {
    pub candidate: u32,
    pub speedup: u32,
}

/// Larger for a better speedup to screen at.
pub fn screening_merit(speedup: u32) -> (i64, u32) {
    (-i64::from(speedup.abs_diff(SCREENING_SPEEDUP)), speedup)
}

/// How much a trial matters to the report.
#[derive(Clone, Copy, PartialEq)]
enum Stake {
    /// The user asked for it, or the ranking depends on it.
    Ranking,
    /// It fills in a leader's curve.
    Curve,
    /// Its candidate is known not to matter much.
    Outclassed,
    Spare,
}

struct Prospect {
    trial: Trial,
    stake: Stake,
    /// The most that it could gain, in percent.
    potential: f64,
    /// The least certain of its estimates.
    estimate: Option<Estimate>,
}

pub struct Planner {
    speedups: Vec<u32>,
    /// If the number of experiments is fixed, how many candidates it can pay for.
    most_candidates: usize,
    tries: HashMap<Trial, usize>,
    random: StdRng,
}

impl Planner {
    pub fn new(speedups: Vec<u32>, seed: u64, budget: Option<usize>) -> Self {
        let most_candidates =
            budget.map_or(MAX_CANDIDATES, |budget| (budget / LEAST_EXPERIMENTS).clamp(1, MAX_CANDIDATES));
        Self { speedups, most_candidates, tries: HashMap::new(), random: StdRng::seed_from_u64(seed) }
    }

    fn prospects(&self, analysis: &Analysis) -> Vec<Prospect> {
        let prospect = |trial: Trial, stake| Prospect {
            trial,
            stake,
            potential: analysis.load(trial.candidate).min(1.0) * f64::from(trial.speedup),
            estimate: analysis.progress(trial).max_by(|a, b| a.half_width().total_cmp(&b.half_width())),
        };
        let trials = |candidate: u32| self.speedups.iter().map(move |&speedup| Trial { candidate, speedup });
        let selected: Vec<u32> =
            analysis.candidates().filter(|candidate| candidate.selected).map(|candidate| candidate.id).collect();
        if !selected.is_empty() {
            let stake =
                |trial: Trial| if analysis.load(trial.candidate) > 0.0 { Stake::Ranking } else { Stake::Outclassed };
            return selected.into_iter().flat_map(trials).map(|trial| prospect(trial, stake(trial))).collect();
        }

        let mut loads: Vec<(u32, f64)> =
            analysis.candidates().map(|candidate| (candidate.id, analysis.load(candidate.id))).collect();
        loads.sort_by(|a, b| b.1.total_cmp(&a.1));
        let least = loads.first().map_or(0.0, |busiest| LEAST_LOAD * busiest.1);
        let Some(&screening) = self.speedups.iter().max_by_key(|&&speedup| screening_merit(speedup)) else {
            return Vec::new();
        };
        // Each candidate with the least and the most that it gains at its best point.
        let bounds = |(candidate, _): (u32, f64)| {
            let backed = analysis.progress(Trial { candidate, speedup: screening }).filter(|one| one.experiments >= 2);
            (
                candidate,
                backed
                    .map(|one| (one.low, one.high))
                    .reduce(|a, b| (a.0.max(b.0), a.1.max(b.1)))
                    .unwrap_or((0.0, 100.0)),
            )
        };
        let mut field: Vec<_> =
            loads.into_iter().take(self.most_candidates).filter(|one| one.1 > least).map(bounds).collect();
        field.sort_by(|a, b| b.1.0.total_cmp(&a.1.0));
        let bar = field.first().map_or(0.0, |best| OUTCLASSED * best.1.0).max(2.0 * NOTABLE);

        let ranked = field.iter().enumerate().flat_map(|(rank, &(candidate, (low, high)))| {
            let leads = rank < LEADERS && low >= NOTABLE;
            trials(candidate).map(move |trial| match trial.speedup == screening {
                true if leads || high >= bar => (trial, Stake::Ranking),
                true => (trial, Stake::Outclassed),
                false if leads => (trial, Stake::Curve),
                false => (trial, Stake::Spare),
            })
        });
        ranked.map(|(trial, stake)| prospect(trial, stake)).collect()
    }

    /// `None` while there is no candidate.
    pub fn next(&mut self, analysis: &Analysis) -> Option<Trial> {
        let evenly = analysis.candidates().any(|candidate| candidate.selected);
        let scored = self.prospects(analysis).into_iter().map(|Prospect { trial, stake, potential, estimate }| {
            let tries = self.tries.get(&trial).copied().unwrap_or(0);
            let measured = estimate.filter(|_| tries >= LEAST_EXPERIMENTS).map(|estimate| estimate.half_width());
            let doubt = if evenly { 1.0 } else { measured.unwrap_or(potential).min(potential) };
            let lacks_verdict = |one: Estimate| one.low < NOTABLE && one.high > negligible(trial.speedup.into());
            let weight = match stake {
                Stake::Ranking => 1.0,
                Stake::Curve => 0.4,
                Stake::Outclassed if measured.is_none() => 0.4,
                // Users also want to hear what not to bother with.
                Stake::Outclassed if estimate.is_some_and(lacks_verdict) => 0.8,
                Stake::Outclassed => 0.2,
                Stake::Spare => 0.02,
            };
            // One more experiment narrows an interval by about this much. Chance keeps the order from following a
            // rhythm of the program.
            (trial, weight * doubt / (tries + 1) as f64 * self.random.random_range(1.0..1.02))
        });
        let (trial, _) = scored.max_by(|a, b| a.1.total_cmp(&b.1))?;
        *self.tries.entry(trial).or_default() += 1;
        Some(trial)
    }

    /// Whether more experiments are unlikely to change what the report says.
    pub fn is_settled(&self, analysis: &Analysis) -> bool {
        let (points, share, enough) = GOOD_ENOUGH;
        let precise = |estimate: &Estimate| {
            estimate.half_width() <= points.max(share * estimate.gain) || estimate.experiments >= enough
        };
        let is_done = |prospect: &Prospect| match (prospect.stake, &prospect.estimate) {
            (Stake::Spare, _) => true,
            (_, Some(estimate)) if estimate.experiments >= LEAST_EXPERIMENTS => {
                prospect.stake == Stake::Outclassed || precise(estimate)
            }
            _ => prospect.potential < NOTABLE,
        };
        let prospects = self.prospects(analysis);
        let measured = |prospect: &Prospect| {
            prospect.estimate.is_some_and(|estimate| estimate.experiments >= 2 * LEAST_EXPERIMENTS)
        };
        prospects.iter().any(measured) && prospects.iter().all(is_done)
    }
}
