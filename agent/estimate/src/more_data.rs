//! Works out how much longer a recording would have had to be, to judge the code that is in doubt.

use std::{collections::HashSet, fmt};

use rprofd_proto::v1::{Candidate, Experiment};

use crate::{
    Analysis, Curve, Trial,
    estimate::{MIN_EXPERIMENTS, MIN_NOTABLE_GAIN, max_negligible_gain},
    planner::SCREENING_SPEEDUP,
    settling::MIN_EXPERIMENTS_TO_CONFIRM,
    statistics::median,
    trend::Trend,
};

/// Before any experiment has been timed, an experiment with its share of the baselines is taken to last for this many
/// periods of the progress point.
const PERIODS_PER_EXPERIMENT: f64 = 5.0;
/// Before any experiment has been timed, an experiment is also taken to last for at least this many seconds.
const MIN_SECONDS_PER_EXPERIMENT: f64 = 0.1;
/// The experiments that would just reach a verdict do so only half the time, since an estimate moves as it narrows. This
/// multiple of them does so nine times in ten: the square of (1.96 + 1.28) / 1.96.
const POWER_FACTOR: f64 = 2.7;
/// The factor on the time of the experiments that are needed, since others go to the curves of the leaders.
const MARGIN: f64 = 1.5;

/// What a longer recording would do for the code that is in doubt. `Display` gives that as advice.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum MoreData {
    /// About this many more seconds should give a verdict on that code.
    Seconds(f64),
    /// The error of the method, and not chance, stands in the way of a verdict.
    WouldNotHelp,
    /// No code is in doubt, or the profile does not tell how long its experiments took.
    Unknown,
}

impl fmt::Display for MoreData {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Seconds(seconds) if seconds < 120.0 => write!(formatter, "record for about {seconds:.0} s longer"),
            Self::Seconds(seconds) if seconds < 7200.0 => {
                write!(formatter, "record for about {:.0} minutes longer", seconds / 60.0)
            }
            Self::Seconds(_) => formatter.write_str("that would take a recording of several hours or more"),
            Self::WouldNotHelp => formatter.write_str("a longer recording would not help, so check with a real change"),
            Self::Unknown => formatter.write_str("record for longer"),
        }
    }
}

/// The real time that experiments take, including their warm-up, the baselines and any rests.
#[derive(Default)]
pub struct Pace {
    last_start_ns: Option<u64>,
    total_ns: f64,
    experiments: usize,
}

impl Pace {
    pub fn add(&mut self, experiment: &Experiment) {
        // The first experiment of a recording has no earlier start to count from.
        let last_start_ns = self.last_start_ns.replace(experiment.start_ns);
        let step_ns = last_start_ns.and_then(|last| experiment.start_ns.checked_sub(last));
        self.total_ns += step_ns.unwrap_or(experiment.duration_ns) as f64;
        self.experiments += usize::from(experiment.speedup > 0);
    }

    fn seconds_per_experiment(&self) -> Option<f64> {
        (self.experiments > 0).then(|| self.total_ns / 1e9 / self.experiments as f64)
    }
}

/// Rounds up to two digits at most, and to a multiple of five from ten on.
fn round_up(seconds: f64) -> f64 {
    let step = if seconds <= 10.0 { 1.0 } else { 10f64.powf(seconds.log10().floor()) / 2.0 };
    (seconds / step).ceil().max(1.0) * step
}

/// Returns the half-width within which a gain must be known for a verdict.
fn distance_to_verdict(gain: f64, chance_error: f64, negligible_gain: f64) -> f64 {
    let distance = (gain - MIN_NOTABLE_GAIN).max(negligible_gain - gain);
    // An estimate that lies far from both verdicts' bounds owes some of that distance to chance.
    (distance - chance_error).max(negligible_gain).min(distance)
}

/// Returns by what multiple of its experiments a curve of Coz must grow, at all its speedups alike, to get a verdict.
fn growth_needed(curve: &Curve) -> f64 {
    let Some(Trend { gain, low, high, negligible_gain, .. }) = Trend::of(&curve.gains) else {
        let experiments: usize = curve.gains.iter().map(|(_, estimate)| estimate.experiments).sum();
        return MIN_EXPERIMENTS_TO_CONFIRM as f64 / experiments.max(1) as f64;
    };
    let half_width = (high - low) / 2.0;
    (POWER_FACTOR * (half_width / distance_to_verdict(gain, half_width, negligible_gain)).powi(2) - 1.0).max(1.0)
}

impl Analysis {
    /// Returns how much longer to record for a verdict at a progress point: on each of its `curves` that is
    /// [in doubt](Curve::is_in_doubt), and on each candidate without a curve that takes enough time to matter. Curves
    /// of other points are ignored.
    pub fn more_data(&self, point: u32, curves: &[Curve]) -> MoreData {
        let curves: Vec<&Curve> = curves.iter().filter(|curve| curve.point.id == point).collect();
        let in_doubt: Vec<&Curve> = curves.iter().copied().filter(|curve| curve.is_in_doubt()).collect();
        let seconds = if self.has_unpaired {
            // Coz gives each candidate a fixed share of its experiments, so some are in doubt after any recording.
            self.seconds() * median(in_doubt.iter().copied().map(growth_needed).collect())
        } else {
            let untried = self.untried_count(&curves) as f64 * self.experiments_from_scratch(point, SCREENING_SPEEDUP);
            let experiments = untried + in_doubt.iter().filter_map(|curve| self.experiments_needed(curve)).sum::<f64>();
            if experiments == 0.0 && !in_doubt.is_empty() {
                return MoreData::WouldNotHelp;
            }
            MARGIN * experiments * self.seconds_per_experiment(point)
        };
        if seconds.is_normal() { MoreData::Seconds(round_up(seconds)) } else { MoreData::Unknown }
    }

    /// Returns the number of candidates that could matter, and have none of these `curves`.
    fn untried_count(&self, curves: &[&Curve]) -> usize {
        let tried: HashSet<u32> = curves.iter().map(|curve| curve.candidate.id).collect();
        let has_selection = self.candidates().any(|candidate| candidate.selected);
        let could_matter = |candidate: &Candidate| {
            let max_gain = self.load(candidate.id) * f64::from(SCREENING_SPEEDUP);
            if has_selection {
                candidate.selected && max_gain > 0.0
            } else {
                max_gain > max_negligible_gain(SCREENING_SPEEDUP)
            }
        };
        let untried = self.candidates().filter(|candidate| could_matter(candidate) && !tried.contains(&candidate.id));
        untried.count().max(usize::from(curves.is_empty()))
    }

    /// Returns how many experiments would show, at the noise of this point, that code which gains nothing is negligible.
    fn experiments_from_scratch(&self, point: u32, speedup: u32) -> f64 {
        let half_width_of_one = 2.0 * 100.0 * self.noise_variance(point).sqrt();
        (POWER_FACTOR * (half_width_of_one / max_negligible_gain(speedup)).powi(2))
            .max(MIN_EXPERIMENTS_TO_CONFIRM as f64)
    }

    /// Returns how many more experiments would give a curve a verdict if its gain stayed the same. Returns `None` if no
    /// number would.
    fn experiments_needed(&self, curve: &Curve) -> Option<f64> {
        let (speedup, estimate) = curve.headline;
        let count = estimate.experiments as f64;
        if !estimate.has_interval() {
            return Some(self.experiments_from_scratch(curve.point.id, speedup) - count);
        }
        let fit = self.running_fit(curve.point.id, Trial { candidate: curve.candidate.id, speedup });
        let (chance_error, method_error) =
            fit.map_or((estimate.half_width(), 0.0), |fit| (fit.chance_error, fit.method_error));
        let to_verdict = distance_to_verdict(estimate.gain, chance_error, max_negligible_gain(speedup));
        let room_for_chance = Some(to_verdict.powi(2) - method_error.powi(2)).filter(|&room| room > 0.0)?;
        Some((POWER_FACTOR * count * chance_error.powi(2) / room_for_chance - count).max(MIN_EXPERIMENTS as f64))
    }

    fn seconds_per_experiment(&self, point: u32) -> f64 {
        self.pace.seconds_per_experiment().unwrap_or_else(|| {
            let visits = self.points().find(|(known, _)| known.id == point).map_or(0, |(_, visits)| visits);
            (PERIODS_PER_EXPERIMENT * self.seconds() / visits as f64).max(MIN_SECONDS_PER_EXPERIMENT)
        })
    }
}
