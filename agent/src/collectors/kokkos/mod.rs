//! The Kokkos collector. It records kernels, regions, sections, fences and deep copies as spans, and the use of each
//! memory space.
//!
//! Kokkos reports these events only to a registered tool, so the collector [injects](injection) the helper as one.

mod event;
mod injection;
mod memory_spaces;
mod runtime;
mod sections;
mod spans;
mod tool_variable;

use std::{cell::RefCell, rc::Rc};

use rprofd_shared::{
    event::{AllocationStack, KokkosEvent},
    kokkos::{ALLOCATE, FREE, HOOKED, KEY_TAG, NOT_YET},
    probe::Action,
};

use self::{
    event::{SpanEvent, span_name},
    injection::Injector,
    memory_spaces::{Allocation, MemorySpaces},
    spans::KokkosSpans,
};
use crate::{
    collector::{Collector, CollectorType, Context, Event, Next, Setup, c_string},
    error::{Error, Result},
    inject::HelperEvent,
    output::{
        Runs,
        spans::{Spans, ThreadKey},
    },
    probes::spec::Scheme,
    target::{ViewSites, view_name},
    time::{MILLISECOND, now},
};

pub const TYPE: CollectorType = CollectorType { scheme: Some(&SCHEME), ..CollectorType::new(build) };

/// `kokkos:LABEL` names the kernels and regions that have this label.
static SCHEME: Scheme = Scheme {
    prefix: "kokkos",
    placeholder: "LABEL",
    key_tag: KEY_TAG,
    has_regions: true,
    is_recorded: |request| request.kokkos.is_some(),
};

/// The text that is put before each Kokkos label in a profile, unless the request gives another.
const DEFAULT_PREFIX: &str = "[kokkos]";
const MAX_PREFIX_LEN: usize = 100;
/// The time between two reports of the memory spaces.
const MEMORY_REPORT_INTERVAL_NS: u64 = 200 * MILLISECOND;

fn build(setup: &mut Setup) -> Result<Option<Box<dyn Collector>>> {
    let options = setup.request.kokkos.as_ref();
    if options.is_none() && !setup.is_scheme_used(&SCHEME) {
        return Ok(None);
    }
    let prefix = options.and_then(|options| options.prefix.as_deref()).unwrap_or(DEFAULT_PREFIX).trim();
    if prefix.len() > MAX_PREFIX_LEN {
        return Err(Error::Invalid(format!("the prefix for Kokkos has at most {MAX_PREFIX_LEN} bytes")));
    }
    setup.needs.hold_for_new_code = true;
    // The eBPF programs must know at once of an event that is a point or is part of an experiment.
    let is_synchronous =
        setup.request.causal.is_some() || setup.request.between.is_some() || setup.is_scheme_used(&SCHEME);
    let hit_cost_ns =
        if is_synchronous && options.is_some() { setup.probes.measure_hit_cost()?.emulated_ns } else { 0 };
    Ok(Some(Box::new(KokkosCollector {
        is_recorded: options.is_some(),
        injector: Injector::new(setup.probes, options.is_some_and(|options| options.as_tool), is_synchronous),
        is_synchronous,
        hit_cost_ns,
        spans: setup.spans(),
        runs: setup.runs(),
        kokkos_spans: KokkosSpans::new(prefix.to_owned()),
        memory: MemorySpaces::default(),
        view_sites: ViewSites::default(),
        memory_reported_at: 0,
        has_seen_events: false,
    })))
}

struct KokkosCollector {
    /// False if the labels of Kokkos serve only as points or selections, and its events are left out of the profile.
    is_recorded: bool,
    injector: Injector,
    /// Whether spans are reported through a probe. The ring then holds duplicates, if another recording has asked for it.
    is_synchronous: bool,
    /// What is taken off the spans for each event that comes through a probe.
    hit_cost_ns: u64,
    spans: Rc<RefCell<Spans>>,
    runs: Rc<Runs>,
    kokkos_spans: KokkosSpans,
    memory: MemorySpaces,
    view_sites: ViewSites,
    memory_reported_at: u64,
    has_seen_events: bool,
}

impl KokkosCollector {
    fn handle_kokkos_event(&mut self, context: &mut Context, event: &KokkosEvent) {
        let (pid, time) = (event.header.pid, event.time.saturating_sub(context.status.started_at));
        self.has_seen_events = true;
        if matches!(event.code, HOOKED | NOT_YET) {
            return self.injector.handle_helper_reply(context.probes, event);
        }
        // Once the helper reports a process's regions, an event from a probe on a region function is a duplicate.
        let is_duplicate = event.from_helper == 0 && self.injector.reports_regions(pid);
        if !self.is_recorded || is_duplicate {
            return;
        }
        let thread = ThreadKey { pid, thread: event.tid.into() };
        let spans = &mut *self.spans.borrow_mut();
        match event.code {
            ALLOCATE => {
                let label = view_name(&c_string(&event.label), &self.view_sites.take(event));
                let allocation = Allocation { label, address: event.address, size: event.size };
                if !self.memory.allocate((pid, c_string(&event.detail)), allocation, time, &mut spans.next_record) {
                    context.sink.count_loss("kokkos_allocations");
                }
            }
            FREE => self.memory.free(&(pid, c_string(&event.detail)), event.address, time, &mut spans.next_record),
            code => {
                let run = self.runs.number_at(time).filter(|_| event.is_outside == 0);
                let name = span_name(code, [&event.label, &event.detail]);
                let event = SpanEvent { code, thread, time, run, name: &name, number: event.size };
                self.kokkos_spans.handle(spans, context.sink, event);
            }
        }
        spans.note_probe_hit(thread, time, self.hit_cost_ns);
    }

    fn handle_ring_event(&mut self, context: &mut Context, event: &HelperEvent) {
        let (code, time) = (event.code().into(), event.time.saturating_sub(context.status.started_at));
        let thread = ThreadKey { pid: event.pid, thread: event.tid.into() };
        let run = self.runs.number_at(time).filter(|_| !event.is_outside);
        let (name, [number]) = (span_name(code, [event.text(0), event.text(1)]), event.numbers());
        let event = SpanEvent { code, thread, time, run, name: &name, number };
        self.has_seen_events = true;
        self.kokkos_spans.handle(&mut self.spans.borrow_mut(), context.sink, event);
    }
}

impl Collector for KokkosCollector {
    fn start(&mut self, context: &mut Context) -> Result<()> {
        if !context.status.is_launching {
            self.kokkos_spans.attached = context.targets.members.processes().map(|process| process.pid).collect();
        }
        Ok(())
    }

    fn handle(&mut self, context: &mut Context, event: &Event) -> Result<()> {
        match *event {
            Event::Kernel(raw) if let Some(event) = raw.get::<KokkosEvent>() => {
                self.handle_kokkos_event(context, event)
            }
            Event::Kernel(raw) if let Some(stack) = raw.get::<AllocationStack>().filter(|_| self.is_recorded) => {
                self.view_sites.add_stack(context.targets, stack)
            }
            Event::Helper(event) if event.role == Action::KOKKOS && !self.is_synchronous => {
                self.handle_ring_event(context, event)
            }
            // The ends of the open spans may be among the lost events. Time zero ends each at its thread's last event.
            Event::HelperEventsLost { pid, role: Action::KOKKOS } if !self.is_synchronous => {
                self.kokkos_spans.close_all(&mut self.spans.borrow_mut(), 0, |other| other == pid)
            }
            Event::HeldForInjection(held) => _ = self.injector.redirect_to_helper(context, held),
            Event::NewModule(id, module) => self.injector.add_module(context.probes, id, module),
            Event::MappingsChanged(pid) => self.injector.examine_process(context, pid),
            Event::ProgramEnded(pid) => {
                let spans = &mut *self.spans.borrow_mut();
                self.kokkos_spans.forget_process(spans, now() - context.status.started_at, pid);
                self.memory.report(&mut spans.next_record);
                self.memory.forget_process(pid);
                self.injector.forget_process(context.probes, pid);
            }
            _ => {}
        }
        Ok(())
    }

    fn advance(&mut self, context: &mut Context) -> Result<Next> {
        self.injector.stop_waiting_for_tools(context.probes);
        if now() >= self.memory_reported_at + MEMORY_REPORT_INTERVAL_NS {
            self.memory_reported_at = now();
            self.memory.report(&mut self.spans.borrow_mut().next_record);
            self.kokkos_spans.forget_idle_threads();
        }
        Ok(Next::IDLE)
    }

    fn finish(&mut self, context: &mut Context) -> Result<()> {
        let spans = &mut *self.spans.borrow_mut();
        self.kokkos_spans.close_all(spans, now() - context.status.started_at, |_| true);
        self.memory.report(&mut spans.next_record);
        if !self.has_seen_events {
            let message = if self.injector.has_found_kokkos() {
                "Kokkos ran nothing during the recording"
            } else {
                "no target has the functions of Kokkos; if it is linked in and stripped, `rprofctl run --kokkos` still works"
            };
            context.sink.warn("no_kokkos", message);
        }
        Ok(())
    }
}
