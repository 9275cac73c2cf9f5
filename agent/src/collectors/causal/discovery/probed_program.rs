//! Counts calls in the real targets for discovery, with uprobes and the kernel's spare progress counters.

use std::time::Duration;

use rprofd_shared::{control::MAX_POINTS, probe::Action};

use super::{
    Program,
    busy_functions::{self, BusyFunction, SampledStack},
};
use crate::{
    collector::Context,
    collectors::causal::{progress_points::MAX_PROGRESS_POINTS, scope::Scope},
    kernel::ProgressCounters,
    probes::{Group, Site},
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

/// The index of the kernel's counter for the function at this position.
fn counter_index(position: usize) -> u8 {
    (MAX_PROGRESS_POINTS + position) as u8
}

impl Program for ProbedProgram<'_, '_> {
    fn busy_functions(&self, stacks: &[SampledStack]) -> Vec<BusyFunction> {
        busy_functions::find(stacks, &self.context.targets.modules, self.scope)
    }

    fn start_counting(&mut self, functions: &[BusyFunction]) -> u64 {
        self.stop_counting();
        for (position, function) in functions.iter().enumerate().filter(|(_, function)| !function.is_too_hot) {
            let site = Site::plain(function.site, Action::new(Action::PROGRESS, counter_index(position)));
            self.context.probes.add(self.group, function.module, site);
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
            "the program has no marks, and none of its busy functions ({}) is called at a rate that can be counted; name a line in its main loop \
             with --progress FILE:LINE, or use `run --end-to-end`",
            names.join(", ")
        );
        self.context.sink.warn("no_progress_point", message);
    }
}
