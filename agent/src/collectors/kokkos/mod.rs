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
    kokkos::{ALLOCATE, COPY, FREE, HOOKED, KEY_TAG, NOT_YET},
};

use self::{
    event::SpanEvent,
    injection::Injector,
    memory_spaces::{Allocation, MemorySpaces},
    spans::KokkosSpans,
};
use crate::{
    collector::{Collector, CollectorType, Context, Event, Next, Setup, c_string},
    error::{Error, Result},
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
    Ok(Some(Box::new(KokkosCollector {
        is_recorded: options.is_some(),
        injector: Injector::new(setup.probes, options.is_some_and(|options| options.as_tool)),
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
                let name = match code {
                    COPY => format!("deep_copy {} <- {}", c_string(&event.label), c_string(&event.detail)),
                    _ => c_string(&event.label),
                };
                let event = SpanEvent { code, thread, time, run, name: &name, number: event.size };
                self.kokkos_spans.handle(spans, context.sink, event);
            }
        }
    }

    /// Ends the open spans of the processes for which `has_ended` is true, and reports the memory spaces.
    fn end_processes(&mut self, started_at: u64, has_ended: impl Fn(u32) -> bool) {
        let spans = &mut *self.spans.borrow_mut();
        self.kokkos_spans.end_processes(spans, now() - started_at, has_ended);
        self.memory.report(&mut spans.next_record);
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
            Event::HeldForInjection(held) => _ = self.injector.redirect_to_helper(context, held),
            Event::NewModule(id, module) => self.injector.add_module(context.probes, id, module),
            Event::MappingsChanged(pid) => self.injector.examine_process(context, pid),
            Event::ProgramEnded(pid) => {
                self.end_processes(context.status.started_at, |other| other == pid);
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
        self.end_processes(context.status.started_at, |_| true);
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
