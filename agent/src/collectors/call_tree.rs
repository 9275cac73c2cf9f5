//! Sends the call tree that the other collectors build, and adds readings of the targets' resident memory to it.

use std::{cell::RefCell, rc::Rc};

use rprofd_proto::v1::{Trace, record::Kind, trace::Level};
use rustc_hash::FxHashMap;

use crate::{
    collector::{Collector, CollectorType, Context, Event, Next, Setup},
    error::Result,
    output::spans::Spans,
    target::Members,
    time::{MILLISECOND, now},
};

pub const TYPE: CollectorType = CollectorType::new(build);

/// The least time between two readings of resident memory.
const MIN_RSS_INTERVAL_NS: u64 = 20 * MILLISECOND;
/// The time between two readings is also at least this much for each process that has to be read.
const RSS_INTERVAL_PER_PROCESS_NS: u64 = 2 * MILLISECOND;

fn build(setup: &mut Setup) -> Result<Option<Box<dyn Collector>>> {
    if setup.request.trace.is_none() && setup.request.kokkos.is_none() {
        return Ok(None);
    }
    Ok(Some(Box::new(CallTreeCollector { spans: setup.spans(), rss_read_at: 0 })))
}

struct CallTreeCollector {
    spans: Rc<RefCell<Spans>>,
    /// When resident memory was last read. Zero makes a reading due at once.
    rss_read_at: u64,
}

impl CallTreeCollector {
    /// Reads the resident memory of every process, and records the values that have changed.
    fn read_rss(&mut self, members: &Members, started_at: u64) {
        self.rss_read_at = now();
        let time_ns = self.rss_read_at - started_at;
        let pages = members.processes().filter_map(|process| {
            Some((process.pid, process.with_live_folder(|folder| folder.statm()).ok()?.resident))
        });
        let rss: FxHashMap<u32, u64> = pages.map(|(pid, pages)| (pid, pages * procfs::page_size())).collect();
        let mut spans = self.spans.borrow_mut();
        let before = spans.note_rss(rss.clone());
        let changed = rss.into_iter().filter(|(pid, bytes)| before.get(pid) != Some(bytes));
        spans.next_record.levels.extend(changed.map(|(pid, bytes)| Level { pid, time_ns, bytes, ..Level::default() }));
    }
}

impl Collector for CallTreeCollector {
    fn start(&mut self, context: &mut Context) -> Result<()> {
        self.read_rss(&context.targets.members, context.status.started_at);
        Ok(())
    }

    fn handle(&mut self, context: &mut Context, event: &Event) -> Result<()> {
        if let Event::MappingsChanged(_) = event {
            self.rss_read_at = 0;
        } else if self.spans.borrow().is_due() {
            self.flush(context);
        }
        Ok(())
    }

    fn advance(&mut self, context: &mut Context) -> Result<Next> {
        let members = &context.targets.members;
        let interval = MIN_RSS_INTERVAL_NS.max(RSS_INTERVAL_PER_PROCESS_NS * members.processes().len() as u64);
        if now() >= self.rss_read_at + interval {
            self.read_rss(members, context.status.started_at);
        }
        Ok(Next::At(self.rss_read_at + interval))
    }

    fn flush(&mut self, context: &mut Context) {
        let mut spans = self.spans.borrow_mut();
        if spans.tree.is_full {
            context.sink.warn(
                "call_tree_full",
                "the call tree is full, so further names are pooled and further calls stand at its root",
            );
        }
        let record = spans.take_record();
        if record != Trace::default() {
            context.sink.send(Kind::Trace(record));
        }
    }
}
