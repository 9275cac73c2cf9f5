//! Turns the starts and ends of spans into a call tree with totals, and a timeline. A span is anything that is timed
//! from a start to an end, such as a function, a loop or a runtime's region. Times count from the start of the recording.
//!
//! The totals leave out what the probes have cost. The timeline has real times, so that its threads line up.

mod timeline;
mod totals;
mod tree;

use std::mem::take;

use rprofd_proto::v1::Trace;
use rustc_hash::FxHashMap;

pub use self::tree::Tree;
use self::{
    timeline::Timelines,
    totals::{Instance, Totals},
};

/// A record is due when it would have this many entries.
const ENTRIES_IN_RECORD: usize = 1 << 15;
/// A span's definition or an allocation counts as this many entries, since it has several names of up to a few kilobytes.
const ENTRIES_PER_NAMED_ITEM: usize = 64;

/// Identifies a thread or a goroutine.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct ThreadKey {
    pub pid: u32,
    pub thread: u64,
}

/// One of a thread's stacks of open spans. Spans nest strictly only within a stack: a function may open a region and return.
#[derive(Clone, Copy)]
pub enum SpanStack {
    /// Functions and their loops.
    Calls,
    /// The regions that a runtime opens and closes.
    Regions,
    /// The sections of a runtime, which may end in any order.
    Sections,
}

/// What begins. The two numbers are the id of the span and the number of the benchmark run.
#[derive(Clone, Copy)]
pub enum SpanStart {
    /// The span begins now.
    Seen(u32, u32),
    /// The span turns out to have begun unseen, so it is timed from now and not counted.
    Missed(u32, u32),
    /// Something begins that is not recorded. It takes a place on the stack, so that its end ends nothing else.
    Unrecorded,
}

/// An instance of a span that has begun and not yet ended.
#[derive(Default)]
struct OpenSpan {
    /// Zero if the instance is not recorded. `node` is then that of the enclosing span.
    span: u32,
    node: u32,
    run: u32,
    /// Higher for an instance that began later, on whichever stack.
    sequence: u64,
    start: u64,
    /// The thread's [`ThreadSpans::probe_ns`] at `start`.
    probe_ns_at_start: u64,
    /// Whether the instance is recorded, and is not a recursion inside another instance of the same span.
    is_outermost: bool,
    peak_rss: u64,
}

/// The open spans of one thread or goroutine.
#[derive(Default)]
struct ThreadSpans {
    /// By [`SpanStack`].
    stacks: [Vec<OpenSpan>; 3],
    /// The node of each span that is open.
    nodes: FxHashMap<u32, u32>,
    /// The time of the thread's last event.
    changed_at: u64,
    /// The cost of the probe that reported the last event. Most of a hit's cost follows its timestamp, and the rest is
    /// the same for every hit, so the whole cost is taken off the time until the next event.
    last_hit_ns: u64,
    /// All the time that has been taken off for probes.
    probe_ns: u64,
}

impl ThreadSpans {
    /// The node and run of the open span that began last, or zeros if none is open.
    fn innermost(&self) -> (u32, u32) {
        let open = self.stacks.iter().filter_map(|stack| stack.last()).max_by_key(|open| open.sequence);
        open.map_or((0, 0), |open| (open.node, open.run))
    }

    /// Adds the time up to `time`, less the cost of the last probe hit, to the self time of the innermost span.
    fn charge_self_time(&mut self, totals: &mut Totals, pid: u32, time: u64) {
        if time <= self.changed_at {
            return;
        }
        let elapsed = time - std::mem::replace(&mut self.changed_at, time);
        let probe_ns = take(&mut self.last_hit_ns).min(elapsed);
        self.probe_ns += probe_ns;
        let (node, run) = self.innermost();
        if node != 0 {
            totals.of(pid, node, run).self_ns += elapsed - probe_ns;
        }
    }
}

/// The call tree and timeline of a recording, which all collectors of spans build together.
#[derive(Default)]
pub struct Spans {
    pub tree: Tree,
    /// What collectors have to add to the next record.
    pub next_record: Trace,
    threads: FxHashMap<ThreadKey, ThreadSpans>,
    totals: Totals,
    timelines: Timelines,
    /// The latest reading of each process's resident memory, in bytes.
    rss_by_pid: FxHashMap<u32, u64>,
    last_sequence: u64,
}

impl Spans {
    /// Opens a span on one of a thread's stacks.
    pub fn begin(&mut self, key: ThreadKey, stack: SpanStack, time: u64, start: SpanStart) {
        let thread = self.threads.entry(key).or_default();
        thread.charge_self_time(&mut self.totals, key.pid, time);
        self.last_sequence += 1;
        let (parent, run) = thread.innermost();
        let mut open = OpenSpan {
            node: parent,
            run,
            sequence: self.last_sequence,
            start: thread.changed_at,
            probe_ns_at_start: thread.probe_ns,
            ..OpenSpan::default()
        };
        if let SpanStart::Seen(span, run) | SpanStart::Missed(span, run) = start {
            open.span = span;
            open.run = run;
            open.node = *thread.nodes.entry(span).or_insert_with(|| {
                open.is_outermost = true;
                self.tree.node(parent, span)
            });
            self.totals.of(key.pid, open.node, run).count += u64::from(matches!(start, SpanStart::Seen(..)));
        }
        thread.stacks[stack as usize].push(open);
    }

    /// Ends the last span that began on one of a thread's stacks.
    pub fn end(&mut self, key: ThreadKey, stack: SpanStack, time: u64) {
        self.end_outer(key, stack, 0, time);
    }

    /// Ends a span on one of a thread's stacks, and leaves open the `later` spans that have begun there after it.
    pub fn end_outer(&mut self, key: ThreadKey, stack: SpanStack, later: usize, time: u64) {
        let Some(thread) = self.threads.get_mut(&key) else { return };
        thread.charge_self_time(&mut self.totals, key.pid, time);
        let Some(index) = thread.stacks[stack as usize].len().checked_sub(later + 1) else { return };
        let open = thread.stacks[stack as usize].remove(index);
        if open.is_outermost {
            thread.nodes.remove(&open.span);
        }
        if let Some(outer) = thread.stacks[stack as usize].last_mut() {
            outer.peak_rss = outer.peak_rss.max(open.peak_rss);
        }
        let (end, probe_ns) = (thread.changed_at, thread.probe_ns);
        self.record_instance(key, &open, end, probe_ns);
    }

    /// Adds an instance that turns out, as it ends, to have been open since before the recording. It is timed but not
    /// counted, and stands at the root of the tree, like the spans inside it.
    pub fn add_open_from_start(&mut self, key: ThreadKey, span: u32, run: u32, end: u64, self_ns: u64) {
        let node = self.tree.node(0, span);
        self.totals.of(key.pid, node, run).self_ns += self_ns;
        let open = OpenSpan { span, node, run, is_outermost: true, ..OpenSpan::default() };
        self.record_instance(key, &open, end, 0);
    }

    /// Notes that a thread has hit a probe at `time`, which costs it `cost_ns`. Call this after the spans that the hit
    /// begins and ends.
    pub fn note_probe_hit(&mut self, key: ThreadKey, time: u64, cost_ns: u64) {
        if let Some(thread) = self.threads.get_mut(&key) {
            thread.charge_self_time(&mut self.totals, key.pid, time);
            thread.last_hit_ns += cost_ns;
        }
    }

    /// Adds an instance that has ended to the totals and the timeline.
    fn record_instance(&mut self, key: ThreadKey, open: &OpenSpan, end: u64, probe_ns_at_end: u64) {
        let duration = end.saturating_sub(open.start);
        if open.is_outermost {
            let rss = self.rss_by_pid.get(&key.pid).copied().unwrap_or(0);
            let probe_ns = probe_ns_at_end - open.probe_ns_at_start;
            let instance = Instance { duration_ns: duration - probe_ns, probe_ns, peak_rss: open.peak_rss.max(rss) };
            self.totals.add_instance(key.pid, open.node, open.run, instance);
        }
        if open.span != 0 && !self.timelines.add(key, open.span, open.start, duration) {
            self.next_record.off_timeline += 1;
        }
    }

    /// Ends every open instance of the functions and loops whose ends can no longer be seen. The instances stay on their
    /// stacks, unrecorded.
    pub fn abandon(&mut self, is_abandoned: impl Fn(u32) -> bool) {
        let mut threads = take(&mut self.threads);
        for (&key, thread) in &mut threads {
            let mut parent = 0;
            for open in &mut thread.stacks[SpanStack::Calls as usize] {
                if open.span != 0 && is_abandoned(open.span) {
                    self.record_instance(key, open, thread.changed_at, thread.probe_ns);
                    thread.nodes.remove(&open.span);
                    open.span = 0;
                    open.is_outermost = false;
                }
                if open.span == 0 {
                    open.node = parent;
                }
                parent = open.node;
            }
        }
        self.threads = threads;
    }

    /// Adds to the bytes that a thread's innermost span has moved.
    pub fn add_bytes(&mut self, key: ThreadKey, bytes: u64) {
        if let Some((node @ 1.., run)) = self.threads.get(&key).map(ThreadSpans::innermost) {
            let totals = self.totals.of(key.pid, node, run);
            totals.bytes = totals.bytes.saturating_add(bytes);
        }
    }

    /// Takes a reading of each process's resident memory, and returns the previous reading.
    pub fn note_rss(&mut self, by_pid: FxHashMap<u32, u64>) -> FxHashMap<u32, u64> {
        for (key, thread) in &mut self.threads {
            let rss = by_pid.get(&key.pid).copied().unwrap_or(0);
            for open in thread.stacks.iter_mut().filter_map(|stack| stack.last_mut()) {
                open.peak_rss = open.peak_rss.max(rss);
            }
        }
        std::mem::replace(&mut self.rss_by_pid, by_pid)
    }

    /// Whether so much has gathered that a record should be sent now.
    pub fn is_due(&self) -> bool {
        let named = self.tree.new_spans.len() + self.next_record.allocations.len();
        let plain = self.timelines.unsent_entries() + self.totals.unsent_entries() + self.next_record.levels.len();
        plain + ENTRIES_PER_NAMED_ITEM * named >= ENTRIES_IN_RECORD
    }

    /// Returns a record of all that has happened since the last call.
    pub fn take_record(&mut self) -> Trace {
        self.threads.retain(|_, thread| thread.stacks.iter().any(|stack| !stack.is_empty()));
        Trace {
            spans: take(&mut self.tree.new_spans),
            nodes: take(&mut self.tree.new_nodes),
            tallies: self.totals.take_unsent(),
            histograms: self.totals.take_unsent_histograms(),
            timelines: self.timelines.take_unsent(),
            ..take(&mut self.next_record)
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const THREAD: ThreadKey = ThreadKey { pid: 1, thread: 1 };

    #[test]
    fn recursion_is_counted_each_time_and_timed_once() {
        let mut spans = Spans::default();
        (0..3).for_each(|time| spans.begin(THREAD, SpanStack::Calls, time, SpanStart::Seen(7, 0)));
        (10..13).for_each(|time| spans.end(THREAD, SpanStack::Calls, time));
        let record = spans.take_record();
        let [totals] = record.tallies[..] else { panic!("{record:?}") };
        assert_eq!((totals.count, totals.timed, totals.total_ns, totals.self_ns), (3, 1, 12, 12));
    }

    #[test]
    fn the_cost_of_probes_is_left_out_of_the_totals_but_not_of_the_timeline() {
        let mut spans = Spans::default();
        for (time, span, cost) in [(0, 1, 10), (100, 2, 70), (150, 0, 10), (200, 0, 10)] {
            match span {
                0 => spans.end(THREAD, SpanStack::Calls, time),
                _ => spans.begin(THREAD, SpanStack::Calls, time, SpanStart::Seen(span, 0)),
            }
            spans.note_probe_hit(THREAD, time, cost);
        }
        let mut record = spans.take_record();
        record.tallies.sort_by_key(|totals| totals.node);
        let times = record.tallies.iter().map(|totals| (totals.total_ns, totals.self_ns, totals.probe_ns));
        assert_eq!(times.collect::<Vec<_>>(), [(130, 130, 70), (0, 0, 50)]);
        assert_eq!(record.timelines[0].durations_ns, [50, 200]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(10), ..Default::default() })]

        /// A step with span zero is an end, which may be one too many.
        #[test]
        fn self_times_add_up_to_the_time_that_anything_was_open(steps in prop::collection::vec((0..2usize, 0..3u32), 0..60)) {
            let (mut spans, mut depths, mut covered) = (Spans::default(), [0u32; 2], 0);
            let closing = (0..120).map(|index| (index % 2, 0));
            for (time, (stack, span)) in (0..).zip(steps.into_iter().chain(closing)) {
                covered += u64::from(depths != [0; 2]);
                depths[stack] = if span == 0 { depths[stack].saturating_sub(1) } else { depths[stack] + 1 };
                match ([SpanStack::Calls, SpanStack::Regions][stack], span) {
                    (stack, 0) => spans.end(THREAD, stack, time),
                    (which, _) => spans.begin(THREAD, which, time, SpanStart::Seen(span + 2 * stack as u32, 0)),
                }
            }
            let tallies = spans.take_record().tallies;
            prop_assert_eq!(tallies.iter().map(|totals| totals.self_ns).sum::<u64>(), covered);
            prop_assert!(tallies.iter().all(|totals| totals.self_ns <= totals.total_ns));
        }
    }
}
