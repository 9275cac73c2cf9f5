//! Tracing: times every call of the selected functions, and optionally their loops.
//!
//! [`selection`] finds the functions in each module, [`plan`] lists their probe sites, and [`shards`] attaches the probes.
//! [`frames`] turns a thread's hits into starts and ends, which become spans of the call tree with [`labels`] for names.

mod budget;
mod fibers;
mod frames;
mod function_runs;
mod labels;
mod plan;
mod selection;
mod shards;

use std::{cell::RefCell, collections::HashSet, rc::Rc};

use rprofd_code::{
    names,
    trace_probes::{TraceEvent, TraceProbe},
};
use rprofd_proto::v1::TraceOptions;
use rprofd_shared::{
    event::{THREAD_EXIT, TraceHit},
    trace::TraceControl,
};
use rustc_hash::FxHashMap;

use self::{
    budget::TraceBudget,
    fibers::Fibers,
    frames::{Change, ShadowStack},
    function_runs::FunctionRuns,
    labels::Labels,
    plan::{ItemId, Plan, TracedItem},
    selection::{Mismatch, Selection},
    shards::Shards,
};
use crate::{
    collector::{Collector, CollectorType, Context, Event, Next, Setup, require_any_found},
    error::Result,
    output::{
        Runs, Sink,
        spans::{SpanStack, SpanStart, Spans, ThreadKey},
    },
    parser::Module,
    probes::{budget::OverheadBudget, cost::HitCost},
    shadow_stack::ShadowStackHazards,
    target::ModuleCache,
    time::now,
};

pub const TYPE: CollectorType = CollectorType::new(build);

const MAX_FUNCTIONS: usize = 50_000;
/// The parser is asked for the probes of this many functions at once.
const FUNCTIONS_PER_QUERY: usize = 256;
/// The most functions that the warning about tail calls names.
const MAX_NAMES_IN_WARNING: usize = 5;
/// Set in the [`ThreadKey::thread`] of a goroutine, so that it cannot equal a thread id.
const GOROUTINE_BIT: u64 = 1 << 32;

fn build(setup: &mut Setup) -> Result<Option<Box<dyn Collector>>> {
    let request = setup.request;
    let Some(options) = &request.trace else { return Ok(None) };
    let selection = Selection::new(options)?;
    let budget = OverheadBudget::new(options.overhead_budget, setup.probes)?.map(TraceBudget::new);
    if let Some(budget) = &budget {
        setup.probes.limit_holds(budget.budget.hold_allowance());
    }
    setup.needs.hold_for_new_code = true;
    Ok(Some(Box::new(TraceCollector {
        options: options.clone(),
        spans: setup.spans(),
        runs: setup.runs(),
        selection,
        function_runs: FunctionRuns::new(request, setup.runs()),
        budget,
        hit_cost: setup.probes.measure_hit_cost()?,
        plan: Plan::default(),
        shards: Shards::new(setup.control::<TraceControl>(), setup.probes),
        stacks: FxHashMap::default(),
        fibers: Fibers::default(),
        changes: Vec::new(),
        labels: Labels::new(options.label.unwrap_or_default()),
        unknown_tail_callers: HashSet::new(),
        must_check_names: request.launching,
        stopped_at: 0,
    })))
}

struct TraceCollector {
    options: TraceOptions,
    spans: Rc<RefCell<Spans>>,
    runs: Rc<Runs>,
    selection: Selection,
    function_runs: Option<FunctionRuns>,
    budget: Option<TraceBudget>,
    hit_cost: HitCost,
    plan: Plan,
    shards: Shards,
    stacks: FxHashMap<ThreadKey, ShadowStack>,
    fibers: Fibers,
    /// The changes to a shadow stack that have yet to reach the call tree. The buffer is reused for every hit.
    changes: Vec<Change>,
    labels: Labels,
    /// The functions that have been seen to end in a jump that cannot be followed.
    unknown_tail_callers: HashSet<ItemId>,
    /// Whether the patterns are checked at the end of the recording, because their code may be loaded at any time.
    must_check_names: bool,
    /// The time after which no hit counts, once the recording is over.
    stopped_at: u64,
}

impl TraceCollector {
    /// Plans and adds the probes for a module that is new.
    fn add_module(&mut self, context: &mut Context, id: u32, module: &Module) {
        let modules = &context.targets.modules;
        let (first_new_site, first_new_function) = (self.plan.sites.len(), self.plan.functions.len());
        let mut functions = self.selection.functions(module);
        let room = MAX_FUNCTIONS - self.plan.functions.len();
        if functions.len() > room {
            let message = format!("only the first {MAX_FUNCTIONS} functions are traced; narrow the glob");
            context.sink.warn("too_many_functions", message);
            functions.truncate(room);
        }
        let benchmarked =
            if self.function_runs.is_some() { self.selection.addresses_of_first_pattern(module) } else { Vec::new() };
        let (with_loops, avoids_calls) = (self.options.loops, ShadowStackHazards::of_this_host().probed_calls);
        let queries = functions.chunks(FUNCTIONS_PER_QUERY);
        let all_probes = queries.flat_map(|functions| module.function_probes(functions, with_loops, avoids_calls));
        for (symbol, probes) in functions.iter().cloned().zip(all_probes) {
            let Some(probes) = probes else {
                let message = format!("the code of {} cannot be decoded", names::readable(&symbol.name));
                context.sink.warn("probe_refused", message);
                continue;
            };
            let record = &mut self.spans.borrow_mut().next_record;
            record.functions += 1;
            record.loops += probes.loops.len() as u32;
            let is_benchmarked = benchmarked.contains(&symbol.addresses.start);
            let item = self.plan.add_function(id, symbol, probes);
            if is_benchmarked && let Some(function_runs) = &mut self.function_runs {
                function_runs.functions.insert(item);
            }
        }
        if self.budget.is_some() {
            self.labels.prepare(module, &self.plan.functions[first_new_function..]);
        }
        self.plan.add_nonlocal_exits(id, module);
        self.shards.add_probes(context.probes, modules, &self.plan, first_new_site..self.plan.sites.len());
    }

    /// Returns the id of an item's span, which is defined on first use. Non-local exits have no span, and give zero.
    fn span_of(&mut self, modules: &ModuleCache, item: ItemId) -> u32 {
        if let TracedItem { function: Some(index), span: 0, .. } = self.plan.items[item]
            && let function = &self.plan.functions[index]
            && let Some(module) = modules.get(function.module)
        {
            let span = self.labels.take(module, function, item);
            self.plan.items[item].span = self.spans.borrow_mut().tree.intern_span(span);
        }
        self.plan.items[item].span
    }

    /// Passes the changes to a thread's shadow stack on to the call tree and the benchmark. Unless `is_recorded`, the
    /// spans that begin are left out of the profile, and a run that ends is discarded.
    fn apply_changes(&mut self, context: &mut Context, thread: ThreadKey, time: u64, is_recorded: bool) {
        let modules = &context.targets.modules;
        let time = time.saturating_sub(context.status.started_at);
        let mut changes = std::mem::take(&mut self.changes);
        for change in changes.drain(..) {
            match change {
                Change::Begin { item, was_seen } => {
                    if let Some(function_runs) = &mut self.function_runs {
                        function_runs.begin_span(thread, was_seen.then_some(item), time);
                    }
                    let run = self.runs.number_at(time).filter(|_| is_recorded && !self.plan.items[item].is_dropped);
                    let start = match run {
                        None => SpanStart::Unrecorded,
                        Some(run) if was_seen => SpanStart::Seen(self.span_of(modules, item), run),
                        Some(run) => SpanStart::Missed(self.span_of(modules, item), run),
                    };
                    self.spans.borrow_mut().begin(thread, SpanStack::Calls, time, start);
                }
                Change::End => {
                    self.spans.borrow_mut().end(thread, SpanStack::Calls, time);
                    if let Some(function_runs) = &mut self.function_runs {
                        function_runs.end_span(context.sink, thread, is_recorded.then_some(time));
                    }
                }
                Change::UnknownTailCall(item) => {
                    self.unknown_tail_callers.insert(item);
                }
                Change::TooDeep => context.sink.count_loss("calls_too_deep"),
            }
        }
        self.changes = changes;
    }

    fn handle_hit(&mut self, context: &mut Context, hit: &TraceHit) {
        let thread = if hit.goroutine == 0 { hit.tid.into() } else { hit.goroutine | GOROUTINE_BIT };
        let host = ThreadKey { pid: hit.header.pid, thread };
        if hit.probe == THREAD_EXIT {
            let fiber = self.fibers.forget_thread(host);
            return self.end_thread(context, fiber, hit.time);
        }
        let Some(site) = self.plan.sites.get(hit.probe as usize) else { return };
        let (cost_ns, time) = (self.hit_cost.of(site.is_emulated), hit.time.saturating_sub(context.status.started_at));
        if let Some(budget) = &mut self.budget {
            if !self.plan.is_needed(site) {
                self.spans.borrow_mut().note_probe_hit(self.fibers.running_in(host), time, cost_ns);
                budget.budget.charge_overrun(cost_ns);
                return self.shards.charge_needless_hit(hit.probe, cost_ns);
            }
            budget.charge(hit.tid, hit.probe as usize, site.is_emulated, hit.time);
        }
        let mut finished_fiber = None;
        for (_, probe) in &site.events {
            match probe.event {
                TraceEvent::SuspendFiber(distance) => self.fibers.suspend(host, hit.sp.wrapping_add(distance)),
                TraceEvent::ResumeFiber(distance) => {
                    finished_fiber = self.fibers.resume(host, hit.sp.wrapping_add(distance))
                }
                _ => {}
            }
        }
        let thread = self.fibers.running_in(host);
        let stack = self.stacks.entry(thread).or_default();
        let applies = |(owner, probe): &&(Option<usize>, TraceProbe)| match probe.event {
            TraceEvent::TailCall => owner.is_some_and(|function| self.plan.has_dropped_tail_exits(function)),
            _ => probe.condition.holds(hit.flags),
        };
        for (owner, probe) in site.events.iter().filter(applies) {
            stack.apply(&self.plan.functions, *owner, probe, hit.sp, &mut self.changes);
        }
        self.apply_changes(context, thread, hit.time, hit.is_outside == 0);
        self.spans.borrow_mut().note_probe_hit(thread, time, cost_ns);
        if let Some(fiber) = finished_fiber {
            self.end_thread(context, fiber, hit.time);
        }
    }

    /// Ends every call that a thread has open, and forgets the thread.
    fn end_thread(&mut self, context: &mut Context, thread: ThreadKey, time: u64) {
        if let Some(mut stack) = self.stacks.remove(&thread) {
            stack.unwind_to(&self.plan.functions, u64::MAX, &mut self.changes);
            self.apply_changes(context, thread, time, false);
        }
    }

    fn end_threads(&mut self, context: &mut Context, is_over: impl Fn(&ThreadKey) -> bool, time: u64) {
        let threads: Vec<ThreadKey> = self.stacks.keys().copied().filter(is_over).collect();
        for thread in threads {
            self.end_thread(context, thread, time);
        }
    }

    /// Abandons the spans of the items that the budget has dropped, and names them in the profile.
    fn report_dropped(&mut self, context: &mut Context, dropped: &[ItemId]) {
        let mut dropped_spans = HashSet::new();
        for &item in dropped {
            // A loop that was never reached is dropped with its function, and needs no mention.
            let is_unreached_loop = self.plan.items[item].span == 0 && self.plan.is_loop(item);
            if !is_unreached_loop && !self.plan.is_tail_exits(item) {
                dropped_spans.insert(self.span_of(&context.targets.modules, item));
            }
        }
        let has_dropped_nonlocal_exits = dropped_spans.remove(&0);
        if has_dropped_nonlocal_exits {
            let message = "exceptions, longjmp or switches of fibers are too frequent for the overhead budget, so the calls \
                           that they end now end late, and fibers are no longer told apart";
            context.sink.warn("probes_dropped", message);
        }
        let mut spans = self.spans.borrow_mut();
        spans.abandon(|span| dropped_spans.contains(&span));
        spans.next_record.dropped.extend(dropped_spans);
    }

    /// Fails if no pattern has matched a function, or if the function of a benchmark has not been found. A glob that
    /// matches nothing at all only gets a warning while libraries `may_be_loaded`.
    fn require_functions(&mut self, modules: &ModuleCache, sink: &mut Sink, may_be_loaded: bool) -> Result<()> {
        let mut reasons = Vec::new();
        for mismatch in self.selection.mismatches(modules) {
            reasons.push(match mismatch {
                Some(Mismatch { reason, may_match_later: true }) if may_be_loaded => {
                    sink.warn("not_found_yet", format!("in the code loaded so far, {reason}"));
                    self.must_check_names = true;
                    None
                }
                mismatch => mismatch.map(|mismatch| mismatch.reason),
            });
        }
        if self.function_runs.is_some() {
            require_any_found(sink, reasons[..1].to_vec())?;
        }
        require_any_found(sink, reasons)
    }

    fn warn_of_unknown_tail_calls(&self, sink: &mut Sink) {
        let functions = self.unknown_tail_callers.iter().filter_map(|&item| self.plan.items[item].function);
        let still_traced = |&index: &usize| !self.plan.items[self.plan.functions[index].item].is_dropped;
        let (cut_off, unknown): (Vec<usize>, Vec<usize>) =
            functions.partition(|index| still_traced(index) && self.plan.has_dropped_tail_exits(*index));
        self.warn_of_tail_calls(sink, &unknown, "through a pointer or into another module");
        self.warn_of_tail_calls(sink, &cut_off, "of a function that is too hot for the overhead budget");
    }

    /// Warns that the time of `functions` leaves out tail calls of this `kind`.
    fn warn_of_tail_calls(&self, sink: &mut Sink, functions: &[usize], kind: &str) {
        let mut names: Vec<String> =
            functions.iter().map(|&index| names::readable(&self.plan.functions[index].symbol.name)).collect();
        if names.is_empty() {
            return;
        }
        names.sort();
        let more = match names.len().saturating_sub(MAX_NAMES_IN_WARNING) {
            0 => String::new(),
            unnamed => format!(" and {unnamed} more"),
        };
        names.truncate(MAX_NAMES_IN_WARNING);
        let names = names.join(", ");
        sink.warn("tail_call", format!("the time of {names}{more} leaves out a tail call {kind}"));
    }
}

impl Collector for TraceCollector {
    fn start(&mut self, context: &mut Context) -> Result<()> {
        if !context.status.is_launching {
            self.require_functions(&context.targets.modules, context.sink, true)?;
            self.labels.stop_preparing();
        }
        self.shards.activate();
        Ok(())
    }

    fn handle(&mut self, context: &mut Context, event: &Event) -> Result<()> {
        match *event {
            Event::Kernel(raw) => {
                if let Some(hit) = raw.get::<TraceHit>() {
                    self.handle_hit(context, hit);
                }
            }
            Event::NewModule(id, module) => self.add_module(context, id, module),
            // A launched program waits at its first exec for as long as need be. Later code may not.
            Event::MappingsChanged(_) if context.status.is_launching && context.targets.modules.iter().count() > 0 => {
                self.labels.stop_preparing()
            }
            Event::ProgramEnded(pid) => {
                self.fibers.forget_process(pid);
                self.end_threads(context, |thread| thread.pid == pid, now());
            }
            _ => {}
        }
        Ok(())
    }

    fn advance(&mut self, context: &mut Context) -> Result<Next> {
        // No event reports the end of a goroutine, so empty stacks are discarded whenever the table is about to grow.
        if self.stacks.len() == self.stacks.capacity() {
            self.stacks.retain(|_, stack| !stack.is_empty());
        }
        let Some(budget) = &mut self.budget else { return Ok(Next::IDLE) };
        let (dropped, costs) = budget.enforce(&mut self.plan, &context.targets.members);
        let next_check_at = budget.budget.next_check_at();
        if !dropped.is_empty() {
            self.shards.mark_stale(&self.plan, &dropped, |site| costs.get(&site).copied().unwrap_or(0));
        }
        let has_more_to_replace = self.shards.replace_stale(context, &self.plan);
        if !dropped.is_empty() {
            self.report_dropped(context, &dropped);
        }
        Ok(Next::At(if has_more_to_replace { now() } else { next_check_at }))
    }

    fn stop(&mut self, context: &mut Context) {
        self.stopped_at = self.shards.stop(context.probes);
    }

    fn finish(&mut self, context: &mut Context) -> Result<()> {
        self.end_threads(context, |_| true, self.stopped_at);
        self.warn_of_unknown_tail_calls(context.sink);
        if self.must_check_names {
            self.require_functions(&context.targets.modules, context.sink, false)?;
        }
        Ok(())
    }
}
