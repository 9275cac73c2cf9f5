//! Tells whether the experiments of a trial have reached a steady state.
//!
//! A stage of a pipeline that is sped up first works off its queue, and for that long seems to gain more than the other
//! stages would allow. The sign of this is that the program does less work for each unit of progress than in a baseline.
//! An unrelated busy thread gives the same sign, so the sign only leads to experiments with a long warm-up, which decide.

use statrs::statistics::Statistics;

use crate::{estimate::MIN_EXPERIMENTS, pairing::Observation};

/// Less missing work than this share is no sign of a queue.
const MIN_MISSING_WORK: f64 = 0.05;
/// A smaller gain than this is not worth a long warm-up.
const MIN_GAIN: f64 = 0.03;
/// The missing work must be this many standard errors above zero.
const MIN_STANDARD_ERRORS: f64 = 1.5;
/// The number of experiments with a long warm-up that decide.
const LONG_EXPERIMENTS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SteadyState {
    Reached,
    /// The gain may be overstated by this fraction.
    InDoubt(f64),
    /// Only the experiments with a long warm-up count.
    NeedsLongWarmUp,
}

impl SteadyState {
    pub fn of(observations: &[Observation]) -> Self {
        let (long, short): (Vec<_>, Vec<_>) = observations.iter().partition(|one| one.had_long_warm_up);
        if short.len() < MIN_EXPERIMENTS {
            return Self::Reached;
        }
        let mean_and_error = |of: &[&Observation], value: fn(&Observation) -> f64| {
            let values = || of.iter().map(|one| value(one));
            (values().mean(), values().std_dev() / (of.len() as f64).sqrt())
        };
        let (gain, gain_error) = mean_and_error(&short, |one| one.gain);
        let (missing, missing_error) = mean_and_error(&short, |one| one.missing_work);
        if long.len() >= LONG_EXPERIMENTS {
            let (long_gain, long_error) = mean_and_error(&long, |one| one.gain);
            let gains_less = gain - long_gain > gain_error.hypot(long_error).max(MIN_GAIN);
            let does_more = mean_and_error(&long, |one| one.missing_work).0 < missing / 2.0;
            return if gains_less || does_more { Self::NeedsLongWarmUp } else { Self::Reached };
        }
        let is_missing = missing > MIN_MISSING_WORK.max(MIN_STANDARD_ERRORS * missing_error);
        if is_missing && gain > MIN_GAIN { Self::InDoubt(missing.min(gain)) } else { Self::Reached }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pairing::Reference;

    /// `short` and `long` are the gain and the missing work of the experiments with each warm-up.
    fn state(short: (f64, f64), long: Option<(f64, f64)>) -> SteadyState {
        let five = |((gain, missing_work), had_long_warm_up): ((f64, f64), bool)| {
            (-2..=2).map(move |step| Observation {
                gain: gain + f64::from(step) / 100.0,
                delay_fraction: 0.5,
                avoided_sleep_fraction: 0.0,
                missing_work,
                had_long_warm_up,
                reference: Reference::OwnRealTime { variance: 0.0 },
            })
        };
        let kinds = [(short, false)].into_iter().chain(long.map(|long| (long, true)));
        SteadyState::of(&kinds.flat_map(five).collect::<Vec<_>>())
    }

    #[test]
    fn missing_work_is_a_queue_only_if_a_long_warm_up_changes_the_result() {
        assert_eq!(state((0.45, 0.0), None), SteadyState::Reached);
        assert_eq!(state((0.45, 0.25), None), SteadyState::InDoubt(0.25));
        assert_eq!(state((0.45, 0.25), Some((0.3, 0.0))), SteadyState::NeedsLongWarmUp);
        assert_eq!(state((0.45, 0.25), Some((0.45, 0.25))), SteadyState::Reached);
    }
}
