//! The experiment runner: starts and ends each experiment on the virtual clock, and publishes what was measured.

use rprofd_estimate::{Analysis, Planner, Trial};
use rprofd_proto::v1::{CausalOptions, Experiment, experiment::Measurement, record::Kind};
use rprofd_shared::{clock::PAUSES_PER_ITERATION, selection::TimeFilter};

use super::{
    attribution::Attribution,
    baseline_schedule::BaselineSchedule,
    candidate::CandidateKind,
    measurement::{Instruments, Reading},
    pacing::Experiments,
    script::Script,
};
use crate::{
    collector::{Context, Event, Setup},
    error::Result,
    kernel::ProgressCounters,
    output::Sink,
    target::ModuleCache,
    time::{MILLISECOND, now},
    tracer::SamplingSwitch,
    virtual_clock::{Statistics, VirtualClock},
};

const DEFAULT_SPEEDUPS: [u32; 4] = [10, 25, 50, 75];
/// A thread that synchronises with others may always defer its pause until it has this much pending delay.
const MIN_DEFERRED_DELAY_NS: u64 = MILLISECOND / 2;
/// No thread may defer more pending delay than this, however long the program's iterations are.
const MAX_DEFERRED_DELAY_NS: u64 = 2 * MILLISECOND;

pub struct ExperimentRunner {
    pub attribution: Attribution,
    pub schedule: BaselineSchedule,
    clock: VirtualClock,
    counters: ProgressCounters,
    sampling: SamplingSwitch,
    /// The analysis of every record that has been published, from which the next trial is chosen.
    analysis: Analysis,
    planner: Planner,
    /// In a scripted recording, the script chooses the trials instead of the planner.
    script: Option<Script>,
}

impl ExperimentRunner {
    pub fn new(setup: &mut Setup, options: &CausalOptions) -> Result<Self> {
        let mut speedups =
            if options.speedups.is_empty() { DEFAULT_SPEEDUPS.to_vec() } else { options.speedups.clone() };
        speedups.retain(|&speedup| speedup > 0);
        speedups.sort_unstable();
        speedups.dedup();
        let runs = options.end_to_end_runs as usize;
        let total_trials = (runs > 0).then_some(BaselineSchedule::trials_among(runs));
        let default_scheme = setup.default_region_scheme();
        // Waits are timed by a clock that `--between` stops, and that cannot follow virtual time.
        let may_see_waits = setup.request.between.is_none();
        let selections = CandidateKind::selections(&options.select, setup.probes, default_scheme, may_see_waits)?;
        let has_waits = |kind: &CandidateKind| kind.filter().is_some_and(|filter| filter.has(TimeFilter::OWN_WAITS));
        let sees_waits = may_see_waits && (selections.is_empty() || selections.iter().any(has_waits));
        setup.needs.waits |= sees_waits;
        setup.needs.replies |= sees_waits && selections.is_empty();
        Ok(Self {
            attribution: Attribution::new(options, selections, sees_waits, !may_see_waits)?,
            schedule: BaselineSchedule::default(),
            clock: setup.take_virtual_clock()?,
            counters: setup.progress_counters(),
            sampling: setup.sampling_switch(),
            analysis: Analysis::default(),
            planner: Planner::new(speedups, options.seed.unwrap_or_else(rand::random), total_trials),
            script: options.scripted.then(|| Script::new(setup.handle())),
        })
    }

    /// The virtual clock, for reading. Only the runner changes it.
    pub fn clock(&self) -> &VirtualClock {
        &self.clock
    }

    /// The name of a candidate that has been published.
    pub fn candidate_name(&self, id: u32) -> String {
        self.analysis.candidates().find(|candidate| candidate.id == id).map_or_else(String::new, |one| one.name.clone())
    }

    /// Sends a record to the client, and adds it to the runner's own analysis.
    pub fn publish(&mut self, sink: &mut Sink, record: Kind) {
        self.analysis.add(&record);
        sink.send(record);
    }

    /// Finds candidates in samples, waits and new modules, and publishes the record of each that is new.
    pub fn handle(&mut self, context: &mut Context, event: &Event) {
        self.attribution.handle(context, event);
        for id in self.attribution.take_found() {
            let index = &mut self.attribution.index;
            if let Some(record) = index.registry.announce(id, index.is_inclusive) {
                self.publish(context.sink, Kind::Candidate(record));
            }
        }
    }

    /// For each selection, why it has not been found, if it has not.
    pub fn reasons_not_found(&self, modules: &ModuleCache) -> Vec<Option<String>> {
        self.attribution.index.reasons_not_found(modules)
    }

    /// Switches sampling on or off. What happens while sampling is off is left out of the activity records.
    pub fn set_sampling(&mut self, sink: &mut Sink, on: bool) {
        if on != self.sampling.is_on() {
            self.report_activity(sink);
            self.sampling.set(on);
        }
    }

    pub fn report_activity(&mut self, sink: &mut Sink) {
        let activity = self.attribution.take_activity(&mut self.clock);
        if self.sampling.is_on() {
            self.publish(sink, Kind::Activity(activity));
        }
    }

    /// Tells whether a script has stopped waiting for the trial that it asked for, and if so forgets that request.
    pub fn take_script_cancellation(&mut self) -> bool {
        self.script.as_mut().is_some_and(Script::take_cancellation)
    }

    /// Starts the next experiment and returns its trial, which is `None` for a baseline. `iteration_ns` is the time
    /// between visits of the slowest progress point, or zero if that is unknown.
    pub fn start_experiment(&mut self, iteration_ns: u64) -> Option<Trial> {
        let deferred_ns = (iteration_ns / PAUSES_PER_ITERATION).clamp(MIN_DEFERRED_DELAY_NS, MAX_DEFERRED_DELAY_NS);
        self.clock.set_max_deferred_delay(deferred_ns);
        let scripted = self.script.as_ref().and_then(Script::trial);
        let trial = self.schedule.next_experiment(|| scripted.or_else(|| self.planner.next(&self.analysis)));
        match trial {
            Some(Trial { candidate, speedup }) => {
                self.clock.start_speedup(&self.attribution.selection_of(candidate), speedup);
            }
            None => self.clock.reset(),
        }
        trial
    }

    pub fn needs_long_warm_up(&self, trial: Trial) -> bool {
        self.analysis.needs_long_warm_up(trial)
    }

    /// Ends the virtual speedup, sets every thread's delay to zero, and lets every thread run.
    pub fn end_experiment(&mut self) {
        self.clock.reset();
    }

    /// Has the clock change its hooks if the time since `start` has shown the need, and tells whether it did. The
    /// experiment that was measured from `start` is then void.
    pub fn adapt_hooks(&mut self, start: &Reading) -> bool {
        self.clock.adapt_hooks(&start.statistics, now() - start.time)
    }

    pub fn reading(&self) -> Reading {
        Reading { time: now(), statistics: self.clock.statistics() }
    }

    /// The record of an experiment that was measured from `start` until now.
    pub fn experiment_record(
        &self,
        recording_started_at: u64,
        trial: Option<Trial>,
        start: &Reading,
        measurements: Vec<Measurement>,
    ) -> Experiment {
        let end = self.reading();
        let Trial { candidate, speedup } = trial.unwrap_or(Trial { candidate: 0, speedup: 0 });
        Experiment {
            candidate,
            speedup,
            measurements,
            start_ns: start.time - recording_started_at,
            duration_ns: end.time - start.time,
            hits: end.statistics.selected_samples - start.statistics.selected_samples,
            hit_ns: end.statistics.selected_ns - start.statistics.selected_ns,
            avoided_sleep_ns: end.statistics.avoided_sleep_ns - start.statistics.avoided_sleep_ns,
            cpu_ns: end.statistics.sampled_ns - start.statistics.sampled_ns,
            had_long_warm_up: false,
            requests: Vec::new(),
            pauses: end.statistics.pauses - start.statistics.pauses,
            paused_ns: end.statistics.paused_ns - start.statistics.paused_ns,
        }
    }

    /// Does `work` while every thread is made to pause. Call this between experiments.
    pub fn with_all_paused<T>(&mut self, work: impl FnOnce() -> T) -> T {
        self.clock.with_all_paused(work)
    }
}

impl Experiments for ExperimentRunner {
    fn schedule(&mut self) -> &mut BaselineSchedule {
        &mut self.schedule
    }

    fn has_candidates(&self) -> bool {
        !self.attribution.awaits_first_waits
            && self.analysis.candidates().any(|candidate| candidate.selected || self.analysis.time(candidate.id) > 0.0)
    }

    fn is_settled(&self) -> bool {
        self.planner.is_settled(&self.analysis)
    }

    fn serve_script(&mut self, time: u64) -> bool {
        let Some(script) = &mut self.script else { return false };
        script.serve(time, &self.analysis, &mut self.schedule);
        script.trial().is_some()
    }
}

impl Instruments for ExperimentRunner {
    fn request_boundary(&mut self, point: u8, wanted: bool) {
        self.counters.request_boundary(point, wanted);
    }

    fn in_flight_before_start(&self, point: u8) -> u64 {
        self.counters.in_flight_before_start(point)
    }

    fn statistics(&self) -> Statistics {
        self.clock.statistics()
    }
}
