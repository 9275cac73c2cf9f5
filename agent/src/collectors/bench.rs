//! Bounds the runs of a benchmark by launches or by points, and ends the recording after the last. The calls of a
//! function are followed by the trace collector.

use rprofd_proto::v1::{RecordRequest, bench_options::Bounds};
use rprofd_shared::probe::Action;

use super::{Collector, Event, MILLISECOND, Next, SECOND};
use crate::{
    error::{Error, Result},
    probes::{Group, spec::Spec},
    recording::Context,
    sys::now,
};

const MAX_RUNS: u32 = 1_000_000;
/// After the last run, the commands that it has enqueued get this long to end.
const PATIENCE: u64 = 5 * SECOND;
/// It matters if a run was held for one part in this many.
const NOTABLE_HOLD: u64 = 20;
const BEGINS: u8 = 1;
const ENDS: u8 = 2;

/// Checks a request for a benchmark, and adds the tracing that it implies.
pub fn complete(mut request: RecordRequest) -> Result<RecordRequest> {
    let Some(options) = &request.bench else { return Ok(request) };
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
    request.trace.iter_mut().for_each(|trace| trace.overhead_budget = Some(0.0));
    Ok(request)
}

pub fn for_request(request: &RecordRequest, context: &mut Context) -> Result<Option<Box<dyn Collector>>> {
    let Some(options) = &request.bench else { return Ok(None) };
    let points = context.probes.new_group();
    if let Some(Bounds::Between(pair)) = &options.bounds {
        let ends = match pair.begin.trim() == pair.end.trim() {
            true => vec![(&pair.begin, BEGINS | ENDS)],
            false => vec![(&pair.begin, BEGINS), (&pair.end, ENDS)],
        };
        for (text, what) in ends {
            context.probes.request(&mut context.kernel, Spec::parse(text)?, points, Action::new(Action::RUN, what))?;
        }
    }
    Ok(Some(Box::new(Bench {
        by_launch: options.bounds.is_none(),
        points,
        launched: None,
        has_company: false,
        over_at: None,
    })))
}

struct Bench {
    by_launch: bool,
    points: Group,
    /// The process of the run under way, and how long targets had been held when it began.
    launched: Option<(u32, u64)>,
    /// Whether a run has had several processes at once.
    has_company: bool,
    over_at: Option<u64>,
}

impl Bench {
    fn end_launch(&self, context: &mut Context, held: u64) {
        let end = context.kernel.control.exit_at.get().saturating_sub(context.started_at);
        if self.has_company
            && context.runs.opened_at().is_some_and(|start| NOTABLE_HOLD * held > end.saturating_sub(start))
        {
            let message = "the time for which processes waited for their probes is taken off each run, but others may have \
                           worked meanwhile, so the duration can be too short; without a collector it is exact";
            context.warn("held_for_probes", message);
        }
        context.runs.end(end.saturating_sub(held), &mut context.sink);
    }

    fn require_points(&self, context: &Context) -> Result<()> {
        context.probes.absence(self.points, &context.library).map_or(Ok(()), |absence| Err(Error::NotFound(absence)))
    }
}

impl Collector for Bench {
    fn start(&mut self, context: &mut Context) -> Result<()> {
        if context.launching { Ok(()) } else { self.require_points(context) }
    }

    fn handle(&mut self, context: &mut Context, event: &Event) -> Result<()> {
        match *event {
            Event::Bound(bound) => {
                let Some(time) = bound.time.checked_sub(context.started_at) else { return Ok(()) };
                if bound.what as u8 & ENDS != 0 {
                    context.runs.end(time, &mut context.sink);
                }
                if bound.what as u8 & BEGINS != 0 {
                    context.runs.begin(time);
                }
            }
            Event::Launched(pid) if self.by_launch => {
                context.runs.begin(now() - context.started_at);
                self.launched = Some((pid, context.held_ns));
            }
            Event::Remapped(_) => self.has_company |= context.members.processes().len() > 2,
            Event::Exited { pid, has_failed } => match self.launched.take_if(|(launched, _)| *launched == pid) {
                Some(_) if has_failed => context.runs.abandon(),
                Some((_, held_before)) => self.end_launch(context, context.held_ns - held_before),
                None => {}
            },
            _ => {}
        }
        Ok(())
    }

    fn advance(&mut self, context: &mut Context) -> Result<Next> {
        if !context.runs.are_over() {
            return Ok(Next::At(u64::MAX));
        }
        // The first look may come before the other collectors have had theirs.
        let waited = now() - *self.over_at.get_or_insert_with(now);
        let is_due = waited >= if context.runs.has_stragglers { PATIENCE } else { MILLISECOND };
        Ok(if is_due { Next::Settled } else { Next::At(now() + 2 * MILLISECOND) })
    }

    fn finish(&mut self, context: &mut Context) -> Result<()> {
        context.runs.shortfall().into_iter().for_each(|message| context.warn("too_few_runs", message));
        self.require_points(context)
    }
}
