//! Decides which experiments are baselines. Experiments come in *blocks*: two trials with a baseline on either side.
//! Each gain is taken against those two baselines, which cancels drift.

use rprofd_estimate::Trial;

const TRIALS_PER_BLOCK: u32 = 2;

pub struct BaselineSchedule {
    trials_since_baseline: u32,
    /// Whether there has been a trial since the schedule was last restarted.
    has_had_trial: bool,
}

impl Default for BaselineSchedule {
    fn default() -> Self {
        Self { trials_since_baseline: TRIALS_PER_BLOCK, has_had_trial: false }
    }
}

impl BaselineSchedule {
    /// How many of so many experiments are trials.
    pub fn trials_among(experiments: usize) -> usize {
        experiments * TRIALS_PER_BLOCK as usize / (TRIALS_PER_BLOCK as usize + 1)
    }

    /// Makes the next experiment a baseline. Call this when conditions change, so that no trial is compared with a
    /// baseline that ran under other conditions.
    pub fn restart(&mut self) {
        *self = Self::default();
    }

    /// Whether the last experiment was a baseline that ended a block.
    pub fn is_between_blocks(&self) -> bool {
        self.trials_since_baseline == 0 && self.has_had_trial
    }

    /// Returns the trial of the next experiment, or `None` for a baseline. `choose_trial` is asked only if a trial is
    /// due, and if it has none, the experiment is a baseline too.
    pub fn next_experiment(&mut self, choose_trial: impl FnOnce() -> Option<Trial>) -> Option<Trial> {
        let trial = if self.trials_since_baseline < TRIALS_PER_BLOCK { choose_trial() } else { None };
        self.trials_since_baseline = if trial.is_some() { self.trials_since_baseline + 1 } else { 0 };
        self.has_had_trial |= trial.is_some();
        trial
    }
}
