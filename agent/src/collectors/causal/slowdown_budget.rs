//! `--max-slowdown`: leaves the target alone for long enough that, on average, the recording costs no more than allowed.
//! The costs that are assumed here are generous.

use rprofd_proto::v1::Experiment;

/// The share of the target's time that sampling is taken to cost.
const SAMPLING_SHARE: f64 = 0.04;
/// What one visit of a probed progress point is taken to cost the target.
const VISIT_COST_NS: f64 = 2_000.0;
/// What one pause is taken to cost the target, beyond the time for which the thread is stopped.
const PAUSE_COST_NS: f64 = 50_000.0;
/// The part of the user's limit that is spent on the costs above. The remainder is left for costs that are not counted.
const USABLE_FRACTION: f64 = 0.7;

pub struct SlowdownBudget {
    /// The share of the target's time that may be taken.
    allowed_share: f64,
    /// The time that has been taken from the target beyond the allowed share.
    excess_ns: f64,
}

impl SlowdownBudget {
    /// `None` if `percent` is zero, which means no limit.
    pub fn new(percent: f64) -> Option<Self> {
        (percent > 0.0).then_some(Self { allowed_share: USABLE_FRACTION * percent / 100.0, excess_ns: 0.0 })
    }

    /// Charges `elapsed_ns` of sampling, during which the target also lost `other_cost_ns`.
    pub fn charge(&mut self, elapsed_ns: u64, other_cost_ns: f64) {
        self.excess_ns =
            (self.excess_ns + other_cost_ns + (SAMPLING_SHARE - self.allowed_share) * elapsed_ns as f64).max(0.0);
    }

    /// Charges an experiment that took `elapsed_ns` in all, of which `experiment` describes only the measured part.
    pub fn charge_experiment(&mut self, elapsed_ns: u64, experiment: &Experiment) {
        // Threads pause side by side, so together they cost no more than the delay that was inserted.
        let inserted_ns = experiment.hit_ns * u64::from(experiment.speedup) / 100;
        let paused_ns = experiment.paused_ns.min(inserted_ns).min(experiment.duration_ns);
        let visits: u64 = experiment.measurements.iter().map(|measurement| measurement.visits).sum();
        let lost_ns = paused_ns as f64 + VISIT_COST_NS * visits as f64 + PAUSE_COST_NS * experiment.pauses as f64;
        self.charge(elapsed_ns, (lost_ns / experiment.duration_ns.max(1) as f64).min(1.0) * elapsed_ns as f64);
    }

    /// Returns the idle time needed to get back within the budget, and assumes that the caller rests for that long.
    pub fn take_rest(&mut self) -> u64 {
        (std::mem::take(&mut self.excess_ns) / self.allowed_share) as u64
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
            let mut budget = SlowdownBudget::new(percent).unwrap();
            budget.charge_experiment(1000, &half_paused);
            let loss = 100.0 * 500.0 / (1000 + budget.take_rest()) as f64;
            assert!(percent / 2.0 < loss && loss <= percent, "{loss}% of {percent}%");
            assert_eq!(budget.take_rest(), 0);
        }
    }
}
