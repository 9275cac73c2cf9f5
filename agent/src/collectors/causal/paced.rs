//! Runs experiments one after another, each bounded by visits of the progress points.

use rprofd_proto::v1::{CausalOptions, record::Kind};

use super::{
    MILLISECOND, SECOND,
    budget::Budget,
    lab::Lab,
    points::Points,
    require_some,
    script::Script,
    watch::Watch,
    window::{Outcome, Window},
};
use crate::{
    collectors::{Collector, Event, Next},
    error::Result,
    recording::Context,
    sys::now,
};

/// Experiments start short, to get round all candidates soon. They grow with the recording, because a queue in the
/// program can hide a bottleneck for as long as it takes to fill or drain.
const SHORTEST_WINDOW: u64 = 40 * MILLISECOND;
const LONGEST_WINDOW: u64 = 150 * MILLISECOND;
/// A window is this part of the time since the first: when candidates have to be screened, and when they were selected.
const WINDOWS_PER_RECORDING: [u64; 2] = [80, 20];
/// How long the first experiment waits for a point that has not been reached, when others have.
const PATIENCE: u64 = 1500 * MILLISECOND;
/// How often to look while there is nothing to measure.
const GLANCE: u64 = 10 * MILLISECOND;
const ACTIVITY_EVERY: u64 = 500 * MILLISECOND;
/// Hot points are probed for the first of these times, then not for the second.
const HOT_CYCLE: (u64, u64) = (SECOND, 4 * SECOND);
/// No ranking settles sooner than this, as a program's first moments are seldom typical.
const LEAST_RECORDING: u64 = 3 * SECOND;

enum Phase {
    /// Neither sampling nor probing, until then.
    Resting(u64),
    Watching(Watch),
    /// Waiting for points and candidates to show.
    Idle,
    Measuring(Window),
}

pub struct Paced {
    lab: Lab,
    points: Points,
    phase: Phase,
    budget: Option<Budget>,
    script: Option<Script>,
    wait: u64,
    stop_when_settled: bool,
    /// When the wait ended.
    began_at: Option<u64>,
    /// When a point was first seen to be reached.
    first_reached_at: Option<u64>,
    first_experiment_at: Option<u64>,
    /// Whether names that match nothing in a launched program have yet to be mentioned.
    names_unchecked: bool,
    /// Whether hot points are being probed, and until when that holds.
    hot_turn: (bool, u64),
}

impl Paced {
    pub fn new(lab: Lab, options: &CausalOptions, stop_when_settled: bool, context: &mut Context) -> Result<Self> {
        Ok(Self {
            lab,
            points: Points::new(options, context)?,
            phase: Phase::Idle,
            budget: Budget::new(options.max_slowdown),
            wait: options.wait_ns,
            script: options.scripted.then(Script::default),
            stop_when_settled: stop_when_settled && !options.scripted,
            began_at: None,
            first_reached_at: None,
            first_experiment_at: None,
            names_unchecked: context.launching,
            hot_turn: (true, 0),
        })
    }

    fn require_names(&self, context: &mut Context) -> Result<()> {
        let (points, selections) = (self.points.absences(context), self.lab.absences(context));
        require_some(context, points)?;
        require_some(context, selections)
    }

    fn rest(&mut self, context: &mut Context, length: u64) {
        self.lab.sample(context, false);
        self.points.switch(context, false, false);
        self.lab.break_block();
        self.phase = Phase::Resting(now().saturating_add(length));
    }

    fn wake(&mut self, context: &mut Context) -> Result<()> {
        if self.began_at.is_none() && !context.launching {
            self.require_names(context)?;
        }
        self.began_at.get_or_insert_with(now);
        self.lab.sample(context, true);
        self.points.switch(context, true, self.hot_turn.0);
        self.points.observe(context, &mut self.lab);
        self.phase = Phase::Idle;
        Ok(())
    }

    fn elapsed(&self) -> u64 {
        self.began_at.map_or(0, |began_at| now() - began_at)
    }

    /// Between experiments: starts the next one, or whatever has to come first.
    fn proceed(&mut self, context: &mut Context) -> Next {
        let time = now();
        self.points.observe(context, &mut self.lab);
        let is_due = time - self.lab.tally.began_at() >= ACTIVITY_EVERY.min(self.elapsed() / 4);
        if is_due || (!self.lab.has_candidates() && !self.lab.tally.candidate_cpu_ns.is_empty()) {
            self.lab.report_activity(context);
        }
        if self.elapsed() >= LEAST_RECORDING && std::mem::take(&mut self.names_unchecked) {
            for absence in [self.points.absences(context), self.lab.absences(context)].into_iter().flatten().flatten() {
                context.warn("not_found_yet", format!("in the code loaded so far, {absence}"));
            }
        }
        let marks_may_come = self.points.expects_marks && self.elapsed() < PATIENCE;
        if self.points.need_choice(context) && !marks_may_come {
            self.phase = Phase::Watching(Watch::new(!self.points.chose_too_hot));
            return Next::At(time + GLANCE);
        }
        if self.points.gauges().is_empty() || !self.lab.has_candidates() {
            self.lab.break_block();
            return Next::At(time + GLANCE);
        }
        let waited = time - *self.first_reached_at.get_or_insert(time);
        if waited < PATIENCE && (self.points.some_are_silent() || self.points.expects_marks) {
            return Next::At(time + GLANCE);
        }
        if let Some(script) = &mut self.script {
            // The first answer would otherwise rest on a sample or two.
            self.lab.ordered = (waited >= ACTIVITY_EVERY).then(|| script.proceed(context, &mut self.lab)).flatten();
            if self.lab.ordered.is_none() {
                return Next::At(time + GLANCE);
            }
        }

        if self.lab.is_between_blocks() {
            if self.stop_when_settled && self.elapsed() >= LEAST_RECORDING && self.lab.is_settled() {
                return Next::Settled;
            }
            if let Some(length) = self.budget.as_mut().map(Budget::take_rest).filter(|&length| length > 0) {
                self.rest(context, length);
                return Next::At(time);
            }
            self.take_turns(context, time);
        }
        let gauges = self.points.gauges();
        let trial = self.lab.begin(context, gauges.iter().map(|gauge| gauge.period).max().unwrap_or(0));
        let windows = WINDOWS_PER_RECORDING[usize::from(!self.lab.atlas.selections.is_empty())];
        let length =
            ((time - *self.first_experiment_at.get_or_insert(time)) / windows).clamp(SHORTEST_WINDOW, LONGEST_WINDOW);
        self.phase = Phase::Measuring(Window::new(context, trial, gauges, length));
        Next::At(time)
    }

    /// Switches the hot points' probes on or off, if it is time to.
    fn take_turns(&mut self, context: &mut Context, time: u64) {
        let (on, until) = self.hot_turn;
        let wanted = !self.points.hot_ones_can_rest() || on == (time < until);
        if wanted != on {
            self.hot_turn = (wanted, time + if wanted { HOT_CYCLE.0 } else { HOT_CYCLE.1 });
            self.points.switch(context, true, wanted);
            self.lab.break_block();
        }
    }
}

impl Collector for Paced {
    fn start(&mut self, context: &mut Context) -> Result<()> {
        if self.wait == 0 {
            return self.wake(context);
        }
        self.rest(context, self.wait);
        Ok(())
    }

    fn handle(&mut self, context: &mut Context, event: &Event) -> Result<()> {
        self.lab.handle(context, event);
        match (event, &mut self.phase) {
            (Event::Sample(sample), Phase::Watching(watch)) => watch.add_sample(sample),
            (Event::Edge(edge), Phase::Measuring(window)) => window.add_edge(context, *edge),
            (Event::Module(number, module), _) => self.points.add_marks(context, *number, module)?,
            (Event::NewKey(key), _) => self.points.add_key(context, key)?,
            _ => {}
        }
        Ok(())
    }

    fn advance(&mut self, context: &mut Context) -> Result<Next> {
        let is_cancelled = self.script.as_mut().is_some_and(Script::is_cancelled);
        match std::mem::replace(&mut self.phase, Phase::Idle) {
            Phase::Idle => {}
            Phase::Measuring(_) if is_cancelled => self.lab.end(context),
            Phase::Resting(until) if now() < until => {
                self.phase = Phase::Resting(until);
                return Ok(Next::At(until));
            }
            Phase::Resting(_) => self.wake(context)?,
            Phase::Watching(watch) if !self.points.need_choice(context) => watch.cancel(context),
            Phase::Watching(mut watch) => {
                let Some(choice) = watch.advance(context, &self.lab.atlas.scope) else {
                    self.phase = Phase::Watching(watch);
                    return Ok(Next::At(now() + GLANCE));
                };
                // Counting many functions at once can take most of the target's time.
                self.budget.iter_mut().for_each(|budget| budget.charge(now() - watch.began_at, watch.cost() as f64));
                self.points.adopt(context, choice);
            }
            Phase::Measuring(mut window) => match window.advance(context) {
                Outcome::Until(time) => {
                    let edges = self.points.tapped_edges(context);
                    edges.iter().for_each(|&edge| window.add_edge(context, edge));
                    self.phase = Phase::Measuring(window);
                    return Ok(Next::At(if edges.is_empty() { time } else { 0 }));
                }
                Outcome::Measured(experiment) => {
                    self.lab.end(context);
                    self.budget
                        .iter_mut()
                        .for_each(|budget| budget.charge_experiment(now() - window.began_at, &experiment));
                    self.lab.publish(context, Kind::Experiment(experiment));
                }
                Outcome::Stalled => {
                    self.lab.end(context);
                    self.lab.break_block();
                }
            },
        }
        Ok(self.proceed(context))
    }

    fn finish(&mut self, context: &mut Context) -> Result<()> {
        self.lab.end(context);
        self.points.observe(context, &mut self.lab);
        self.lab.sample(context, false);
        self.points.check_balance(context);
        self.require_names(context)
    }
}
