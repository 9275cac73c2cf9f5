//! Benchmarks: begins and ends each run at a launch and its exit, or at two points, and ends the recording after the last
//! run. Where each call of a function is a run, the trace collector begins and ends the runs.

use std::rc::Rc;

use rprofd_proto::v1::{RecordRequest, bench_options::Bounds};
use rprofd_shared::{event::RunBoundary, probe::Action};

use crate::{
    collector::{Collector, CollectorType, Context, Event, Next, Setup},
    error::{Error, Result},
    output::{Runs, Sink},
    probes::Group,
    time::{MILLISECOND, SECOND, now},
};

pub const TYPE: CollectorType = CollectorType { complete_request, named_code, ..CollectorType::new(build) };

const MAX_RUNS: u32 = 1_000_000;
/// After the last run, the asynchronous work that the runs have started gets this long to end.
const PENDING_WORK_TIMEOUT_NS: u64 = 5 * SECOND;
/// After the last run, pending work is checked this often.
const PENDING_WORK_POLL_NS: u64 = 2 * MILLISECOND;
/// A hold is worth a warning if it is longer than the run divided by this.
const NOTABLE_HOLD_DIVISOR: u64 = 20;

// The bits of a boundary probe's parameter. A point that has both ends one run and begins the next.
const BEGINS_RUN: u8 = 1;
const ENDS_RUN: u8 = 2;

/// Checks a request for a benchmark, and adds the tracing that it implies.
fn complete_request(request: &mut RecordRequest) -> Result<()> {
    let Some(options) = &request.bench else { return Ok(()) };
    let rules = [
        ((1..=MAX_RUNS).contains(&options.runs) && options.dry_runs <= MAX_RUNS, "ask for 1 to 1,000,000 runs"),
        (options.bounds.is_some() || (request.launching && request.children), "name a function or two points"),
        (
            request.causal.is_none()
                && request.sample.is_none()
                && request.memory.is_none()
                && request.between.is_none(),
            "a benchmark can have only tracing, Kokkos and OpenCL beside it",
        ),
        (
            request.trace.as_ref().and_then(|trace| trace.overhead_budget).unwrap_or(0.0) == 0.0,
            "a benchmark has no overhead budget, because a dropped probe would make its runs unlike each other",
        ),
    ];
    if let Some((_, rule)) = rules.into_iter().find(|(holds, _)| !holds) {
        return Err(Error::Invalid(rule.to_owned()));
    }
    if let Some(Bounds::Function(name)) = &options.bounds {
        request.trace.get_or_insert_default().functions.insert(0, name.clone());
    }
    if let Some(trace) = &mut request.trace {
        trace.overhead_budget = Some(0.0);
    }
    Ok(())
}

fn named_code(request: &RecordRequest) -> Vec<&str> {
    match request.bench.as_ref().and_then(|options| options.bounds.as_ref()) {
        Some(Bounds::Between(pair)) => vec![&pair.begin, &pair.end],
        _ => Vec::new(),
    }
}

fn build(setup: &mut Setup) -> Result<Option<Box<dyn Collector>>> {
    let Some(options) = &setup.request.bench else { return Ok(None) };
    let boundary_probes = setup.probes.new_group();
    if let Some(Bounds::Between(pair)) = &options.bounds {
        let points = if pair.begin.trim() == pair.end.trim() {
            vec![(&pair.begin, BEGINS_RUN | ENDS_RUN)]
        } else {
            vec![(&pair.begin, BEGINS_RUN), (&pair.end, ENDS_RUN)]
        };
        for (text, parameter) in points {
            setup.probes.request_point(text, boundary_probes, Action::new(Action::RUN_BOUNDARY, parameter))?;
        }
    }
    Ok(Some(Box::new(BenchCollector {
        runs: setup.runs(),
        runs_are_launches: options.bounds.is_none(),
        boundary_probes,
        launch: None,
        has_concurrent_processes: false,
        runs_over_at: None,
    })))
}

/// A run that lasts from the launch of a process to its exit.
struct Launch {
    pid: u32,
    /// How long targets had been held in all when the run began.
    held_before_ns: u64,
}

struct BenchCollector {
    runs: Rc<Runs>,
    runs_are_launches: bool,
    boundary_probes: Group,
    /// The run under way, if runs are launches.
    launch: Option<Launch>,
    /// Whether a run has had several processes at once, not counting the launcher.
    has_concurrent_processes: bool,
    /// When the last run was first seen to be over.
    runs_over_at: Option<u64>,
}

impl BenchCollector {
    fn handle_boundary(&self, sink: &mut Sink, boundary: &RunBoundary, started_at: u64) {
        let Some(time) = boundary.time.checked_sub(started_at) else { return };
        if boundary.parameter as u8 & ENDS_RUN != 0 {
            self.runs.end(time, sink);
        }
        if boundary.parameter as u8 & BEGINS_RUN != 0 {
            self.runs.begin(time);
        }
    }

    /// Ends the run of a process that exited at `end`, less the time `held_ns` that it spent waiting for probes.
    fn end_launch(&self, sink: &mut Sink, end: u64, held_ns: u64) {
        let is_notable = |start| NOTABLE_HOLD_DIVISOR * held_ns > end.saturating_sub(start);
        if self.has_concurrent_processes && self.runs.current_start().is_some_and(is_notable) {
            let message = "the time for which processes waited for their probes is taken off each run, but others may have \
                           worked meanwhile, so the duration can be too short; without a collector it is exact";
            sink.warn("held_for_probes", message);
        }
        self.runs.end(end.saturating_sub(held_ns), sink);
    }

    /// Fails if a point that begins or ends the runs has not been found.
    fn require_points(&self, context: &Context) -> Result<()> {
        match context.probes.reason_not_found(self.boundary_probes, &context.targets.modules) {
            Some(reason) => Err(Error::NotFound(reason)),
            None => Ok(()),
        }
    }
}

impl Collector for BenchCollector {
    fn start(&mut self, context: &mut Context) -> Result<()> {
        if context.status.is_launching { Ok(()) } else { self.require_points(context) }
    }

    fn handle(&mut self, context: &mut Context, event: &Event) -> Result<()> {
        let status = context.status;
        match *event {
            Event::Kernel(raw) => {
                if let Some(boundary) = raw.get::<RunBoundary>() {
                    self.handle_boundary(context.sink, boundary, status.started_at);
                }
            }
            Event::Launched(pid) if self.runs_are_launches => {
                self.runs.begin(now() - status.started_at);
                self.launch = Some(Launch { pid, held_before_ns: status.held_ns });
            }
            Event::MappingsChanged(_) => self.has_concurrent_processes |= context.targets.members.processes().len() > 2,
            Event::Exited { pid, time, has_failed } => match self.launch.take_if(|launch| launch.pid == pid) {
                Some(_) if has_failed => self.runs.abandon(),
                Some(launch) => {
                    let end = time.saturating_sub(status.started_at);
                    self.end_launch(context.sink, end, status.held_ns - launch.held_before_ns);
                }
                None => {}
            },
            _ => {}
        }
        Ok(())
    }

    fn advance(&mut self, _: &mut Context) -> Result<Next> {
        if !self.runs.are_over() {
            return Ok(Next::IDLE);
        }
        let time = now();
        match self.runs_over_at {
            // The first call after the last run never ends the recording. By the second, every other collector has
            // advanced since that run, whatever the order of the calls, and has said whether it has pending work.
            None => self.runs_over_at = Some(time),
            Some(over_at) if !self.runs.has_pending_work.get() || time >= over_at + PENDING_WORK_TIMEOUT_NS => {
                return Ok(Next::Settled);
            }
            Some(_) => {}
        }
        Ok(Next::At(time + PENDING_WORK_POLL_NS))
    }

    fn finish(&mut self, context: &mut Context) -> Result<()> {
        if let Some(message) = self.runs.describe_shortfall() {
            context.sink.warn("too_few_runs", message);
        }
        self.require_points(context)
    }
}
