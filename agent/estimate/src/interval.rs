//! Combines the observations of one trial into a mean gain with a 95% confidence interval: one point on a curve.

use std::collections::HashMap;

use statrs::statistics::Statistics;

use crate::{
    Estimate,
    method_error::{CpuUse, MethodError},
    pairing::{Noise, Observation, Reference},
    statistics::{MAD_TO_DEVIATION, median, t_half_width},
    steady_state::SteadyState,
};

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
/// With 95% confidence, a phase that none of `n` experiments has met takes less than this number divided by `n` of the
/// time. Statisticians call this the rule of three.
const MAX_UNMET_PHASES: f64 = 3.0;

/// What the whole recording, and not only a trial's own experiments, says about the trial. The numbers are fractions.
#[derive(Clone, Copy)]
pub struct Background {
    pub speedup: f64,
    pub noise: Noise,
    pub method_error: MethodError,
    pub cpu_use: CpuUse,
    /// The least that the trial's inserted delay fraction can be, on average over the recording.
    pub min_delay_fraction: f64,
    /// `None` at a latency point. A latency can fall by more than the time that is taken off the code, since the
    /// queue of requests shortens too.
    pub throughput: Option<ThroughputBackground>,
}

#[derive(Clone, Copy)]
pub struct ThroughputBackground {
    /// The inserted delay fraction that the samples of the whole recording imply.
    pub delay_fraction: f64,
    /// The high end of the interval of `delay_fraction`.
    pub max_delay_fraction: f64,
    /// The most time that the program saves for each unit of CPU time that the candidate saves. The factor exceeds one
    /// where running code also has to wait for a CPU.
    pub time_per_cpu_time: f64,
}

/// An estimate, with the parts of its error in percentage points.
#[derive(Clone, Copy, Debug)]
pub struct Fit {
    pub estimate: Estimate,
    /// The part of the half-width that more experiments would shrink.
    pub chance_error: f64,
    /// The part of the half-width that more experiments would leave as it is.
    pub method_error: f64,
    /// How much higher the gain may be, because the kernel may place threads better after a real speedup.
    pub placement_error: f64,
    /// Whether the experiments show, beyond their error, a larger gain than the code can give.
    pub exceeds_limit: bool,
    pub steady_state: SteadyState,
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
        if let Reference::Baselines { before, after, .. } = observation.reference {
            unshared_weight += if before == after { 1.0 } else { 0.5 };
            for baseline in [before, after] {
                *weights.entry(baseline).or_default() += 0.5;
            }
        }
    }
    let count = observations.len() as f64;
    (count + weights.values().map(|weight| weight * weight).sum::<f64>()) / (count + unshared_weight)
}

/// Returns the half-width that chance gives to the mean of `gains`, of which `clipped` were outliers.
fn chance_error(observations: &[Observation], gains: &[f64], clipped: usize, noise: Noise) -> f64 {
    let (count, mean) = (gains.len() as f64, gains.mean());
    let squares =
        gains.iter().map(|gain| (gain - mean).powi(2)).sum::<f64>() * (count / (count - clipped as f64)).powi(2);
    // Experiments beside one stalled baseline are all wrong alike, so their own scatter does not show their error. The
    // step between their two baselines does.
    let expected_variance = |observation: &Observation| match observation.reference {
        Reference::Baselines { variance, .. } => noise.variance.max((noise.variance + variance) / 2.0),
        Reference::OwnRealTime { variance } => variance,
    };
    let paired = observations.iter().any(|observation| matches!(observation.reference, Reference::Baselines { .. }));
    let prior = if paired { PRIOR_WEIGHT.min(noise.steps / 2) } else { 1 } as f64;
    let degrees_of_freedom = count - 1.0 + prior;
    let variance = (squares + prior * observations.iter().map(expected_variance).mean()) / degrees_of_freedom;
    t_half_width(0.95, variance * shared_baseline_factor(observations) / count, degrees_of_freedom)
}

/// Returns how far below and how far above `gain` the truth may lie, because the candidate ran more or less in the
/// experiments, whose mean inserted delay fraction is `delay_fraction`, than in the whole recording.
fn phase_errors(gain: f64, delay_fraction: f64, count: usize, background: &Background) -> [f64; 2] {
    let overall = background.throughput.map_or(f64::INFINITY, |throughput| throughput.max_delay_fraction);
    let overstated = if delay_fraction > overall { gain.max(0.0) * (1.0 - overall / delay_fraction) } else { 0.0 };
    let threads = (background.min_delay_fraction / background.speedup).max(1.0);
    let understated = (background.min_delay_fraction - delay_fraction).max(0.0) / threads;
    [overstated, understated].map(|error| error.min(background.speedup * MAX_UNMET_PHASES / count as f64))
}

/// Returns the mean gain of one trial's observations, with its interval. Each side of the interval is the root of the
/// sum of the squares of three errors: chance, phases of the program, and the error of the method.
///
/// A gain in throughput is cut down to the most that the code can give: the time that the speedup takes off the code,
/// and never more than the speedup, plus the sleeps that are avoided. What is cut off is an error too, and lowers the interval.
pub fn fit(observations: &[Observation], background: &Background) -> Fit {
    let steady_state = SteadyState::of(observations);
    let counts = |one: &&Observation| one.had_long_warm_up || steady_state != SteadyState::NeedsLongWarmUp;
    let observations = &observations.iter().filter(counts).cloned().collect::<Vec<_>>();
    let count = observations.len();
    let delay_fraction = observations.iter().map(|observation| observation.delay_fraction).mean();
    let (gains, clipped) = clip_outliers(observations);
    let corrected =
        background.throughput.and_then(|overall| correct_for_phases(observations, &gains, overall.delay_fraction));
    let (gains, [overstated, understated]) = match corrected {
        Some(corrected) => (corrected, [0.0; 2]),
        None => {
            let errors = phase_errors(gains.iter().mean(), delay_fraction, count, background);
            (gains, errors)
        }
    };
    let overstated = if let SteadyState::InDoubt(doubt) = steady_state { overstated.hypot(doubt) } else { overstated };
    let chance_error = chance_error(observations, &gains, clipped, background.noise);
    let avoided_sleeps = observations.iter().map(|observation| observation.avoided_sleep_fraction).mean();
    // However many threads are credited at once, the global delay grows no faster than the speedup.
    let method_error = background.method_error.half_width(delay_fraction.min(background.speedup), avoided_sleeps);
    let half_width = chance_error.hypot(method_error);

    let limit = background.throughput.map_or(1.0, |overall| {
        (overall.max_delay_fraction.max(delay_fraction) * overall.time_per_cpu_time).min(background.speedup)
            + avoided_sleeps
    });
    let measured = gains.mean();
    let (gain, excess) = (measured.min(limit), (measured - limit).max(0.0));
    let placement_error = background.cpu_use.placement_error(gain, delay_fraction, background.speedup);
    let ends = [
        gain - half_width.hypot(overstated).hypot(excess),
        gain + half_width.hypot(understated).hypot(placement_error),
    ];
    let estimate = Estimate::from_fractions(gain, ends, (limit + method_error).min(1.0), count);
    Fit {
        estimate,
        chance_error: 100.0 * chance_error.hypot(overstated.max(understated)),
        method_error: 100.0 * method_error,
        placement_error: 100.0 * placement_error,
        steady_state,
        exceeds_limit: estimate.has_interval() && excess > half_width,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The background of a speedup of 50% at a latency point, with 1% of noise.
    const LATENCY: Background = Background {
        speedup: 0.5,
        noise: Noise { variance: 1e-4, steps: 20 },
        method_error: MethodError { spread_share: 0.0, disturbed_share: 0.0 },
        cpu_use: CpuUse { cpus: 0.0, busy_cpus: 0.0, queued_share: 0.0 },
        min_delay_fraction: 0.0,
        throughput: None,
    };

    /// Returns the same background at a throughput point, where the whole recording has this inserted delay fraction.
    fn throughput(delay_fraction: f64) -> Background {
        let overall =
            ThroughputBackground { delay_fraction, max_delay_fraction: delay_fraction, time_per_cpu_time: 1.0 };
        Background { min_delay_fraction: delay_fraction, throughput: Some(overall), ..LATENCY }
    }

    /// Returns an observation for each gain and inserted delay fraction. No two share a baseline.
    fn paired(gains: &[(f64, f64)]) -> Vec<Observation> {
        let observation = |(&(gain, delay_fraction), index): (&(f64, f64), u32)| Observation {
            avoided_sleep_fraction: 0.0,
            missing_work: 0.0,
            had_long_warm_up: false,
            gain,
            delay_fraction,
            reference: Reference::Baselines { before: 2 * index, after: 2 * index + 1, variance: 0.0 },
        };
        gains.iter().zip(0..).map(observation).collect()
    }

    fn estimate(gains: &[(f64, f64)], background: Background) -> Estimate {
        fit(&paired(gains), &background).estimate
    }

    #[test]
    fn a_stall_is_clipped_but_a_rare_phase_is_kept() {
        let mut stalled = [0.19, 0.2, 0.21].repeat(4).into_iter().map(|gain| (gain, 0.25)).collect::<Vec<_>>();
        stalled[4].0 = -2.0;
        assert!((estimate(&stalled, LATENCY).gain - 20.0).abs() < 1.0);

        let mut phased = vec![(0.0, 0.0); 9];
        phased.push((0.5, 0.5));
        assert!((estimate(&phased, LATENCY).gain - 5.0).abs() < 1e-9);
    }

    #[test]
    fn experiments_beside_one_stalled_baseline_show_no_sure_gain() {
        let beside = |before| Observation {
            avoided_sleep_fraction: 0.0,
            missing_work: 0.0,
            had_long_warm_up: false,
            gain: 0.17,
            delay_fraction: 0.3,
            reference: Reference::Baselines { before, after: before + 1, variance: 0.085 },
        };
        assert!(fit(&[beside(1), beside(1), beside(2)], &throughput(0.3)).estimate.low < 0.0);
    }

    #[test]
    fn experiments_that_met_a_phase_too_often_are_corrected() {
        let gains = [[(0.4, 0.4); 6].as_slice(), &[(0.0, 0.0); 4]].concat();
        let corrected = estimate(&gains, throughput(0.2));
        assert!((corrected.gain - 20.0).abs() < 1e-9 && corrected.half_width() < 3.0, "{corrected:?}");
        assert!((estimate(&gains, throughput(0.9)).gain - 24.0).abs() < 1e-9);
    }

    #[test]
    fn experiments_that_all_met_one_phase_allow_for_the_other() {
        for phase in [(0.0, 0.0), (0.4, 0.4)] {
            let Estimate { low, high, .. } = estimate(&[phase; 3], throughput(0.2));
            assert!((low..=high).contains(&20.0), "{low} to {high}");
        }
    }

    #[test]
    fn one_or_two_experiments_claim_nothing_but_the_limit() {
        for count in [1, 2] {
            let one = estimate(&vec![(0.444, 0.25); count], throughput(0.25));
            assert!(!one.has_interval() && (one.gain, one.low) == (25.0, -100.0) && one.high < 27.0, "{one:?}");
        }
    }

    #[test]
    fn only_a_latency_can_gain_more_than_the_speedup_takes_off() {
        let observations = paired(&[(0.7, 0.9); 8]);
        let Fit { estimate, exceeds_limit, .. } = fit(&observations, &throughput(0.9));
        assert!(exceeds_limit && estimate.gain == 50.0 && estimate.low < 30.0, "{estimate:?}");
        let Fit { estimate, exceeds_limit, .. } = fit(&observations, &LATENCY);
        assert!(!exceeds_limit && estimate.low > 60.0, "{estimate:?}");
    }
}
