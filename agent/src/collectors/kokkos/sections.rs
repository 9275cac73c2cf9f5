//! Makes spans of Kokkos's profile sections. A section is created once with a label, and then started and stopped by its
//! id. Unlike regions, sections need not nest, and one thread may stop what another has started.

use rprofd_shared::kokkos::{CREATE_SECTION, DESTROY_SECTION, START_SECTION, STOP_SECTION};
use rustc_hash::FxHashMap;

use super::event::{SpanEvent, SpanIds};
use crate::output::{
    Sink,
    spans::{SpanStack, SpanStart, Spans, ThreadKey},
};

/// The most sections whose labels are kept, in all processes together.
const MAX_LABELS: usize = 1 << 16;
/// The most sections that are running in one process.
const MAX_RUNNING: usize = 1024;
/// Kokkos tells a section's label only as the section is created.
const UNKNOWN_LABEL: &str = "(section created before attach)";

#[derive(Default)]
pub struct Sections {
    /// By process and section id.
    labels: FxHashMap<(u32, u64), String>,
    /// For each process, the id of each running section with the thread that has started it, in the order of starting.
    running: FxHashMap<u32, Vec<(u64, ThreadKey)>>,
}

impl Sections {
    pub fn handle(&mut self, spans: &mut Spans, ids: &mut SpanIds, sink: &mut Sink, event: SpanEvent) {
        let key @ (pid, id) = (event.thread.pid, event.number);
        let running = self.running.entry(pid).or_default();
        match event.code {
            CREATE_SECTION if self.labels.len() < MAX_LABELS => _ = self.labels.insert(key, event.name.to_owned()),
            START_SECTION if running.len() < MAX_RUNNING => {
                let label = self.labels.get(&key).map_or(UNKNOWN_LABEL, String::as_str);
                let start = |run| SpanStart::Seen(ids.get(spans, "section", label), run);
                let start = event.run.map_or(SpanStart::Unrecorded, start);
                spans.begin(event.thread, SpanStack::Sections, event.time, start);
                running.push((id, event.thread));
            }
            STOP_SECTION | DESTROY_SECTION => {
                // Sections from before the recording may all have one id, so the destruction of one stops no other.
                let can_stop = event.code == STOP_SECTION || self.labels.remove(&key).is_some();
                if let Some(index) = running.iter().rposition(|&(other, _)| can_stop && other == id) {
                    let (_, thread) = running.remove(index);
                    let later = running[index..].iter().filter(|&&(_, other)| other == thread).count();
                    spans.end_outer(thread, SpanStack::Sections, later, event.time);
                }
            }
            _ => sink.count_loss("kokkos_sections"),
        }
    }

    /// Stops the sections of the processes for which `has_ended` is true.
    pub fn stop_all(&mut self, spans: &mut Spans, time: u64, has_ended: impl Fn(u32) -> bool) {
        for (_, thread) in self.running.extract_if(|&pid, _| has_ended(pid)).flat_map(|(_, running)| running) {
            spans.end(thread, SpanStack::Sections, time);
        }
    }

    pub fn forget_process(&mut self, pid: u32) {
        self.labels.retain(|&(owner, _), _| owner != pid);
    }
}
