//! Counts the visits of a second point beside the one that discovery has picked, and warns if the two
//! [disagree](rprofd_estimate::cross_check). The second point gets no curves, and bounds no measurement.

use rprofd_estimate::{
    Trial,
    cross_check::{CrossCheck, Disagreement},
};
use rprofd_shared::control::MAX_POINTS;

use super::DiscoveredPoint;
use crate::{
    collector::Context,
    kernel::ProgressCounters,
    probes::{Group, Probes},
};

/// The kernel's counter for the second point. Discovery counts too few points to reach it.
const COUNTER_INDEX: u8 = (MAX_POINTS - 1) as u8;

pub struct SecondPoint {
    name: String,
    chosen_name: String,
    chosen_index: u8,
    group: Group,
    counters: ProgressCounters,
    /// The visits of the chosen and of the second point when the present measurement began.
    visits_at_start: Option<[u64; 2]>,
    check: CrossCheck,
}

impl SecondPoint {
    /// Probes the second point of `found`, if it has one. `chosen_index` is the counter of the chosen point.
    pub fn new(
        probes: &mut Probes,
        counters: ProgressCounters,
        found: &DiscoveredPoint,
        chosen_index: u8,
    ) -> Option<Self> {
        let (second, group) = (found.second.as_ref()?, probes.new_group());
        second.sites.count_visits(probes, group, COUNTER_INDEX);
        counters.enable(COUNTER_INDEX);
        Some(Self {
            name: second.name.clone(),
            chosen_name: found.rates[0].name.clone(),
            chosen_index,
            group,
            counters,
            visits_at_start: None,
            check: CrossCheck::default(),
        })
    }

    fn visits(&self) -> [u64; 2] {
        [self.chosen_index, COUNTER_INDEX].map(|index| self.counters.visits(index))
    }

    /// Takes the probes out, or has them put back.
    pub fn set_counting(&self, probes: &mut Probes, on: bool) {
        probes.set_enabled(self.group, on);
    }

    pub fn start_experiment(&mut self) {
        self.visits_at_start = None;
    }

    /// Notes a boundary visit. The first of an experiment starts its measurement.
    pub fn add_boundary_visit(&mut self) {
        self.visits_at_start = self.visits_at_start.or(Some(self.visits()));
    }

    /// Ends the measurement of an experiment. `trial` is `None` for a baseline.
    pub fn end_measurement(&mut self, trial: Option<Trial>) {
        if let Some(start) = self.visits_at_start.take() {
            let end = self.visits();
            let [chosen, second] = [0, 1].map(|point| end[point].saturating_sub(start[point]) as f64);
            self.check.add(trial, second / chosen);
        }
    }

    /// Removes the probes, and warns if the points have disagreed. `name_of` gives the name of a candidate.
    pub fn conclude(self, context: &mut Context, name_of: impl FnOnce(u32) -> String) {
        context.probes.remove(self.group);
        let Some(Disagreement { trial, percent, .. }) = self.check.disagreement() else { return };
        let Self { name, chosen_name, .. } = self;
        let message = format!(
            "the chosen progress point may not be the unit of work: with {} {}% faster, {name} was reached {:.0}% {} \
             often for each visit of {chosen_name}, so the two give different gains; name your unit of work with --progress",
            name_of(trial.candidate),
            trial.speedup,
            percent.abs(),
            if percent > 0.0 { "more" } else { "less" },
        );
        context.sink.warn("points_disagree", message);
    }
}
