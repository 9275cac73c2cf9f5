//! Pairs the events with which Kokkos begins and ends kernels, regions, fences and deep copies, and makes spans of them.

use std::collections::HashMap;

use rprofd_proto::v1::trace::{Span, span::Kind};
use rprofd_shared::{
    event::KokkosEvent,
    kokkos::{COPY, END_COPY, END_FENCE, END_KERNEL, END_REGION, FENCE, FOR, REDUCE, REGION, SCAN},
};
use rustc_hash::FxHashMap;

use crate::{
    collector::c_string,
    output::{
        Sink,
        spans::{SpanStack, SpanStart, Spans, ThreadKey},
    },
};

/// The most spans that are open on one thread. A program that never pops its regions would otherwise nest without end.
const MAX_DEPTH: usize = 4096;
/// The most labels whose span ids are cached. Further labels are looked up in the call tree each time.
const MAX_CACHED_SPANS: usize = 1 << 16;

/// The Kokkos spans that are open on one thread.
#[derive(Default)]
struct OpenSpans {
    /// For each open span, outermost first, the code of the event that ends it.
    end_codes: Vec<u32>,
    /// How many spans are open beyond [`MAX_DEPTH`], and so are not recorded.
    too_deep: u64,
}

pub struct KokkosSpans {
    /// The text that is put before each Kokkos label.
    prefix: String,
    open: FxHashMap<ThreadKey, OpenSpans>,
    /// A cache of span ids, by event code and name.
    span_ids: HashMap<(u32, String), u32>,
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
    pub fn new(prefix: String) -> Self {
        Self { prefix, open: FxHashMap::default(), span_ids: HashMap::new() }
    }

    /// Returns the id of the span that `event` begins, and adds the span to the call tree if it is new.
    fn span_id(&mut self, spans: &mut Spans, event: &KokkosEvent, category: &str) -> u32 {
        let name = match event.code {
            COPY => format!("deep_copy {} <- {}", c_string(&event.label), c_string(&event.detail)),
            _ => c_string(&event.label),
        };
        let key = (event.code, name);
        if let Some(&id) = self.span_ids.get(&key) {
            return id;
        }
        let id = spans.tree.intern_span(Span {
            kind: Kind::Kokkos.into(),
            name: key.1.clone(),
            label: format!("{} {}", self.prefix, key.1).trim_start().to_owned(),
            category: category.into(),
            ..Span::default()
        });
        if self.span_ids.len() < MAX_CACHED_SPANS {
            self.span_ids.insert(key, id);
        }
        id
    }

    /// Opens the span that `event` begins, in the benchmark run `run`. If `run` is `None` the span is not recorded,
    /// but is still tracked so that its end is matched.
    pub fn begin(
        &mut self,
        spans: &mut Spans,
        sink: &mut Sink,
        thread: ThreadKey,
        event: &KokkosEvent,
        time: u64,
        run: Option<u32>,
    ) {
        let Some((category, end_code)) = category_and_end_code(event.code) else { return };
        let open = self.open.entry(thread).or_default();
        if open.end_codes.len() == MAX_DEPTH {
            open.too_deep += 1;
            return sink.count_loss("kokkos_too_deep");
        }
        open.end_codes.push(end_code);
        let start = run.map_or(SpanStart::Unrecorded, |run| SpanStart::Seen(self.span_id(spans, event, category), run));
        spans.begin(thread, SpanStack::Regions, time, start);
        if event.code == COPY && run.is_some() {
            spans.add_bytes(thread, event.size);
        }
    }

    /// Closes the innermost span that `end_code` ends, and every span inside it, since a kernel that threw an exception
    /// has no end event of its own. The end of a span that began before the recording does nothing.
    pub fn end(&mut self, spans: &mut Spans, thread: ThreadKey, end_code: u32, time: u64) {
        let Some(open) = self.open.get_mut(&thread) else { return };
        if open.too_deep > 0 {
            open.too_deep -= 1;
        } else if let Some(index) = open.end_codes.iter().rposition(|&code| code == end_code) {
            for _ in open.end_codes.drain(index..) {
                spans.end(thread, SpanStack::Regions, time);
            }
        }
    }

    /// Closes all the open spans of the threads for which `has_ended` is true.
    pub fn end_threads(&mut self, spans: &mut Spans, time: u64, has_ended: impl Fn(&ThreadKey) -> bool) {
        for (thread, open) in self.open.extract_if(|thread, _| has_ended(thread)) {
            for _ in open.end_codes {
                spans.end(thread, SpanStack::Regions, time);
            }
        }
    }

    /// Frees the state of the threads that have no span open.
    pub fn forget_idle_threads(&mut self) {
        self.open.retain(|_, open| !open.end_codes.is_empty());
    }
}
