//! Tracing: the entry and exit of functions, and of their loops.

mod bounds;
mod budget;
mod frames;
mod labels;
mod plan;
mod selection;
mod shards;

use std::collections::HashSet;

use rprofd_code::{names, system_code};
use rprofd_proto::v1::{RecordRequest, TraceOptions, trace::Span};
use rprofd_shared::event::{Hit, THREAD_EXIT};
use rustc_hash::FxHashMap;

use self::{
    bounds::Bounds,
    budget::Thrift,
    frames::{Change, Frames},
    plan::{Plan, UnitId},
    selection::Selection,
    shards::Shards,
};
use super::{Collector, Event, MILLISECOND, Next, require_some};
use crate::{
    error::Result,
    parser::Module,
    probes::{self, budget::Budget},
    recording::Context,
    spans::{Beginning, LaneId, Pile},
    sys::now,
};

const MAX_FUNCTIONS: usize = 50_000;
/// With a budget, hits are looked at this often.
const WATCH: u64 = 20 * MILLISECOND;

pub fn for_request(request: &RecordRequest, context: &mut Context) -> Result<Option<Box<dyn Collector>>> {
    let Some(options) = &request.trace else { return Ok(None) };
    let selection = Selection::new(options)?;
    let budget = Budget::new(options.overhead_budget, &context.kernel)?.map(Thrift::new);
    // A return probe ends a stack walk.
    let may_probe_returns = request.sample.is_none() && request.causal.is_none() && !probes::returns_make_syscalls();
    context.kernel.control.hold_for_code.set(1);
    let (plan, stacks, changes, loop_spans, escaped) = Default::default();
    let (options, shards, stopped_at) = (options.clone(), Shards::new(context), 0);
    Ok(Some(Box::new(Tracing {
        options,
        selection,
        bounds: Bounds::new(request),
        budget,
        may_probe_returns,
        plan,
        shards,
        stacks,
        changes,
        loop_spans,
        escaped,
        stopped_at,
    })))
}

struct Tracing {
    options: TraceOptions,
    selection: Selection,
    bounds: Bounds,
    budget: Option<Thrift>,
    may_probe_returns: bool,
    plan: Plan,
    shards: Shards,
    stacks: FxHashMap<LaneId, Frames>,
    changes: Vec<Change>,
    /// By function.
    loop_spans: FxHashMap<usize, Vec<Span>>,
    escaped: HashSet<UnitId>,
    stopped_at: u64,
}

impl Tracing {
    fn add_module(&mut self, context: &mut Context, number: u32, module: &Module) {
        let (first, functions) = (self.plan.stations.len(), self.selection.functions(module));
        let is_wary =
            |module: &Module| !system_code::is_system_library(module.name()) && module.may_unwind_from_signal_handler();
        if !functions.is_empty() && self.may_probe_returns {
            self.may_probe_returns = !context.library.modules().any(|(_, module)| is_wary(module));
        }
        let bounding = if self.bounds.are_wanted { self.selection.first_entries(module) } else { Vec::new() };
        for symbol in functions {
            if self.plan.functions.len() == MAX_FUNCTIONS {
                context.warn(
                    "too_many_functions",
                    format!("only the first {MAX_FUNCTIONS} functions are traced; narrow the glob"),
                );
                break;
            }
            let Some(route) = module.function_probes(&symbol, self.options.loops, self.may_probe_returns) else {
                context
                    .warn("probe_refused", format!("the code of {} cannot be decoded", names::readable(&symbol.name)));
                continue;
            };
            context.spans.next.functions += 1;
            context.spans.next.loops += route.loops.len() as u32;
            self.bounds.units.extend(bounding.contains(&symbol.addresses.start).then_some(self.plan.units.len()));
            self.plan.add_function(number, symbol, route);
        }
        self.plan.add_landings(number, module);
        self.shards.place(context, &self.plan, |number| number as usize >= first);
    }

    /// Zero for landings, which have no span.
    fn span_of(&mut self, context: &mut Context, unit: UnitId) -> u32 {
        if let plan::Unit { function: Some(index), span: 0, .. } = self.plan.units[unit]
            && let function = &self.plan.functions[index]
            && let Some(module) = context.library.get(function.module)
        {
            let span = match (unit - function.unit).checked_sub(1) {
                None => labels::of_function(module, function, self.options.label.unwrap_or_default()),
                Some(which) => {
                    self.loop_spans.entry(index).or_insert_with(|| labels::of_loops(module, function))[which].clone()
                }
            };
            self.plan.units[unit].span = context.spans.tree.span(span);
        }
        self.plan.units[unit].span
    }

    fn apply_changes(&mut self, context: &mut Context, lane: LaneId, time: u64, is_recorded: bool) {
        let (mut changes, time) = (std::mem::take(&mut self.changes), time.saturating_sub(context.started_at));
        for change in changes.drain(..) {
            match change {
                Change::Begin(unit, seen) => {
                    self.bounds.begin(context, lane, seen.then_some(unit), time);
                    let run = context.runs.at(time).filter(|_| is_recorded && !self.plan.units[unit].dropped);
                    let beginning = match (run, seen) {
                        (None, _) => Beginning::Unrecorded,
                        (Some(run), true) => Beginning::Seen(self.span_of(context, unit), run),
                        (Some(run), false) => Beginning::Missed(self.span_of(context, unit), run),
                    };
                    context.spans.begin(lane, Pile::Code, time, beginning);
                }
                Change::End => {
                    context.spans.end(lane, Pile::Code, time);
                    self.bounds.end(context, lane, is_recorded.then_some(time));
                }
                Change::Escape(unit) => drop(self.escaped.insert(unit)),
                Change::TooDeep => context.sink.lose("calls_too_deep"),
            }
        }
        self.changes = changes;
    }

    fn take_hit(&mut self, context: &mut Context, hit: &Hit) {
        let thread = if hit.goroutine == 0 { hit.tid.into() } else { hit.goroutine | 1 << 32 };
        let lane = LaneId { pid: hit.header.pid, thread };
        if hit.site == THREAD_EXIT {
            return self.end_lane(context, lane, hit.time);
        }
        let Some(station) = self.plan.stations.get(hit.site as usize).filter(|station| self.plan.is_needed(station))
        else {
            return;
        };
        self.budget.iter_mut().for_each(|budget| budget.charge(hit.tid, hit.site as usize, station.cheap));
        let frames = self.stacks.entry(lane).or_default();
        for (owner, waypoint) in station.waypoints.iter().filter(|(_, waypoint)| waypoint.condition.holds(hit.flags)) {
            frames.pass(&self.plan.functions, *owner, waypoint, hit.sp, &mut self.changes);
        }
        self.apply_changes(context, lane, hit.time, hit.gate_closed == 0);
    }

    fn end_lane(&mut self, context: &mut Context, lane: LaneId, time: u64) {
        if let Some(mut frames) = self.stacks.remove(&lane) {
            frames.leave(&self.plan.functions, u64::MAX, &mut self.changes);
            self.apply_changes(context, lane, time, false);
        }
    }

    fn end_lanes(&mut self, context: &mut Context, is_over: impl Fn(&LaneId) -> bool, time: u64) {
        let lanes: Vec<LaneId> = self.stacks.keys().copied().filter(is_over).collect();
        lanes.into_iter().for_each(|lane| self.end_lane(context, lane, time));
    }

    fn drop_units(&mut self, context: &mut Context, units: &[UnitId]) {
        self.shards.take_out(context, &self.plan, units);
        // A loop that was never reached goes with its function, and needs no mention.
        let named = units.iter().copied().filter(|&unit| self.plan.units[unit].span != 0 || !self.plan.is_loop(unit));
        let mut spans: HashSet<u32> =
            named.collect::<Vec<_>>().into_iter().map(|unit| self.span_of(context, unit)).collect();
        if spans.remove(&0) {
            let message = "exceptions or longjmp are too frequent for the overhead budget, so the calls that they end now end late";
            context.warn("probes_dropped", message);
        }
        context.spans.abandon(|span| spans.contains(&span));
        context.spans.next.dropped.extend(spans);
    }

    fn require_functions(&self, context: &mut Context) -> Result<()> {
        let absences = self.selection.absences(&context.library);
        if self.bounds.are_wanted {
            require_some(context, absences[..1].to_vec())?;
        }
        require_some(context, absences)
    }

    fn report_escapes(&self, context: &mut Context) {
        let functions = self.escaped.iter().filter_map(|&unit| self.plan.units[unit].function);
        let mut names: Vec<String> =
            functions.map(|index| names::readable(&self.plan.functions[index].symbol.name)).collect();
        names.sort();
        if !names.is_empty() {
            let more = if names.len() > 5 { format!(" and {} more", names.len() - 5) } else { String::new() };
            names.truncate(5);
            let names = names.join(", ");
            context.warn(
                "tail_call",
                format!("the time of {names}{more} leaves out a tail call through a pointer or into another module"),
            );
        }
    }
}

impl Collector for Tracing {
    fn start(&mut self, context: &mut Context) -> Result<()> {
        if !context.launching {
            self.require_functions(context)?;
        }
        self.shards.start(context);
        Ok(())
    }

    fn handle(&mut self, context: &mut Context, event: &Event) -> Result<()> {
        match *event {
            Event::Hit(hit) => self.take_hit(context, hit),
            Event::Module(number, module) => self.add_module(context, number, module),
            Event::Left(pid) => self.end_lanes(context, |lane| lane.pid == pid, now()),
            _ => {}
        }
        Ok(())
    }

    fn advance(&mut self, context: &mut Context) -> Result<Next> {
        // Goroutines end without a word.
        if self.stacks.len() == self.stacks.capacity() {
            self.stacks.retain(|_, frames| !frames.is_empty());
        }
        let Some(budget) = &mut self.budget else { return Ok(Next::At(u64::MAX)) };
        let (units, time) = (budget.enforce(&mut self.plan, &context.members), now());
        if !units.is_empty() {
            self.drop_units(context, &units);
        }
        Ok(Next::At(time + WATCH))
    }

    fn stop(&mut self, context: &mut Context) {
        self.stopped_at = self.shards.stop(context);
    }

    fn finish(&mut self, context: &mut Context) -> Result<()> {
        self.end_lanes(context, |_| true, self.stopped_at);
        self.report_escapes(context);
        if context.launching { self.require_functions(context) } else { Ok(()) }
    }
}
