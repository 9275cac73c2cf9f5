//! Experiments that each last for one whole run of a program, from its fork to the exit of its last thread.

use rprofd_estimate::Trial;
use rprofd_proto::v1::{Point, experiment::Measurement, record::Kind};

use super::{
    lab::{Lab, Reading},
    require_some,
};
use crate::{
    collectors::{Collector, Event},
    error::Result,
    recording::Context,
};

/// With at least this many runs, the first only warms the caches and finds the candidates.
const RUNS_TO_SPARE_ONE: u32 = 5;

struct Run {
    pid: u32,
    /// `None` for the warm-up.
    experiment: Option<(Option<Trial>, Reading)>,
}

pub struct EndToEnd {
    lab: Lab,
    warm_up: bool,
    run: Option<Run>,
}

impl EndToEnd {
    pub fn new(mut lab: Lab, runs: u32, context: &mut Context) -> Self {
        lab.publish(context, Kind::Point(Point { name: "end-to-end".to_owned(), ..Point::default() }));
        Self { lab, warm_up: runs >= RUNS_TO_SPARE_ONE, run: None }
    }

    fn conclude(&mut self, context: &mut Context, run: Run) -> Result<()> {
        let control = &context.kernel.control;
        let (exit_at, delay) = (control.exit_at.get(), control.exit_local.get());
        self.lab.end(context);
        if let Some((trial, start)) = run.experiment {
            let real_ns = exit_at.saturating_sub(start.time);
            let measurement =
                Measurement { visits: 1, real_ns, virtual_ns: real_ns as i64 - delay as i64, ..Measurement::default() };
            let experiment = start.until_now(context, trial, vec![measurement]);
            self.lab.publish(context, Kind::Experiment(experiment));
        }
        self.lab.tally.point_visits.insert(0, 1);
        self.lab.report_activity(context);
        let absences = self.lab.absences(context);
        require_some(context, absences)
    }
}

impl Collector for EndToEnd {
    fn start(&mut self, context: &mut Context) -> Result<()> {
        self.lab.sample(context, true);
        Ok(())
    }

    fn handle(&mut self, context: &mut Context, event: &Event) -> Result<()> {
        self.lab.handle(context, event);
        match *event {
            Event::Launched(pid) => {
                let measured = !std::mem::take(&mut self.warm_up);
                self.run = Some(Run {
                    pid,
                    experiment: measured.then(|| (self.lab.begin(context, 0), Reading::take(context))),
                });
                Ok(())
            }
            Event::Exited { pid, has_failed } => match self.run.take_if(|run| run.pid == pid) {
                Some(run) => self.conclude(context, Run { experiment: run.experiment.filter(|_| !has_failed), ..run }),
                None => Ok(()),
            },
            _ => Ok(()),
        }
    }

    fn finish(&mut self, context: &mut Context) -> Result<()> {
        self.lab.end(context);
        self.lab.sample(context, false);
        Ok(())
    }
}
