//! The collector that runs experiments one after another, each bounded by visits of the progress points. It connects
//! the decisions of [`super::pacing`], [`super::measurement`] and [`super::discovery`] to the clock and the kernel.

use rprofd_estimate::Trial;
use rprofd_proto::v1::CausalOptions;
use rprofd_shared::{
    event::{BoundaryVisit, NewMarkName},
    region::kernel_of,
};

use super::{
    discovery::{Discovery, ProbedProgram, SecondPoint},
    measurement::{MeasurementWindow, Outcome},
    pacing::{Experiments, MIN_RECORDING_NS, Pacer, Step},
    progress_points::ProgressPoints,
    request_times::RequestTimes,
    runner::ExperimentRunner,
    step_kernel::{Choice, StepKernel},
};
use crate::{
    collector::{Collector, Context, Event, Next, Setup, require_any_found},
    error::Result,
    kernel::ProgressCounters,
    probes::Group,
    time::{MILLISECOND, now},
};

/// How often to look again while there is nothing to measure.
const POLL_INTERVAL_NS: u64 = 10 * MILLISECOND;

enum Phase {
    /// The target is neither sampled nor probed.
    Resting {
        until: u64,
    },
    Discovering(Discovery),
    /// No experiment is under way. The phase lasts while there is no point or no candidate.
    Idle,
    Measuring {
        /// `None` for a baseline.
        trial: Option<Trial>,
        window: MeasurementWindow,
    },
}

pub struct ByProgress {
    runner: ExperimentRunner,
    points: ProgressPoints,
    pacer: Pacer,
    phase: Phase,
    counters: ProgressCounters,
    request_times: RequestTimes,
    /// The probes with which discovery counts calls.
    discovery_probes: Group,
    /// Checks the point that discovery has picked.
    second_point: Option<SecondPoint>,
    /// Set until a recording that tracks kernels has decided whether one of them is to be its point.
    step_kernel: Option<StepKernel>,
    initial_wait_ns: u64,
    /// Whether the user has yet to be warned of names that match nothing in a launched program.
    must_check_names: bool,
}

impl ByProgress {
    pub fn new(runner: ExperimentRunner, setup: &mut Setup, options: &CausalOptions) -> Result<Self> {
        Ok(Self {
            runner,
            points: ProgressPoints::new(setup, options)?,
            pacer: Pacer::new(options, setup.request.duration_ns != 0),
            phase: Phase::Idle,
            counters: setup.progress_counters(),
            request_times: RequestTimes::default(),
            discovery_probes: setup.probes.new_group(),
            second_point: None,
            step_kernel: (options.select.is_empty()
                && setup.request.between.is_none()
                && setup.default_region_scheme().is_some())
            .then(StepKernel::default),
            initial_wait_ns: options.wait_ns,
            must_check_names: setup.request.launching,
        })
    }

    /// Why each named point, and each selection, has not been found, if it has not.
    fn reasons_not_found(&self, context: &Context) -> [Vec<Option<String>>; 2] {
        let modules = &context.targets.modules;
        [self.points.reasons_not_found(context.probes, modules), self.runner.reasons_not_found(modules)]
    }

    /// Fails if none of the named points, or none of the selections, has been found.
    fn require_names_found(&self, context: &mut Context) -> Result<()> {
        let [points, selections] = self.reasons_not_found(context);
        require_any_found(context.sink, points)?;
        require_any_found(context.sink, selections)
    }

    fn rest(&mut self, context: &mut Context, length_ns: u64) {
        self.runner.set_sampling(context.sink, false);
        if let Some(second) = &self.second_point {
            second.set_counting(context.probes, false);
        }
        self.points.set_counting(context, false, false);
        self.phase = Phase::Resting { until: now().saturating_add(length_ns) };
    }

    /// Starts sampling and probing, for the first time or after a rest.
    fn resume(&mut self, context: &mut Context) -> Result<()> {
        if !self.pacer.has_started() && !context.status.is_launching {
            self.require_names_found(context)?;
        }
        self.pacer.start(now());
        self.runner.set_sampling(context.sink, true);
        if let Some(second) = &self.second_point {
            second.set_counting(context.probes, true);
        }
        self.points.set_counting(context, true, self.pacer.probes_hot_points());
        self.points.update(context, &mut self.runner);
        self.phase = Phase::Idle;
        Ok(())
    }

    /// Sends the activity record and the warnings that are due.
    fn report(&mut self, context: &mut Context, time: u64) {
        let is_due = time - self.runner.attribution.activity.began_at() >= self.pacer.activity_interval(time);
        let has_first_candidates = !self.runner.has_candidates() && self.runner.attribution.activity.has_candidates();
        if is_due || has_first_candidates {
            self.runner.report_activity(context.sink);
        }
        if self.pacer.elapsed(time) >= MIN_RECORDING_NS && std::mem::take(&mut self.must_check_names) {
            for reason in self.reasons_not_found(context).into_iter().flatten().flatten() {
                context.sink.warn("not_found_yet", format!("in the code loaded so far, {reason}"));
            }
        }
    }

    /// Stops counting the second point, and warns if it has disagreed with the chosen one.
    fn conclude_cross_check(&mut self, context: &mut Context) {
        if let Some(second) = self.second_point.take() {
            second.conclude(context, |candidate| self.runner.candidate_name(candidate));
        }
    }

    /// Starts the next experiment, or whatever the pacer says has to come first.
    fn take_next_step(&mut self, context: &mut Context) -> Next {
        let time = now();
        self.points.update(context, &mut self.runner);
        self.report(context, time);
        self.points.retire_if_abandoned(context.probes);
        if !self.points.has_discovered() {
            self.conclude_cross_check(context);
        }
        match self.pacer.next_step(time, self.points.status(), &mut self.runner) {
            Step::Wait => Next::At(time + POLL_INTERVAL_NS),
            Step::DiscoverPoint => {
                self.phase = Phase::Discovering(Discovery::new(now(), !self.points.discovered_one_too_hot));
                Next::At(time + POLL_INTERVAL_NS)
            }
            Step::Rest(length_ns) => {
                self.rest(context, length_ns);
                Next::At(time)
            }
            Step::Settle => Next::Settled,
            Step::RunExperiment { window_ns, switch_hot_points } => {
                if let Some(on) = switch_hot_points {
                    self.points.set_counting(context, true, on);
                }
                self.second_point.iter_mut().for_each(SecondPoint::start_experiment);
                let points = self.points.active();
                self.request_times = RequestTimes::new(&points);
                let trial = self.runner.start_experiment(&points);
                let mut window = MeasurementWindow::new(now(), self.runner.clock().experiment_id(), points, window_ns);
                if trial.is_some_and(|trial| self.runner.needs_long_warm_up(trial)) {
                    window.lengthen_warm_up();
                }
                window.warm_up_for_at_least(self.request_times.warm_up_ns(&self.counters));
                self.phase = Phase::Measuring { trial, window };
                Next::At(time)
            }
        }
    }

    /// Makes a kernel the point if the program has slow steps, and tells whether that is still to be decided.
    fn awaits_step_kernel(&mut self, context: &mut Context) -> Result<bool> {
        let watch = self.step_kernel.as_ref().filter(|_| self.points.needs_discovery());
        match watch.map_or(Choice::NoSlowSteps, |watch| watch.choose(now())) {
            Choice::Undecided => return Ok(true),
            Choice::Kernel(number, period_ns) if let Some(name) = self.runner.attribution.kernels.name(number) => {
                self.points.add_discovered_kernel(context, name, period_ns)?;
            }
            Choice::Kernel(..) | Choice::NoSlowSteps => {}
        }
        self.step_kernel = None;
        Ok(false)
    }

    /// Advances progress point discovery. Returns when to do so again, or `None` once discovery is over.
    fn advance_discovery(&mut self, context: &mut Context, mut discovery: Discovery) -> Option<u64> {
        self.points.retire_if_abandoned(context.probes);
        let (scope, counters) = (&self.runner.attribution.index.scope, &self.counters);
        let mut program = ProbedProgram { context, scope, counters, group: self.discovery_probes };
        if !self.points.needs_discovery() {
            discovery.cancel(&mut program);
            return None;
        }
        let Some(found) = discovery.advance(now(), &mut program) else {
            self.phase = Phase::Discovering(discovery);
            return Some(now() + POLL_INTERVAL_NS);
        };
        // Counting the calls of many functions at once can take most of the target's time.
        if let Some(budget) = &mut self.pacer.budget {
            let time = now();
            budget.charge(time - discovery.began_at(), discovery.max_cost_ns(time) as f64);
        }
        let index = self.points.add_discovered(context, &found)?;
        self.second_point = SecondPoint::new(context.probes, self.counters.clone(), &found, index);
        None
    }

    /// Advances the experiment under way. Returns when to do so again, or `None` once the experiment is over.
    fn advance_experiment(
        &mut self,
        context: &mut Context,
        trial: Option<Trial>,
        mut window: MeasurementWindow,
    ) -> Option<u64> {
        match window.advance(now(), &mut self.runner) {
            Outcome::Pending { until } => {
                let visits = self.points.in_process_boundary_visits(context, self.runner.clock());
                for &visit in &visits {
                    window.add_boundary_visit(now(), visit, &mut self.runner);
                }
                if window.has_started() {
                    self.request_times.start(&self.counters);
                }
                self.phase = Phase::Measuring { trial, window };
                return Some(if visits.is_empty() { until } else { 0 });
            }
            Outcome::Measured { start, measurements } => {
                if let Some(second) = &mut self.second_point {
                    second.end_measurement(trial);
                }
                let mut record = self.runner.experiment_record(context.status.started_at, trial, &start, measurements);
                record.had_long_warm_up = window.has_long_warm_up;
                record.requests = self.request_times.finish(&self.counters);
                self.runner.end_experiment();
                if let Some(budget) = &mut self.pacer.budget {
                    budget.charge_experiment(now() - window.began_at(), &record);
                }
                match self.runner.adapt_hooks(&start) {
                    true => self.runner.schedule.restart(),
                    false => self.runner.publish_experiment(context.sink, record, &start),
                }
            }
            Outcome::Stalled => {
                self.runner.end_experiment();
                self.runner.schedule.restart();
            }
        }
        None
    }
}

impl Collector for ByProgress {
    fn start(&mut self, context: &mut Context) -> Result<()> {
        if self.initial_wait_ns == 0 {
            return self.resume(context);
        }
        self.rest(context, self.initial_wait_ns);
        Ok(())
    }

    fn handle(&mut self, context: &mut Context, event: &Event) -> Result<()> {
        self.runner.handle(context, event);
        match (event, &mut self.phase) {
            (Event::Sample(sample), Phase::Discovering(discovery)) => {
                if let Some(step_kernel) = &mut self.step_kernel {
                    step_kernel.add_sample(sample.time, kernel_of(sample.open_regions));
                }
                discovery.add_sample(now(), sample.frames, sample.syscall.is_some());
            }
            (Event::Waits(batch), Phase::Discovering(discovery)) => {
                let held_up = batch.totals.iter().filter(|total| !total.wait.is_idle && total.wait.syscall.is_some());
                discovery.add_waits(now(), held_up.map(|total| (&total.wait.stack.frames[..], total.total_ns)));
            }
            (Event::Kernel(raw), Phase::Measuring { window, .. }) if let Some(&visit) = raw.get::<BoundaryVisit>() => {
                self.second_point.iter_mut().for_each(SecondPoint::add_boundary_visit);
                if !window.has_started() {
                    self.runner.attribution.kernels.restart_tallies();
                }
                window.add_boundary_visit(now(), visit, &mut self.runner);
            }
            (Event::Kernel(raw), _) if let Some(name) = raw.get::<NewMarkName>() => {
                self.points.add_runtime_mark(context, &name.key)?;
            }
            (Event::NewModule(id, module), _) => self.points.add_marks(context, *id, module)?,
            _ => {}
        }
        Ok(())
    }

    fn advance(&mut self, context: &mut Context) -> Result<Next> {
        let is_cancelled = self.runner.take_script_cancellation();
        let phase_continues_at = match std::mem::replace(&mut self.phase, Phase::Idle) {
            Phase::Idle => None,
            Phase::Resting { until } if now() < until => {
                self.phase = Phase::Resting { until };
                Some(until)
            }
            Phase::Resting { .. } => {
                self.resume(context)?;
                None
            }
            Phase::Discovering(discovery) if self.awaits_step_kernel(context)? => {
                self.phase = Phase::Discovering(discovery);
                Some(now() + POLL_INTERVAL_NS)
            }
            Phase::Discovering(discovery) => self.advance_discovery(context, discovery),
            Phase::Measuring { .. } if is_cancelled => {
                self.runner.end_experiment();
                None
            }
            Phase::Measuring { trial, window } => self.advance_experiment(context, trial, window),
        };
        Ok(phase_continues_at.map_or_else(|| self.take_next_step(context), Next::At))
    }

    fn finish(&mut self, context: &mut Context) -> Result<()> {
        self.runner.end_experiment();
        self.points.update(context, &mut self.runner);
        self.runner.finish(context.sink);
        self.conclude_cross_check(context);
        self.points.warn_of_latency(context.probes, context.sink);
        self.require_names_found(context)
    }
}
