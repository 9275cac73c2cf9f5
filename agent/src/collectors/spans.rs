//! Sends the call tree that the other collectors build, and watches the targets' resident memory for it.

use rprofd_proto::v1::{RecordRequest, Trace, record::Kind, trace::Level};
use rustc_hash::FxHashMap;

use super::{Collector, Event, MILLISECOND, Next};
use crate::{error::Result, recording::Context, sys::now};

/// Between two readings of memory: at least this long, and this much for each process.
const MEMORY_PERIOD: (u64, u64) = (20 * MILLISECOND, 2 * MILLISECOND);

#[derive(Default)]
struct Publisher {
    read_at: u64,
}

pub fn for_request(request: &RecordRequest, _: &mut Context) -> Result<Option<Box<dyn Collector>>> {
    Ok((request.trace.is_some() || request.kokkos.is_some()).then(|| Box::new(Publisher::default()) as _))
}

impl Publisher {
    fn read_memory(&mut self, context: &mut Context) {
        self.read_at = now();
        let read =
            context.members.processes().filter_map(|process| Some((process.pid, process.proc.statm().ok()?.resident)));
        let rss: FxHashMap<u32, u64> = read.map(|(pid, pages)| (pid, pages * procfs::page_size())).collect();
        let (before, time_ns) = (context.spans.note_rss(rss.clone()), self.read_at - context.started_at);
        let changed = rss.into_iter().filter(|(pid, bytes)| before.get(pid) != Some(bytes));
        context.spans.next.levels.extend(changed.map(|(pid, bytes)| Level { pid, time_ns, bytes, ..Level::default() }));
    }
}

impl Collector for Publisher {
    fn start(&mut self, context: &mut Context) -> Result<()> {
        self.read_memory(context);
        Ok(())
    }

    fn handle(&mut self, context: &mut Context, event: &Event) -> Result<()> {
        if let Event::Remapped(_) = event {
            self.read_at = 0;
        } else if context.spans.is_due() {
            self.send(context);
        }
        Ok(())
    }

    fn advance(&mut self, context: &mut Context) -> Result<Next> {
        let period = MEMORY_PERIOD.0.max(MEMORY_PERIOD.1 * context.members.processes().len() as u64);
        if now() >= self.read_at + period {
            self.read_memory(context);
        }
        Ok(Next::At(self.read_at + period))
    }

    fn send(&mut self, context: &mut Context) {
        if context.spans.tree.is_full {
            context.warn(
                "call_tree_full",
                "the call tree is full, so further names are pooled and further calls stand at its root",
            );
        }
        let record = context.spans.take_record();
        if record != Trace::default() {
            context.sink.send(Kind::Trace(record));
        }
    }

    fn finish(&mut self, context: &mut Context) -> Result<()> {
        self.send(context);
        Ok(())
    }
}
