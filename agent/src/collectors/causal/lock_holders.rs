//! Finds what runs or waits while a contended lock is held. The kernel does not see a lock being taken, so the holder is
//! taken to be the thread that ends a wait for the lock, and its work is whatever it did while that wait lasted. If
//! the holder has itself waited for the lock meanwhile, the time before that belongs to the holder before it.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
    rc::Rc,
};

use rprofd_code::names;
use rprofd_proto::v1::{activity::LockWait, off_cpu::Cause};

use crate::{
    kernel::Sample,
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
/// A candidate is no holder if it has less than this percentage of the time that was followed. Some waits are missed, so
/// a little work outside the lock always seems to lie inside.
const MIN_HOLDER_PERCENT: u64 = 5;

/// The function that takes a lock, and its caller.
type Site = Rc<(String, String)>;

enum Activity {
    /// A sample counts as a whole for its instant. The CPU time that it stands for may lie before a sleep.
    Sampled {
        candidate: u32,
        cpu_ns: u64,
    },
    OwnWait {
        candidate: u32,
    },
    /// `lock` is set if the thread `tid` has ended the wait by releasing a lock.
    WaitsFor {
        tid: u32,
        lock: Option<Site>,
    },
}

/// What a thread has done for some time.
struct Span {
    time: Range<u64>,
    activity: Activity,
}

/// The waits at one site.
#[derive(Default)]
struct Lock {
    waited_ns: u64,
    /// The part of `waited_ns` for which the holders were looked up.
    followed_ns: u64,
    /// By candidate.
    holder_ns: BTreeMap<u32, u64>,
}

#[derive(Default)]
pub struct LockHolders {
    history: History,
    /// By the id of a stack.
    sites: HashMap<u32, Option<Site>>,
    /// What has been seen since the last record, by site.
    locks: HashMap<Site, Lock>,
}

/// The outermost function near the wait that is named for a lock, with its nearest named caller. A futex with no such function
/// belongs to the innermost function in scope.
fn find_site(wait: &Wait, symbols: &Symbols, modules: &ModuleCache) -> Option<Site> {
    let inlined: Vec<_> =
        wait.stack.frames.iter().take(MAX_LOCK_DEPTH).map(|&address| symbols.frames_at(modules, address)).collect();
    let functions: Vec<_> = inlined.iter().flat_map(|frames| frames.iter()).map(|(function, _)| function).collect();
    let in_scope = || functions.iter().position(|function| function.is_in_scope).filter(|_| wait.cause == Cause::Lock);
    let position = functions.iter().rposition(|function| names_contention(function)).or_else(in_scope)?;
    let has_name = |function: &&&Function| names::entry_of_unnamed(&function.name, &function.module).is_none();
    let caller = functions[position + 1..].iter().find(has_name).map(|caller| caller.name.clone());
    let function = functions[position].name.clone();
    // Threads at a barrier wait for the slowest of them, and nobody holds anything.
    (!function.to_lowercase().contains("barrier")).then(|| Rc::new((function, caller.unwrap_or_default())))
}

/// By thread, its spans in the order of their ends.
type History = HashMap<u32, Vec<Span>>;

/// The spans of the thread `tid` that overlap `time`.
fn spans_in<'a>(history: &'a History, tid: u32, time: &Range<u64>) -> impl Iterator<Item = &'a Span> {
    let spans = history.get(&tid).map_or(&[][..], Vec::as_slice);
    let later = &spans[spans.partition_point(|span| span.time.end <= time.start)..];
    later.iter().take_while(|span| span.time.start < time.end)
}

/// Adds to `sums` what the thread `tid` did during `time`. Its waits for other threads are followed `depth` times.
fn add_work(history: &History, tid: u32, time: Range<u64>, depth: usize, sums: &mut BTreeMap<u32, u64>) {
    for span in spans_in(history, tid, &time) {
        let overlap = span.time.start.max(time.start)..span.time.end.min(time.end);
        match span.activity {
            Activity::Sampled { candidate, cpu_ns } => *sums.entry(candidate).or_default() += cpu_ns,
            Activity::OwnWait { candidate } => *sums.entry(candidate).or_default() += overlap.end - overlap.start,
            Activity::WaitsFor { tid, .. } if depth > 0 => add_work(history, tid, overlap, depth - 1, sums),
            Activity::WaitsFor { .. } => {}
        }
    }
}

/// Adds to `sums` what the holders of the lock at `site` did during `time`, at whose end the thread `tid` released it.
fn add_work_of_holders(
    history: &History,
    site: &Site,
    mut tid: u32,
    mut time: Range<u64>,
    sums: &mut BTreeMap<u32, u64>,
) {
    for _ in 0..=MAX_CHAIN {
        let as_handover = |span: &Span| match &span.activity {
            Activity::WaitsFor { tid, lock: Some(lock) } if lock == site && span.time.end < time.end => {
                Some((*tid, span.time.end))
            }
            _ => None,
        };
        let Some((earlier_holder, acquired_at)) = spans_in(history, tid, &time).filter_map(as_handover).last() else {
            return add_work(history, tid, time, MAX_CHAIN, sums);
        };
        add_work(history, tid, acquired_at..time.end, MAX_CHAIN, sums);
        (tid, time.end) = (earlier_holder, acquired_at);
    }
}

impl LockHolders {
    /// Notes a sample that counts for `candidates`.
    pub fn add_sample(&mut self, &Sample { tid, time, cpu_ns, .. }: &Sample, candidates: &[u32]) {
        let span = |&candidate| Span { time: time..time + 1, activity: Activity::Sampled { candidate, cpu_ns } };
        self.history.entry(tid).or_default().extend(candidates.iter().map(span));
    }

    /// Notes that the thread `tid` was in an own wait of `candidates` during `time`.
    pub fn add_own_wait(&mut self, tid: u32, time: Range<u64>, candidates: &[u32]) {
        let span = |&candidate| Span { time: time.clone(), activity: Activity::OwnWait { candidate } };
        self.history.entry(tid).or_default().extend(candidates.iter().map(span));
    }

    /// The site of `wait`, if it is for a lock that a recorded thread has released.
    fn site_of(&mut self, wait: &Wait, symbols: &Symbols, modules: &ModuleCache) -> Option<Site> {
        let is_contended = matches!(wait.cause, Cause::Lock | Cause::Poll) && !wait.is_idle;
        if !is_contended || !matches!(wait.waker, Waker::Recorded { .. }) {
            return None;
        }
        self.sites.entry(wait.stack.id).or_insert_with(|| find_site(wait, symbols, modules)).clone()
    }

    /// Takes in the waits for locks of a batch that was read at `time`. The batch's own waits must have been added.
    pub fn add_batch(&mut self, batch: &WaitBatch, modules: &ModuleCache, time: u64) {
        for total in &batch.totals {
            if let Some(site) = self.site_of(&total.wait, &batch.symbols, modules) {
                self.locks.entry(site).or_default().waited_ns += total.total_ns;
            }
        }
        for interval in batch.timeline.iter().filter(|interval| matches!(interval.wait.waker, Waker::Recorded { .. })) {
            let lock = self.site_of(&interval.wait, &batch.symbols, modules);
            let span =
                Span { time: interval.blocked(), activity: Activity::WaitsFor { tid: interval.waker_tid, lock } };
            self.history.entry(interval.tid).or_default().push(span);
        }
        self.history.values_mut().for_each(|spans| spans.sort_by_key(|span| span.time.end));
        for interval in &batch.timeline {
            if let Some(site) = self.site_of(&interval.wait, &batch.symbols, modules) {
                let Lock { followed_ns, holder_ns, .. } = self.locks.entry(Rc::clone(&site)).or_default();
                *followed_ns += interval.blocked_ns;
                add_work_of_holders(&self.history, &site, interval.waker_tid, interval.blocked(), holder_ns);
            }
        }
        self.history.retain(|_, spans| {
            spans.retain(|span| span.time.end + HISTORY_NS > time);
            !spans.is_empty()
        });
    }

    /// Returns what has been seen since the last call.
    pub fn take_records(&mut self) -> Vec<LockWait> {
        let record = |(site, Lock { waited_ns, followed_ns, mut holder_ns })| {
            let (function, caller) = Rc::unwrap_or_clone(site);
            holder_ns.retain(|_, ns| 100 * *ns >= MIN_HOLDER_PERCENT * followed_ns);
            LockWait { function, caller, waited_ns, holder_ns }
        };
        self.locks.drain().map(record).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_holder_that_waits_is_followed_to_the_work_of_its_waker() {
        let span = |time, activity| Span { time, activity };
        let history = HashMap::from([
            (
                1,
                vec![
                    span(0..60, Activity::WaitsFor { tid: 2, lock: None }),
                    span(60..100, Activity::OwnWait { candidate: 7 }),
                ],
            ),
            (2, vec![span(0..200, Activity::OwnWait { candidate: 8 })]),
        ]);
        let mut sums = BTreeMap::new();
        add_work(&history, 1, 10..90, MAX_CHAIN, &mut sums);
        assert_eq!(sums, [(7, 30), (8, 50)].into());
    }

    #[test]
    fn what_a_holder_did_before_it_had_the_lock_does_not_count() {
        let (span, site) = (|time, activity| Span { time, activity }, Site::default());
        let waits = Activity::WaitsFor { tid: 2, lock: Some(Rc::clone(&site)) };
        let history = HashMap::from([
            (
                1,
                vec![
                    span(0..30, Activity::OwnWait { candidate: 9 }),
                    span(30..60, waits),
                    span(60..100, Activity::OwnWait { candidate: 7 }),
                ],
            ),
            (
                2,
                vec![
                    span(0..60, Activity::OwnWait { candidate: 8 }),
                    span(60..100, Activity::OwnWait { candidate: 9 }),
                ],
            ),
        ]);
        let mut sums = BTreeMap::new();
        add_work_of_holders(&history, &site, 1, 10..90, &mut sums);
        assert_eq!(sums, [(7, 30), (8, 50)].into());
    }
}
