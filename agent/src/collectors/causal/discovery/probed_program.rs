//! Counts calls in the real targets for discovery, with uprobes and the kernel's spare progress counters.

use std::time::Duration;

use rprofd_shared::control::MAX_POINTS;

use super::{
    Program,
    busy_functions::{self, SampledStack},
    output_calls,
    possible_point::PossiblePoint,
    work_probes,
};
use crate::{
    collector::Context,
    collectors::causal::{progress_points::MAX_PROGRESS_POINTS, scope::Scope},
    kernel::ProgressCounters,
    probes::Group,
    time::now,
};

/// The time that is allowed for removed probes to go. Until they have, a call would count twice.
const PROBE_REMOVAL_TIME: Duration = Duration::from_millis(3);

pub struct ProbedProgram<'a, 'context> {
    pub context: &'a mut Context<'context>,
    pub scope: &'a Scope,
    pub counters: &'a ProgressCounters,
    /// The group of the probes that count calls.
    pub group: Group,
}

/// The index of the kernel's counter for the possible point at this position.
fn counter_index(position: usize) -> u8 {
    (MAX_PROGRESS_POINTS + position) as u8
}

impl Program for ProbedProgram<'_, '_> {
    fn possible_points(&self, stacks: &[SampledStack]) -> Vec<PossiblePoint> {
        let modules = &self.context.targets.modules;
        [busy_functions::find(stacks, modules, self.scope), work_probes::find(modules), output_calls::find(modules)]
            .concat()
    }

    fn start_counting(&mut self, points: &[PossiblePoint]) -> u64 {
        self.stop_counting();
        for (position, point) in points.iter().enumerate().filter(|(_, point)| !point.is_too_hot) {
            point.sites.count_visits(self.context.probes, self.group, counter_index(position));
        }
        self.context.attach_probes();
        std::thread::sleep(PROBE_REMOVAL_TIME);
        for index in (0..MAX_POINTS - MAX_PROGRESS_POINTS).map(counter_index) {
            self.counters.set_visits(index, 0);
            self.counters.enable(index);
        }
        now()
    }

    fn calls(&self, position: usize) -> u64 {
        self.counters.visits(counter_index(position))
    }

    fn stop_counting(&mut self) {
        self.context.probes.remove(self.group);
    }

    fn warn_none_found(&mut self, names: &[&str]) {
        let message = format!(
            "the code that is running has no progress point: it has no marks, and none of its busy functions ({}) is called at a rate \
             that can be counted; name a line in its main loop with --progress FILE:LINE, or use `run --end-to-end`",
            names.join(", ")
        );
        self.context.sink.warn("no_progress_point", message);
    }
}
