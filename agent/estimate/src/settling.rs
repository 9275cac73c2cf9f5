//! What must be known of each trial before the ranking has settled.
//!
//! Only the error from chance is waited for, since more experiments do not shrink the error of the method.

use crate::{
    estimate::{MIN_EXPERIMENTS, MIN_NOTABLE_GAIN, max_negligible_gain},
    interval::Fit,
    steady_state::SteadyState,
};

/// A gain is not accepted with fewer experiments than this. A recording that stopped at the first sure-looking result
/// would keep every result that is lucky.
pub const MIN_EXPERIMENTS_TO_CONFIRM: usize = 2 * MIN_EXPERIMENTS;
/// An estimate is precise if its error from chance is at most this many percentage points.
const TARGET_ERROR: f64 = 2.0;
/// An estimate is also precise if its error from chance is at most this share of its gain.
const TARGET_RELATIVE_ERROR: f64 = 0.1;
/// After this many experiments, a trial that needs precision is accepted however wide its interval is.
const MAX_EXPERIMENTS_FOR_PRECISION: usize = 30;
/// After this many experiments, a trial that needs only a verdict is accepted without one.
const MAX_EXPERIMENTS_FOR_VERDICT: usize = 12;

#[derive(Clone, Copy)]
pub enum Need {
    /// The user has selected the trial's candidate, or the candidate could rank first.
    Precision,
    /// The trial's candidate cannot rank first, but the report should say whether to optimise it.
    Verdict,
    /// The trial fills in the curve of a leading candidate.
    Interval,
    Nothing,
}

impl Need {
    /// Returns whether `fit`, of a trial with this `speedup`, is all that is needed.
    pub fn is_met(self, speedup: u32, fit: Option<Fit>) -> bool {
        let Some(Fit { estimate, chance_error, method_error, .. }) = fit.filter(|fit| fit.estimate.has_interval())
        else {
            return matches!(self, Self::Nothing);
        };
        if matches!(fit, Some(Fit { steady_state: SteadyState::InDoubt(_), .. })) {
            return matches!(self, Self::Nothing);
        }
        let is_confirmed = estimate.experiments >= MIN_EXPERIMENTS_TO_CONFIRM;
        let target_error = TARGET_ERROR.max(TARGET_RELATIVE_ERROR * estimate.gain).max(method_error);
        let is_precise = is_confirmed && chance_error <= target_error;
        match self {
            Self::Precision => is_precise || estimate.experiments >= MAX_EXPERIMENTS_FOR_PRECISION,
            Self::Verdict => {
                let gains = is_confirmed && estimate.low >= MIN_NOTABLE_GAIN;
                let is_negligible = estimate.high <= max_negligible_gain(speedup);
                gains || is_negligible || is_precise || estimate.experiments >= MAX_EXPERIMENTS_FOR_VERDICT
            }
            Self::Interval | Self::Nothing => true,
        }
    }
}
