//! Makes each call of a function a run of a benchmark. The function is the one that the first pattern to trace names.

use std::rc::Rc;

use rprofd_proto::v1::{RecordRequest, bench_options::Bounds};
use rustc_hash::FxHashSet;

use super::plan::ItemId;
use crate::output::{Runs, Sink, spans::ThreadKey};

/// The call that is the run under way.
struct OpenRun {
    thread: ThreadKey,
    /// The number of spans that the thread has open, counted from that call.
    depth: usize,
}

pub struct FunctionRuns {
    runs: Rc<Runs>,
    /// The functions whose calls are runs.
    pub functions: FxHashSet<ItemId>,
    open: Option<OpenRun>,
}

impl FunctionRuns {
    /// `None` unless the request is for a benchmark of a function.
    pub fn new(request: &RecordRequest, runs: Rc<Runs>) -> Option<Self> {
        let Bounds::Function(_) = request.bench.as_ref()?.bounds.as_ref()? else { return None };
        Some(Self { runs, functions: FxHashSet::default(), open: None })
    }

    /// Notes that a span begins, which may begin a run. `item` is `None` if the start of the span was not seen.
    pub fn begin_span(&mut self, thread: ThreadKey, item: Option<ItemId>, time: u64) {
        if let Some(open) = &mut self.open {
            open.depth += usize::from(open.thread == thread);
        } else if item.is_some_and(|item| self.functions.contains(&item)) && self.runs.begin(time) {
            self.open = Some(OpenRun { thread, depth: 1 });
        }
    }

    /// Notes that a span ends, which may end the run. `time` is `None` if the span was cut off, which discards the run.
    pub fn end_span(&mut self, sink: &mut Sink, thread: ThreadKey, time: Option<u64>) {
        let Some(open) = self.open.as_mut().filter(|open| open.thread == thread) else { return };
        open.depth -= 1;
        if open.depth == 0 {
            self.open = None;
            match time {
                Some(time) => self.runs.end(time, sink),
                None => self.runs.abandon(),
            }
        }
    }
}
