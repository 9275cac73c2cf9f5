//! `--max-slowdown`: rests the target for long enough that, on average, the recording costs no more than allowed.

use rprofd_proto::v1::Experiment;

/// What a sample, a probe and a pause are each taken to cost the target, in nanoseconds. These are generous.
const SAMPLING_SHARE: f64 = 0.04;
const VISIT_NS: f64 = 2_000.0;
const PAUSE_NS: f64 = 50_000.0;
/// The rest of the allowance is left for what is not counted.
const MARGIN: f64 = 0.7;

pub struct Budget {
    /// The share of the target's time that may be taken.
    allowance: f64,
    /// Time taken from the target, less its allowance so far.
    overdraft: f64,
}

impl Budget {
    /// `None` if there is no limit.
    pub fn new(percent: f64) -> Option<Self> {
        (percent > 0.0).then_some(Self { allowance: MARGIN * percent / 100.0, overdraft: 0.0 })
    }

    /// Charges `elapsed` nanoseconds of sampling, in which the target also lost `more`.
    pub fn charge(&mut self, elapsed: u64, more: f64) {
        self.overdraft = (self.overdraft + more + (SAMPLING_SHARE - self.allowance) * elapsed as f64).max(0.0);
    }

    /// Charges an experiment that took `elapsed` in all, of which only a part was measured.
    pub fn charge_experiment(&mut self, elapsed: u64, experiment: &Experiment) {
        // Threads pause side by side, so together they cost no more than the delay that was inserted.
        let paused = experiment
            .paused_ns
            .min(experiment.hit_ns * u64::from(experiment.speedup) / 100)
            .min(experiment.duration_ns);
        let visits: u64 = experiment.measurements.iter().map(|measurement| measurement.visits).sum();
        let lost = paused as f64 + VISIT_NS * visits as f64 + PAUSE_NS * experiment.pauses as f64;
        self.charge(elapsed, (lost / experiment.duration_ns.max(1) as f64).min(1.0) * elapsed as f64);
    }

    /// How long a rest pays off the overdraft. The rest is taken to follow.
    pub fn take_rest(&mut self) -> u64 {
        (std::mem::take(&mut self.overdraft) / self.allowance) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rest_keeps_the_loss_within_the_limit() {
        let half_paused =
            Experiment { speedup: 50, duration_ns: 1000, hit_ns: 1000, paused_ns: 500, ..Experiment::default() };
        for percent in [1.0, 5.0, 30.0] {
            let mut budget = Budget::new(percent).unwrap();
            budget.charge_experiment(1000, &half_paused);
            let loss = 100.0 * 500.0 / (1000 + budget.take_rest()) as f64;
            assert!(percent / 2.0 < loss && loss <= percent, "{loss}% of {percent}%");
            assert_eq!(budget.take_rest(), 0);
        }
    }
}
