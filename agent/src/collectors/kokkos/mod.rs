//! Kokkos: kernels, regions, fences and deep copies as spans, and the use of each memory space.

mod hooks;
mod memory;
mod runtime;

use std::collections::HashMap;

use rprofd_proto::v1::{
    RecordRequest,
    trace::{Span, span::Kind},
};
use rprofd_shared::{event, kokkos::*};
use rustc_hash::FxHashMap;

use self::{hooks::Hooks, memory::Memory};
use super::{Collector, Diversion, Event, MILLISECOND, Next, text};
use crate::{
    error::{Error, Result},
    recording::Context,
    spans::{Beginning, LaneId, Pile},
    sys::now,
    tracer::Held,
};

const DEFAULT_PREFIX: &str = "[kokkos]";
const MAX_PREFIX: usize = 100;
/// A program that never pops its regions would otherwise nest without end.
const MAX_DEPTH: usize = 4096;
/// Labels whose spans are remembered. Others are looked up each time.
const MAX_KNOWN: usize = 1 << 16;
const REPORT_MEMORY_NS: u64 = 200 * MILLISECOND;

pub fn for_request(request: &RecordRequest, context: &mut Context) -> Result<Option<Box<dyn Collector>>> {
    if request.kokkos.is_none() && !context.kernel.uses_labels {
        return Ok(None);
    }
    let prefix = request.kokkos.as_ref().map(|options| options.prefix.as_deref().unwrap_or(DEFAULT_PREFIX).trim());
    if prefix.is_some_and(|prefix| prefix.len() > MAX_PREFIX) {
        return Err(Error::Invalid(format!("the prefix for Kokkos has at most {MAX_PREFIX} bytes")));
    }
    let hooks = Hooks::new(context, request.kokkos.as_ref().is_some_and(|options| options.as_tool));
    let (open, known, memory, heard, reported_at) = Default::default();
    Ok(Some(Box::new(Kokkos { prefix: prefix.map(str::to_owned), hooks, open, known, memory, heard, reported_at })))
}

#[derive(Default)]
struct Open {
    /// For each, the event that ends it.
    ends: Vec<u32>,
    /// Those that were too deep.
    excess: u64,
}

struct Kokkos {
    /// `None` if the events serve only as points, and are not recorded.
    prefix: Option<String>,
    hooks: Hooks,
    open: FxHashMap<LaneId, Open>,
    /// By event and label.
    known: HashMap<(u32, String), u32>,
    memory: Memory,
    heard: bool,
    reported_at: u64,
}

/// The category of what an event begins, and the event that ends it.
fn opening(what: u32) -> Option<(&'static str, u32)> {
    Some(match what {
        FOR => ("parallel_for", END_KERNEL),
        REDUCE => ("parallel_reduce", END_KERNEL),
        SCAN => ("parallel_scan", END_KERNEL),
        REGION => ("region", END_REGION),
        FENCE => ("fence", END_FENCE),
        COPY => ("deep_copy", END_COPY),
        _ => return None,
    })
}

impl Kokkos {
    fn span(&mut self, context: &mut Context, event: &event::Kokkos, category: &str) -> u32 {
        let name = match event.what {
            COPY => format!("deep_copy {} <- {}", text(&event.label), text(&event.other)),
            _ => text(&event.label),
        };
        let key = (event.what, name);
        if let Some(&span) = self.known.get(&key) {
            return span;
        }
        let label = format!("{} {}", self.prefix.as_deref().unwrap_or_default(), key.1).trim_start().to_owned();
        let span = Span {
            kind: Kind::Kokkos.into(),
            name: key.1.clone(),
            label,
            category: category.into(),
            ..Span::default()
        };
        let span = context.spans.tree.span(span);
        self.known.extend((self.known.len() < MAX_KNOWN).then_some((key, span)));
        span
    }

    fn begin(&mut self, context: &mut Context, lane: LaneId, event: &event::Kokkos, time: u64) {
        let Some((category, end)) = opening(event.what) else { return };
        let open = self.open.entry(lane).or_default();
        if open.ends.len() == MAX_DEPTH {
            open.excess += 1;
            return context.sink.lose("kokkos_too_deep");
        }
        open.ends.push(end);
        let run = context.runs.at(time).filter(|_| event.gate_closed == 0);
        let beginning =
            run.map_or(Beginning::Unrecorded, |run| Beginning::Seen(self.span(context, event, category), run));
        context.spans.begin(lane, Pile::Kokkos, time, beginning);
        if event.what == COPY && run.is_some() {
            context.spans.add_bytes(lane, event.size);
        }
    }

    /// An end whose beginning came before the recording does nothing. A kernel that threw has no end of its own.
    fn end(&mut self, context: &mut Context, lane: LaneId, what: u32, time: u64) {
        let Some(open) = self.open.get_mut(&lane) else { return };
        if open.excess > 0 {
            open.excess -= 1;
        } else if let Some(index) = open.ends.iter().rposition(|&end| end == what) {
            open.ends.drain(index..).for_each(|_| context.spans.end(lane, Pile::Kokkos, time));
        }
    }

    fn take_event(&mut self, context: &mut Context, event: &event::Kokkos) {
        let (pid, time) = (event.header.pid, event.time.saturating_sub(context.started_at));
        let lane = LaneId { pid, thread: event.tid.into() };
        self.heard = true;
        match event.what {
            HOOKED | NOT_YET => self.hooks.hear(context, pid, event.what == HOOKED),
            _ if self.prefix.is_none() || (event.from_helper == 0 && self.hooks.is_hooked(pid)) => {}
            END_KERNEL | END_REGION | END_FENCE | END_COPY => self.end(context, lane, event.what, time),
            ALLOCATE => {
                let (space, block) = ((pid, text(&event.other)), (event.address, event.size));
                if !self.memory.allocate(space, text(&event.label), block, time, &mut context.spans.next) {
                    context.sink.lose("kokkos_allocations");
                }
            }
            FREE => self.memory.free(&(pid, text(&event.other)), event.address, time, &mut context.spans.next),
            _ => self.begin(context, lane, event, time),
        }
    }

    fn end_lanes(&mut self, context: &mut Context, is_over: impl Fn(&LaneId) -> bool) {
        let time = now() - context.started_at;
        for (lane, open) in self.open.extract_if(|lane, _| is_over(lane)) {
            open.ends.iter().for_each(|_| context.spans.end(lane, Pile::Kokkos, time));
        }
        self.memory.report(&mut context.spans.next);
    }
}

impl Collector for Kokkos {
    fn handle(&mut self, context: &mut Context, event: &Event) -> Result<()> {
        match *event {
            Event::Kokkos(event) => self.take_event(context, event),
            Event::Module(number, module) => self.hooks.add_module(context, number, module),
            Event::Remapped(pid) => self.hooks.examine(context, pid),
            Event::Left(pid) => {
                self.end_lanes(context, |lane| lane.pid == pid);
                self.memory.forget(pid);
                self.hooks.forget(context, pid);
            }
            _ => {}
        }
        Ok(())
    }

    fn advance(&mut self, context: &mut Context) -> Result<Next> {
        if now() >= self.reported_at + REPORT_MEMORY_NS {
            self.reported_at = now();
            self.memory.report(&mut context.spans.next);
            self.open.retain(|_, open| !open.ends.is_empty());
        }
        Ok(Next::At(u64::MAX))
    }

    fn divert(&mut self, context: &mut Context, held: &Held) -> Option<Diversion> {
        self.hooks.divert(context, held).map(|registers| Diversion::To(Box::new(registers)))
    }

    fn finish(&mut self, context: &mut Context) -> Result<()> {
        self.end_lanes(context, |_| true);
        if !self.heard {
            let message = if self.hooks.have_found_kokkos() {
                "Kokkos ran nothing during the recording"
            } else {
                "no target has the functions of Kokkos; if it is linked in and stripped, `rprofctl run --kokkos` still works"
            };
            context.warn("no_kokkos", message);
        }
        Ok(())
    }
}
