//! Turns the beginnings and ends of spans into a call tree with totals, and a timeline. Times count from the start of
//! the recording.

mod tree;

use std::mem::take;

use rprofd_proto::v1::{
    Trace,
    trace::{Tally, Timeline},
};
use rustc_hash::FxHashMap;

pub use self::tree::Tree;

/// The timeline takes this many spans, and then as many again of those that last at least [`LONG_NS`].
const MAX_ON_TIMELINE: u64 = 1_000_000;
const LONG_NS: u64 = 1_000_000;
/// A record is due when it would have this many entries.
const ENTRIES_IN_RECORD: usize = 1 << 15;

/// A thread or a goroutine.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct LaneId {
    pub pid: u32,
    pub thread: u64,
}

/// Spans nest strictly only within a pile: a function may open a region and return.
#[derive(Clone, Copy)]
pub enum Pile {
    Code,
    Kokkos,
}

#[derive(Clone, Copy)]
pub enum Beginning {
    /// This span begins, in this run.
    Seen(u32, u32),
    /// This span turns out to have begun unseen, so it is timed from now and not counted.
    Missed(u32, u32),
    /// Something begins that is not recorded.
    Unrecorded,
}

struct Open {
    /// Zero if it is not recorded. Its node is then that of whatever is around it.
    span: u32,
    node: u32,
    run: u32,
    /// Later ones have higher numbers.
    order: u64,
    start: u64,
    /// It is not inside itself.
    is_outermost: bool,
    peak_rss: u64,
}

#[derive(Default)]
struct Lane {
    piles: [Vec<Open>; 2],
    /// The node of each span that is open.
    nodes: FxHashMap<u32, u32>,
    /// When the innermost span last changed.
    since: u64,
}

impl Lane {
    /// Its node and run.
    fn innermost(&self) -> (u32, u32) {
        let open = self.piles.iter().filter_map(|pile| pile.last()).max_by_key(|open| open.order);
        open.map_or((0, 0), |open| (open.node, open.run))
    }

    /// Gives the time up to `time` to the innermost span.
    fn settle(&mut self, tallies: &mut Tallies, pid: u32, time: u64) {
        let ((node, run), spent) = (self.innermost(), time.saturating_sub(self.since));
        if node != 0 {
            tallies.of(pid, node, run).self_ns += spent;
        }
        self.since = self.since.max(time);
    }
}

#[derive(Default)]
struct Tallies(FxHashMap<(u32, u32, u32), Tally>);

impl Tallies {
    fn of(&mut self, pid: u32, node: u32, run: u32) -> &mut Tally {
        self.0.entry((pid, node, run)).or_insert_with(|| Tally { pid, node, run, ..Tally::default() })
    }
}

#[derive(Default)]
pub struct Spans {
    pub tree: Tree,
    /// What collectors have to add to the next record.
    pub next: Trace,
    lanes: FxHashMap<LaneId, Lane>,
    tallies: Tallies,
    timelines: FxHashMap<LaneId, Timeline>,
    rss: FxHashMap<u32, u64>,
    begun: u64,
    on_timeline: u64,
    unsent: usize,
}

impl Spans {
    pub fn begin(&mut self, id: LaneId, pile: Pile, time: u64, beginning: Beginning) {
        let lane = self.lanes.entry(id).or_default();
        lane.settle(&mut self.tallies, id.pid, time);
        self.begun += 1;
        let (around, run) = lane.innermost();
        let mut open =
            Open { span: 0, node: around, run, order: self.begun, start: lane.since, is_outermost: false, peak_rss: 0 };
        if let Beginning::Seen(span, run) | Beginning::Missed(span, run) = beginning {
            (open.span, open.run) = (span, run);
            open.node = *lane.nodes.entry(span).or_insert_with(|| {
                open.is_outermost = true;
                self.tree.node(around, span)
            });
            self.tallies.of(id.pid, open.node, run).count += u64::from(matches!(beginning, Beginning::Seen(..)));
        }
        lane.piles[pile as usize].push(open);
    }

    /// Ends the last span that began on this pile.
    pub fn end(&mut self, id: LaneId, pile: Pile, time: u64) {
        let Some(lane) = self.lanes.get_mut(&id) else { return };
        lane.settle(&mut self.tallies, id.pid, time);
        let Some(open) = lane.piles[pile as usize].pop() else { return };
        if open.is_outermost {
            lane.nodes.remove(&open.span);
        }
        if let Some(outer) = lane.piles[pile as usize].last_mut() {
            outer.peak_rss = outer.peak_rss.max(open.peak_rss);
        }
        let end = lane.since;
        self.close(id, &open, end);
    }

    fn close(&mut self, id: LaneId, open: &Open, end: u64) {
        let duration = end.saturating_sub(open.start);
        if open.is_outermost {
            let (tally, rss) =
                (self.tallies.of(id.pid, open.node, open.run), self.rss.get(&id.pid).copied().unwrap_or(0));
            tally.min_ns = if tally.timed == 0 { duration } else { tally.min_ns.min(duration) };
            tally.max_ns = tally.max_ns.max(duration);
            tally.timed += 1;
            tally.total_ns += duration;
            tally.squares_ns += (duration as f64).powi(2);
            tally.peak_rss_bytes = tally.peak_rss_bytes.max(open.peak_rss).max(rss);
        }
        if open.span == 0 {
            return;
        }
        if self.on_timeline >= if duration < LONG_NS { MAX_ON_TIMELINE } else { 2 * MAX_ON_TIMELINE } {
            self.next.off_timeline += 1;
            return;
        }
        let timeline = self.timelines.entry(id).or_default();
        timeline.spans.push(open.span);
        timeline.starts_ns.push(open.start);
        timeline.durations_ns.push(duration);
        self.on_timeline += 1;
        self.unsent += 1;
    }

    /// Ends every open instance of the spans whose ends can no longer be seen. They stay on their piles, unrecorded.
    pub fn abandon(&mut self, is_abandoned: impl Fn(u32) -> bool) {
        let mut lanes = take(&mut self.lanes);
        for (&id, lane) in &mut lanes {
            let mut around = 0;
            for open in &mut lane.piles[Pile::Code as usize] {
                if open.span != 0 && is_abandoned(open.span) {
                    self.close(id, open, lane.since);
                    lane.nodes.remove(&open.span);
                    (open.span, open.is_outermost) = (0, false);
                }
                if open.span == 0 {
                    open.node = around;
                }
                around = open.node;
            }
        }
        self.lanes = lanes;
    }

    /// Adds to the bytes that the innermost span has moved.
    pub fn add_bytes(&mut self, id: LaneId, bytes: u64) {
        if let Some((node @ 1.., run)) = self.lanes.get(&id).map(Lane::innermost) {
            let tally = self.tallies.of(id.pid, node, run);
            tally.bytes = tally.bytes.saturating_add(bytes);
        }
    }

    /// Takes the resident memory of each process, and returns what it was before.
    pub fn note_rss(&mut self, by_pid: FxHashMap<u32, u64>) -> FxHashMap<u32, u64> {
        for (id, lane) in &mut self.lanes {
            let rss = by_pid.get(&id.pid).copied().unwrap_or(0);
            lane.piles
                .iter_mut()
                .filter_map(|pile| pile.last_mut())
                .for_each(|open| open.peak_rss = open.peak_rss.max(rss));
        }
        std::mem::replace(&mut self.rss, by_pid)
    }

    pub fn is_due(&self) -> bool {
        // A span has several names, each of up to a few kilobytes.
        let names = 64 * (self.tree.new_spans.len() + self.next.allocations.len());
        self.unsent + self.tallies.0.len() + self.next.levels.len() + names >= ENTRIES_IN_RECORD
    }

    /// All that has happened since the last call.
    pub fn take_record(&mut self) -> Trace {
        self.lanes.retain(|_, lane| lane.piles.iter().any(|pile| !pile.is_empty()));
        self.unsent = 0;
        let timeline = |(LaneId { pid, thread }, timeline)| Timeline { pid, thread, ..timeline };
        Trace {
            spans: take(&mut self.tree.new_spans),
            nodes: take(&mut self.tree.new_nodes),
            tallies: self.tallies.0.drain().map(|(_, tally)| tally).collect(),
            timelines: self.timelines.drain().map(timeline).collect(),
            ..take(&mut self.next)
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const LANE: LaneId = LaneId { pid: 1, thread: 1 };

    #[test]
    fn recursion_is_counted_each_time_and_timed_once() {
        let mut spans = Spans::default();
        (0..3).for_each(|time| spans.begin(LANE, Pile::Code, time, Beginning::Seen(7, 0)));
        (10..13).for_each(|time| spans.end(LANE, Pile::Code, time));
        let record = spans.take_record();
        let [tally] = record.tallies[..] else { panic!("{record:?}") };
        assert_eq!((tally.count, tally.timed, tally.total_ns, tally.self_ns), (3, 1, 12, 12));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(10), ..Default::default() })]

        /// A step with span zero is an end, which may be one too many.
        #[test]
        fn self_times_add_up_to_the_time_that_anything_was_open(steps in prop::collection::vec((0..2usize, 0..3u32), 0..60)) {
            let (mut spans, mut depths, mut covered) = (Spans::default(), [0u32; 2], 0);
            let closing = (0..120).map(|index| (index % 2, 0));
            for (time, (pile, span)) in (0..).zip(steps.into_iter().chain(closing)) {
                covered += u64::from(depths != [0; 2]);
                depths[pile] = if span == 0 { depths[pile].saturating_sub(1) } else { depths[pile] + 1 };
                match ([Pile::Code, Pile::Kokkos][pile], span) {
                    (pile, 0) => spans.end(LANE, pile, time),
                    (which, _) => spans.begin(LANE, which, time, Beginning::Seen(span + 2 * pile as u32, 0)),
                }
            }
            let tallies = spans.take_record().tallies;
            prop_assert_eq!(tallies.iter().map(|tally| tally.self_ns).sum::<u64>(), covered);
            prop_assert!(tallies.iter().all(|tally| tally.self_ns <= tally.total_ns));
        }
    }
}
