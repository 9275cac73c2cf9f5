//! Finds what runs or waits while a contended lock is held. The kernel does not see a lock being taken, so the holder is
//! taken to be the thread that ends a wait for the lock, and its work is whatever it did while that wait lasted.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
};

use rprofd_code::names;
use rprofd_proto::v1::{activity::LockWait, off_cpu::Cause};

use crate::{
    target::ModuleCache,
    time::SECOND,
    waits::{Function, Symbols, Wait, WaitBatch, Waker, idle::names_contention},
};

/// What a thread has done is remembered for this long.
const HISTORY_NS: u64 = SECOND / 2;
/// The function that takes a lock is looked for among this many of the innermost frames.
const MAX_LOCK_DEPTH: usize = 12;

/// A holder that was itself waiting is followed to its own waker, this many times at most.
const MAX_CHAIN: usize = 4;

#[derive(Clone, Copy)]
enum Activity {
    In { candidate: u32 },
    WaitsFor { tid: u32 },
}

/// What a thread has done for some time.
struct Span {
    time: Range<u64>,
    activity: Activity,
}

#[derive(Default)]
pub struct LockHolders {
    /// By thread.
    history: HashMap<u32, Vec<Span>>,
    /// By the id of a stack: the function that takes the lock, and its caller.
    sites: HashMap<u32, Option<(String, String)>>,
    /// What has been seen since the last record, by site.
    locks: HashMap<(String, String), LockWait>,
}

/// The outermost function near the wait that is named for a lock, with its nearest named caller. A futex with no such function
/// belongs to the innermost function in scope.
fn find_site(wait: &Wait, symbols: &Symbols, modules: &ModuleCache) -> Option<(String, String)> {
    let inlined: Vec<_> =
        wait.stack.frames.iter().take(MAX_LOCK_DEPTH).map(|&address| symbols.frames_at(modules, address)).collect();
    let functions: Vec<_> = inlined.iter().flat_map(|frames| frames.iter()).map(|(function, _)| function).collect();
    let in_scope = || functions.iter().position(|function| function.is_in_scope).filter(|_| wait.cause == Cause::Lock);
    let position = functions.iter().rposition(|function| names_contention(function)).or_else(in_scope)?;
    let has_name = |function: &&&Function| names::entry_of_unnamed(&function.name, &function.module).is_none();
    let caller = functions[position + 1..].iter().find(has_name).map(|caller| caller.name.clone());
    let function = functions[position].name.clone();
    // Threads at a barrier wait for the slowest of them, and nobody holds anything.
    (!function.to_lowercase().contains("barrier")).then(|| (function, caller.unwrap_or_default()))
}

/// Adds to `sums` what the thread `tid` did during `time`. Its waits for other threads are followed `depth` times.
fn add_work(
    history: &HashMap<u32, Vec<Span>>,
    tid: u32,
    time: Range<u64>,
    depth: usize,
    sums: &mut BTreeMap<u32, u64>,
) {
    let spans = history.get(&tid).map_or(&[][..], Vec::as_slice);
    let later = &spans[spans.partition_point(|span| span.time.end <= time.start)..];
    for span in later.iter().take_while(|span| span.time.start < time.end) {
        let overlap = span.time.start.max(time.start)..span.time.end.min(time.end);
        match span.activity {
            Activity::In { candidate } => *sums.entry(candidate).or_default() += overlap.end - overlap.start,
            Activity::WaitsFor { tid } if depth > 0 => add_work(history, tid, overlap, depth - 1, sums),
            Activity::WaitsFor { .. } => {}
        }
    }
}

impl LockHolders {
    /// Notes that the thread `tid` was in `candidates` for the `length_ns` up to `end`.
    pub fn add_span(&mut self, tid: u32, end: u64, length_ns: u64, candidates: &[u32]) {
        let spans = candidates
            .iter()
            .map(|&candidate| Span { time: end.saturating_sub(length_ns)..end, activity: Activity::In { candidate } });
        self.history.entry(tid).or_default().extend(spans);
    }

    /// The site of `wait`, if it is for a lock that a recorded thread has released.
    fn site_of(&mut self, wait: &Wait, symbols: &Symbols, modules: &ModuleCache) -> Option<(String, String)> {
        let is_contended = matches!(wait.cause, Cause::Lock | Cause::Poll) && !wait.is_idle;
        if !is_contended || !matches!(wait.waker, Waker::Recorded { .. }) {
            return None;
        }
        self.sites.entry(wait.stack.id).or_insert_with(|| find_site(wait, symbols, modules)).clone()
    }

    /// Takes in the waits for locks of a batch that was read at `time`. The batch's own waits must have their spans.
    pub fn add_batch(&mut self, batch: &WaitBatch, modules: &ModuleCache, time: u64) {
        for total in &batch.totals {
            if let Some(site) = self.site_of(&total.wait, &batch.symbols, modules) {
                self.locks.entry(site).or_default().waited_ns += total.total_ns;
            }
        }
        for interval in batch.timeline.iter().filter(|interval| matches!(interval.wait.waker, Waker::Recorded { .. })) {
            let span = Span { time: interval.blocked(), activity: Activity::WaitsFor { tid: interval.waker_tid } };
            self.history.entry(interval.tid).or_default().push(span);
        }
        self.history.values_mut().for_each(|spans| spans.sort_by_key(|span| span.time.end));
        for interval in &batch.timeline {
            if let Some(site) = self.site_of(&interval.wait, &batch.symbols, modules) {
                let holder_ns = &mut self.locks.entry(site).or_default().holder_ns;
                add_work(&self.history, interval.waker_tid, interval.blocked(), MAX_CHAIN, holder_ns);
            }
        }
        self.history.retain(|_, spans| {
            spans.retain(|span| span.time.end + HISTORY_NS > time);
            !spans.is_empty()
        });
    }

    /// Returns what has been seen since the last call.
    pub fn take_records(&mut self) -> Vec<LockWait> {
        self.locks.drain().map(|((function, caller), lock)| LockWait { function, caller, ..lock }).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_holder_that_waits_is_followed_to_the_work_of_its_waker() {
        let span = |time, activity| Span { time, activity };
        let history = HashMap::from([
            (1, vec![span(0..60, Activity::WaitsFor { tid: 2 }), span(60..100, Activity::In { candidate: 7 })]),
            (2, vec![span(0..200, Activity::In { candidate: 8 })]),
        ]);
        let mut sums = BTreeMap::new();
        add_work(&history, 1, 10..90, MAX_CHAIN, &mut sums);
        assert_eq!(sums, [(7, 30), (8, 50)].into());
    }
}
