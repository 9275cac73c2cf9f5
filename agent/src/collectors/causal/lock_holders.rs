//! Finds what runs or waits while a contended lock is held. The kernel does not see a lock being taken, so the holder is
//! taken to be the thread that ends a wait for the lock, and its work is whatever it did while that wait lasted.

use std::collections::HashMap;

use rprofd_proto::v1::{activity::LockWait, off_cpu::Cause};

use crate::{
    target::ModuleCache,
    time::SECOND,
    waits::{Symbols, Wait, WaitBatch, Waker, idle::names_contention},
};

/// What a thread has done is remembered for this long.
const HISTORY_NS: u64 = SECOND / 2;
/// The function that takes a lock is looked for among this many of the innermost frames.
const MAX_LOCK_DEPTH: usize = 12;

/// A time that a thread has spent in a candidate.
struct Span {
    start: u64,
    end: u64,
    candidate: u32,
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

/// The outermost function near the wait that is named for a lock, with its caller. A futex with no such function
/// belongs to the innermost function in scope.
fn find_site(wait: &Wait, symbols: &Symbols, modules: &ModuleCache) -> Option<(String, String)> {
    let inlined: Vec<_> =
        wait.stack.frames.iter().take(MAX_LOCK_DEPTH).map(|&address| symbols.frames_at(modules, address)).collect();
    let functions: Vec<_> = inlined.iter().flat_map(|frames| frames.iter()).map(|(function, _)| function).collect();
    let in_scope = || functions.iter().position(|function| function.is_in_scope).filter(|_| wait.cause == Cause::Lock);
    let position = functions.iter().rposition(|function| names_contention(function)).or_else(in_scope)?;
    let name = |position: usize| functions.get(position).map_or_else(String::new, |function| function.name.clone());
    Some((name(position), name(position + 1))).filter(|(function, _)| !function.to_lowercase().contains("barrier"))
}

impl LockHolders {
    /// Notes that the thread `tid` was in `candidates` for the `length_ns` up to `end`.
    pub fn add_span(&mut self, tid: u32, end: u64, length_ns: u64, candidates: &[u32]) {
        let spans = candidates.iter().map(|&candidate| Span { start: end.saturating_sub(length_ns), end, candidate });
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
        self.history.values_mut().for_each(|spans| spans.sort_by_key(|span| span.end));
        for interval in &batch.timeline {
            let Some(site) = self.site_of(&interval.wait, &batch.symbols, modules) else { continue };
            let end = interval.ended_at.saturating_sub(interval.queued_ns);
            let start = end.saturating_sub(interval.blocked_ns);
            let spans = self.history.get(&interval.waker_tid).map_or(&[][..], Vec::as_slice);
            let lock = self.locks.entry(site).or_default();
            for span in
                spans[spans.partition_point(|span| span.end <= start)..].iter().take_while(|span| span.start < end)
            {
                *lock.holder_ns.entry(span.candidate).or_default() += span.end.min(end) - span.start.max(start);
            }
        }
        self.history.retain(|_, spans| {
            spans.retain(|span| span.end + HISTORY_NS > time);
            !spans.is_empty()
        });
    }

    /// Returns what has been seen since the last call.
    pub fn take_records(&mut self) -> Vec<LockWait> {
        self.locks.drain().map(|((function, caller), lock)| LockWait { function, caller, ..lock }).collect()
    }
}
