//! The timeline: when each instance of a span began on its thread, and how long it lasted.

use rprofd_proto::v1::trace::Timeline;
use rustc_hash::FxHashMap;

use super::ThreadKey;
use crate::time::MILLISECOND;

/// The timeline takes this many spans, and then as many again of those that last at least [`LONG_SPAN_NS`].
const MAX_ON_TIMELINE: u64 = 1_000_000;
const LONG_SPAN_NS: u64 = MILLISECOND;

#[derive(Default)]
pub struct Timelines {
    /// The entries that have not been sent yet.
    by_thread: FxHashMap<ThreadKey, Timeline>,
    unsent_entries: usize,
    /// The entries of the whole recording, sent or not.
    total_entries: u64,
}

impl Timelines {
    /// Adds an instance of a span. Returns false if the timeline has no room for it.
    pub fn add(&mut self, thread: ThreadKey, span: u32, start_ns: u64, duration_ns: u64) -> bool {
        let limit = if duration_ns < LONG_SPAN_NS { MAX_ON_TIMELINE } else { 2 * MAX_ON_TIMELINE };
        if self.total_entries >= limit {
            return false;
        }
        let timeline = self.by_thread.entry(thread).or_default();
        timeline.spans.push(span);
        timeline.starts_ns.push(start_ns);
        timeline.durations_ns.push(duration_ns);
        self.total_entries += 1;
        self.unsent_entries += 1;
        true
    }

    pub fn unsent_entries(&self) -> usize {
        self.unsent_entries
    }

    /// Takes the entries that have been added since the last call.
    pub fn take_unsent(&mut self) -> Vec<Timeline> {
        self.unsent_entries = 0;
        let with_key = |(ThreadKey { pid, thread }, timeline)| Timeline { pid, thread, ..timeline };
        self.by_thread.drain().map(with_key).collect()
    }
}
