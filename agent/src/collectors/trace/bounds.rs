//! Makes each call of a function a run of a benchmark. That function is the first of those to trace.

use rprofd_proto::v1::{RecordRequest, bench_options};
use rustc_hash::FxHashSet;

use super::plan::UnitId;
use crate::{recording::Context, spans::LaneId};

pub struct Bounds {
    pub are_wanted: bool,
    pub units: FxHashSet<UnitId>,
    /// Where the run under way is, and how many spans it has open there.
    open: Option<(LaneId, usize)>,
}

impl Bounds {
    pub fn new(request: &RecordRequest) -> Self {
        let bounds = request.bench.as_ref().and_then(|bench| bench.bounds.as_ref());
        Self {
            are_wanted: matches!(bounds, Some(bench_options::Bounds::Function(_))),
            units: FxHashSet::default(),
            open: None,
        }
    }

    /// A span begins. It has no `unit` if its beginning was not seen.
    pub fn begin(&mut self, context: &mut Context, lane: LaneId, unit: Option<UnitId>, time: u64) {
        match &mut self.open {
            Some((own, depth)) => *depth += usize::from(*own == lane),
            None if unit.is_some_and(|unit| self.units.contains(&unit)) && context.runs.begin(time) => {
                self.open = Some((lane, 1));
            }
            None => {}
        }
    }

    /// A span ends. It has no `time` if it was cut off.
    pub fn end(&mut self, context: &mut Context, lane: LaneId, time: Option<u64>) {
        let Some((_, depth)) = self.open.as_mut().filter(|(own, _)| *own == lane) else { return };
        *depth -= 1;
        if *depth == 0 {
            self.open = None;
            match time {
                Some(time) => context.runs.end(time, &mut context.sink),
                None => context.runs.abandon(),
            }
        }
    }
}
