//! The collector whose experiments each last for one whole run of a program, from its fork to the exit of its last thread.

use rprofd_estimate::Trial;
use rprofd_proto::v1::{Point, experiment::Measurement, record::Kind};

use super::{measurement::Reading, runner::ExperimentRunner};
use crate::{
    collector::{Collector, Context, Event, require_any_found},
    error::Result,
    output::Sink,
};

/// With at least this many runs, the first is no experiment: it only warms the caches and finds the candidates.
const MIN_RUNS_FOR_WARM_UP: u32 = 5;
/// The id of the only progress point, which each run visits once, by exiting.
const EXIT_POINT: u32 = 0;

struct Run {
    pid: u32,
    /// `None` for the warm-up run.
    experiment: Option<RunningExperiment>,
}

struct RunningExperiment {
    /// `None` for a baseline.
    trial: Option<Trial>,
    start: Reading,
}

pub struct EndToEnd {
    runner: ExperimentRunner,
    needs_warm_up: bool,
    run: Option<Run>,
}

impl EndToEnd {
    pub fn new(mut runner: ExperimentRunner, runs: u32, sink: &mut Sink) -> Self {
        runner.publish(sink, Kind::Point(Point { id: EXIT_POINT, name: "end-to-end".to_owned(), ..Point::default() }));
        Self { runner, needs_warm_up: runs >= MIN_RUNS_FOR_WARM_UP, run: None }
    }

    fn start_run(&mut self, pid: u32) {
        let is_warm_up = std::mem::take(&mut self.needs_warm_up);
        let experiment = (!is_warm_up).then(|| {
            let trial = self.runner.start_experiment(&[]);
            RunningExperiment { trial, start: self.runner.reading() }
        });
        self.run = Some(Run { pid, experiment });
    }

    /// Ends a run, and publishes `experiment` if there is one.
    fn end_run(&mut self, context: &mut Context, experiment: Option<RunningExperiment>, exited_at: u64) -> Result<()> {
        let delay_ns = self.runner.clock().delay_at_last_exit();
        self.runner.end_experiment();
        if let Some(RunningExperiment { trial, start }) = experiment {
            let real_ns = exited_at.saturating_sub(start.time);
            let virtual_ns = real_ns as i64 - delay_ns as i64;
            let measurement =
                Measurement { point: EXIT_POINT, visits: 1, real_ns, virtual_ns, ..Measurement::default() };
            let record = self.runner.experiment_record(context.status.started_at, trial, &start, vec![measurement]);
            self.runner.publish(context.sink, Kind::Experiment(record));
        }
        self.runner.attribution.activity.add_visits(EXIT_POINT, 1);
        self.runner.report_activity(context.sink);
        require_any_found(context.sink, self.runner.reasons_not_found(&context.targets.modules))
    }
}

impl Collector for EndToEnd {
    fn start(&mut self, context: &mut Context) -> Result<()> {
        self.runner.set_sampling(context.sink, true);
        Ok(())
    }

    fn handle(&mut self, context: &mut Context, event: &Event) -> Result<()> {
        self.runner.handle(context, event);
        match *event {
            Event::Launched(pid) => self.start_run(pid),
            Event::Exited { pid, time, has_failed } => {
                if let Some(run) = self.run.take_if(|run| run.pid == pid) {
                    self.end_run(context, run.experiment.filter(|_| !has_failed), time)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn finish(&mut self, context: &mut Context) -> Result<()> {
        self.runner.finish(context.sink);
        Ok(())
    }
}
