//! Pairs the events with which Kokkos begins and ends kernels, regions, fences and deep copies, and makes spans of them.

use rprofd_shared::kokkos::{
    COPY, CREATE_SECTION, DESTROY_SECTION, END_COPY, END_FENCE, END_KERNEL, END_REGION, FENCE, FOR, REDUCE, REGION,
    SCAN,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    event::{SpanEvent, SpanIds},
    sections::Sections,
};
use crate::output::{
    Sink,
    spans::{SpanStack, SpanStart, Spans, ThreadKey},
};

/// The most spans that are open on one thread. A program that never pops its regions would otherwise nest without end.
const MAX_DEPTH: usize = 4096;
/// With more threads than this, those that have no span open are forgotten.
const MAX_IDLE_THREADS: usize = 4096;
/// The start of the label of each fence that Kokkos runs for a tool, and not for the program.
const TOOL_FENCE_PREFIX: &str = "Kokkos::Tools::";
/// Kokkos tells a region's label only as the region begins.
const OPEN_AT_ATTACH: &str = "(region open at attach)";
/// The most regions of one thread that are taken to have been open at attach. Further ends are stray ones.
const MAX_EARLIER_REGIONS: usize = 16;

/// The Kokkos spans that are open on one thread.
#[derive(Default)]
struct OpenSpans {
    /// For each open span, outermost first, the code of the event that ends it.
    end_codes: Vec<u32>,
    /// How many spans are open beyond [`MAX_DEPTH`], and so are not recorded.
    too_deep: u64,
    /// When the outermost span began.
    outermost_start: u64,
    /// The time in the outermost spans that have ended.
    covered_ns: u64,
    /// How many regions from before the recording have ended.
    earlier_regions: usize,
}

pub struct KokkosSpans {
    ids: SpanIds,
    open: FxHashMap<ThreadKey, OpenSpans>,
    sections: Sections,
    /// The processes that were running before the recording, and so may have regions open.
    pub attached: FxHashSet<u32>,
}

/// Returns the category of the span that an event begins, and the code of the event that ends that span.
fn category_and_end_code(code: u32) -> Option<(&'static str, u32)> {
    Some(match code {
        FOR => ("parallel_for", END_KERNEL),
        REDUCE => ("parallel_reduce", END_KERNEL),
        SCAN => ("parallel_scan", END_KERNEL),
        REGION => ("region", END_REGION),
        FENCE => ("fence", END_FENCE),
        COPY => ("deep_copy", END_COPY),
        _ => return None,
    })
}

impl KokkosSpans {
    /// `prefix` is put before each label.
    pub fn new(prefix: String) -> Self {
        let (open, sections, attached) = Default::default();
        Self { ids: SpanIds::new(prefix), open, sections, attached }
    }

    pub fn handle(&mut self, spans: &mut Spans, sink: &mut Sink, event: SpanEvent) {
        match event.code {
            END_KERNEL | END_REGION | END_FENCE | END_COPY => self.end(spans, event),
            CREATE_SECTION..=DESTROY_SECTION => self.sections.handle(spans, &mut self.ids, sink, event),
            _ => self.begin(spans, sink, event),
        }
    }

    /// Opens the span that `event` begins. A span that is not recorded is still tracked, so that its end is matched.
    fn begin(&mut self, spans: &mut Spans, sink: &mut Sink, event: SpanEvent) {
        let Some((category, end_code)) = category_and_end_code(event.code) else { return };
        let open = self.open.entry(event.thread).or_default();
        if open.end_codes.len() == MAX_DEPTH {
            open.too_deep += 1;
            return sink.count_loss("kokkos_too_deep");
        }
        if open.end_codes.is_empty() {
            open.outermost_start = event.time;
        }
        open.end_codes.push(end_code);
        let run = event.run.filter(|_| event.code != FENCE || !event.name.starts_with(TOOL_FENCE_PREFIX));
        let start =
            run.map_or(SpanStart::Unrecorded, |run| SpanStart::Seen(self.ids.get(spans, category, event.name), run));
        spans.begin(event.thread, SpanStack::Regions, event.time, start);
        if event.code == COPY && run.is_some() {
            spans.add_bytes(event.thread, event.number);
        }
    }

    /// Closes the innermost span that `event` ends, and every span inside it, since a kernel that threw an exception
    /// has no end event of its own. Of the spans that began before the recording, only regions are recorded.
    fn end(&mut self, spans: &mut Spans, SpanEvent { code, thread, time, run, .. }: SpanEvent) {
        let open = self.open.entry(thread).or_default();
        if open.too_deep > 0 {
            open.too_deep -= 1;
        } else if let Some(index) = open.end_codes.iter().rposition(|&end_code| end_code == code) {
            for _ in open.end_codes.drain(index..) {
                spans.end(thread, SpanStack::Regions, time);
            }
            if index == 0 {
                open.covered_ns += time.saturating_sub(open.outermost_start);
            }
        } else if code == END_REGION && self.attached.contains(&thread.pid) && run == Some(0) {
            // Several such regions of one thread are nested, so each needs a name of its own.
            open.earlier_regions += 1;
            let name = match open.earlier_regions {
                1 => OPEN_AT_ATTACH.to_owned(),
                number @ ..=MAX_EARLIER_REGIONS => format!("{OPEN_AT_ATTACH} {number}"),
                _ => return,
            };
            let (span, self_ns) = (self.ids.get(spans, "region", &name), time.saturating_sub(open.covered_ns));
            spans.add_open_from_start(thread, span, 0, time, self_ns);
            open.covered_ns = time;
        }
    }

    /// Closes all the open spans of the processes for which `has_ended` is true.
    pub fn close_all(&mut self, spans: &mut Spans, time: u64, has_ended: impl Fn(u32) -> bool) {
        for (thread, open) in self.open.extract_if(|thread, _| has_ended(thread.pid)) {
            for _ in open.end_codes {
                spans.end(thread, SpanStack::Regions, time);
            }
        }
        self.attached.retain(|&pid| !has_ended(pid));
        self.sections.stop_all(spans, time, has_ended);
    }

    /// Closes the open spans of a process whose program has ended, and forgets the labels of its sections.
    pub fn forget_process(&mut self, spans: &mut Spans, time: u64, pid: u32) {
        self.close_all(spans, time, |other| other == pid);
        self.sections.forget_process(pid);
    }

    /// Frees the state of the threads that have no span open, if there are many.
    pub fn forget_idle_threads(&mut self) {
        if self.open.len() > MAX_IDLE_THREADS {
            self.open.retain(|_, open| !open.end_codes.is_empty());
        }
    }
}
