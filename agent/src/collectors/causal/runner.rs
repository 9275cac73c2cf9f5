//! The experiment runner: starts and ends each experiment on the virtual clock, and publishes what was measured.

use rprofd_estimate::{Analysis, Planner, Trial};
use rprofd_proto::v1::{CausalOptions, Experiment, experiment::Measurement, record::Kind};
use rprofd_shared::{
    clock::PAUSES_PER_ITERATION,
    region::{ANY_KERNEL, in_kernel},
    selection::TimeFilter,
};

use super::{
    attribution::Attribution,
    baseline_schedule::BaselineSchedule,
    candidate::CandidateKind,
    measurement::{ActivePoint, Instruments, Reading},
    offered::OfferedCandidates,
    pacing::Experiments,
    script::Script,
};
use crate::{
    collector::{Context, Event, Setup},
    error::Result,
    kernel::ProgressCounters,
    output::Sink,
    target::ModuleCache,
    time::{MILLISECOND, SECOND, now},
    tracer::SamplingSwitch,
    virtual_clock::{Statistics, VirtualClock},
};

const DEFAULT_SPEEDUPS: [u32; 4] = [10, 25, 50, 75];
/// A thread that synchronises with others may always defer its pause until it has this much pending delay.
const MIN_DEFERRED_DELAY_NS: u64 = MILLISECOND / 2;
/// No thread may defer more pending delay than this, however long the program's iterations are.
const MAX_DEFERRED_DELAY_NS: u64 = 2 * MILLISECOND;
/// For this long, a selected offer gets no experiment unless its collector has seen it. The collector may need that time
/// to find the offer, and until then an experiment would show no gain.
const OFFER_TIMEOUT_NS: u64 = 5 * SECOND;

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
    /// Whether the experiment under way speeds up all [kernels](super::kernels) at once.
    is_joint: bool,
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
        let (offers, offer_kinds) = setup.offers();
        let selections =
            CandidateKind::selections(&options.select, setup.probes, default_scheme, &offer_kinds, may_see_waits)?;
        if selections.is_empty() && default_scheme.is_some() {
            setup.probes.track_kernels();
        }
        let has_waits = |kind: &CandidateKind| kind.filter().is_some_and(|filter| filter.has(TimeFilter::OWN_WAITS));
        let sees_waits = may_see_waits && (selections.is_empty() || selections.iter().any(has_waits));
        setup.needs.waits |= sees_waits;
        setup.needs.replies |= sees_waits && selections.is_empty();
        Ok(Self {
            attribution: Attribution::new(
                options,
                selections,
                OfferedCandidates::new(offers),
                sees_waits,
                !may_see_waits,
            )?,
            schedule: BaselineSchedule::default(),
            clock: setup.take_virtual_clock()?,
            counters: setup.progress_counters(),
            sampling: setup.sampling_switch(),
            analysis: Analysis::default(),
            planner: Planner::new(speedups, options.seed.unwrap_or_else(rand::random), total_trials),
            script: options.scripted.then(|| Script::new(setup.handle())),
            is_joint: false,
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
        self.announce_found(context.sink);
    }

    fn announce_found(&mut self, sink: &mut Sink) {
        for id in self.attribution.take_found() {
            let index = &mut self.attribution.index;
            if let Some(record) = index.registry.announce(id, index.is_inclusive) {
                self.publish(sink, Kind::Candidate(record));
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
        self.attribution.collect_offers();
        self.announce_found(sink);
        let activity = self.attribution.take_activity(&mut self.clock);
        if self.sampling.is_on() {
            self.publish(sink, Kind::Activity(activity));
        }
    }

    /// Tells whether a script has stopped waiting for the trial that it asked for, and if so forgets that request.
    pub fn take_script_cancellation(&mut self) -> bool {
        self.script.as_mut().is_some_and(Script::take_cancellation)
    }

    /// Starts the next experiment, which is to be measured at `points`, and returns its trial. `None` is a baseline.
    pub fn start_experiment(&mut self, points: &[ActivePoint]) -> Option<Trial> {
        let iteration_ns = points.iter().map(|point| point.period_ns).max().unwrap_or(0);
        let deferred_ns = (iteration_ns / PAUSES_PER_ITERATION).clamp(MIN_DEFERRED_DELAY_NS, MAX_DEFERRED_DELAY_NS);
        self.clock.set_max_deferred_delay(deferred_ns);
        let Attribution { index, offered, kernels, .. } = &self.attribution;
        let kind_of = |trial: &Trial| index.registry.get(trial.candidate).map(|candidate| &candidate.kind);
        let awaits_offers = self.analysis.seconds() * (SECOND as f64) < OFFER_TIMEOUT_NS as f64;
        let can_start = |trial: &Trial| !(awaits_offers && kind_of(trial).is_some_and(|kind| offered.is_unseen(kind)));
        let scripted = self.script.as_ref().and_then(Script::trial);
        let trial =
            self.schedule.next_experiment(|| scripted.or_else(|| self.planner.next(&self.analysis)).filter(can_start));
        let Some((Trial { candidate, speedup }, kind)) = trial.and_then(|trial| Some((trial, kind_of(&trial)?))) else {
            self.end_experiment();
            return None;
        };
        let mut selection = self.attribution.selection_of(candidate);
        self.is_joint = matches!(kind, CandidateKind::Kernel { .. }) && kernels.wants_joint_experiment(points);
        if self.is_joint {
            selection.regions = in_kernel(ANY_KERNEL);
        }
        self.clock.start_speedup(&selection, speedup);
        offered.announce_speedup(kind);
        trial
    }

    /// Publishes the record of the experiment that was started last, and measured from `start`.
    pub fn publish_experiment(&mut self, sink: &mut Sink, record: Experiment, start: &Reading) {
        let missed_ns = self.clock.statistics().missed_by_wakers_ns - start.statistics.missed_by_wakers_ns;
        let records = match self.is_joint && record.speedup > 0 {
            true => self.attribution.kernels.split(&record, missed_ns),
            false => vec![record],
        };
        records.into_iter().for_each(|record| self.publish(sink, Kind::Experiment(record)));
    }

    pub fn needs_long_warm_up(&self, trial: Trial) -> bool {
        self.analysis.needs_long_warm_up(trial)
    }

    /// Ends the virtual speedup, sets every thread's delay to zero, and lets every thread run.
    pub fn end_experiment(&mut self) {
        self.clock.reset();
        self.attribution.offered.announce_end();
    }

    /// Ends the last experiment and the sampling.
    pub fn finish(&mut self, sink: &mut Sink) {
        self.end_experiment();
        self.set_sampling(sink, false);
        self.attribution.offered.warn_of_unseen(&self.attribution.index.registry, sink);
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
            is_part_of_joint: false,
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
