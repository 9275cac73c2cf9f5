//! The rows of the reports on waits. A row is the waits of one function that have the same cause, object and waker.

use std::{cmp::Reverse, collections::BTreeMap};

use rprofd_estimate::Histogram;
use rprofd_proto::v1::off_cpu::{Cause, Wait, WakerKind};

use super::{OffCpu, Sum, UNKNOWN_FUNCTION};

/// The most callers by which the stacks of a row are told apart.
const MAX_CALLERS: usize = 8;

/// The time of a row's waits, by the nearest callers in scope of the row's function or of its waker.
#[derive(Default)]
pub struct Callers<'a>(BTreeMap<Vec<&'a str>, u64>);

impl<'a> Callers<'a> {
    fn add(&mut self, off_cpu: &'a OffCpu, stack: Option<u32>, ns: u64) {
        let has_own_code = off_cpu.functions_of(stack).any(|function| function.in_scope);
        let shown = off_cpu.functions_of(stack).filter(|function| function.in_scope || !has_own_code);
        let sum = self.0.entry(shown.skip(1).take(MAX_CALLERS).map(|function| &*function.name).collect()).or_default();
        *sum = sum.saturating_add(ns);
    }

    /// Returns the callers with the most time, innermost first, and that time.
    pub fn heaviest(&self) -> (&[&'a str], u64) {
        self.0.iter().max_by_key(|&(_, ns)| ns).map_or((&[], 0), |(names, &ns)| (names, ns))
    }
}

pub struct Summary<'a> {
    pub function: &'a str,
    pub module: &'a str,
    /// One of the row's kinds of wait. The others may differ in their deadline, and in whether they were finished.
    pub wait: &'a Wait,
    pub waker: Option<&'a str>,
    pub sum: Sum,
    /// The part of the time in waits that were still open at the end.
    pub unfinished_ns: u64,
    pub histogram: Histogram,
    pub callers: Callers<'a>,
    pub waker_callers: Callers<'a>,
}

impl Summary<'_> {
    /// Says what the thread waits for, such as "fdatasync on /data/log". Empty for a wait outside a syscall.
    pub fn operation(&self) -> String {
        let Wait { syscall, object, peer_is_client, .. } = self.wait;
        match self.wait.cause() {
            _ if object.is_empty() => syscall.clone(),
            _ if *peer_is_client => format!("{syscall} for a client of {object}"),
            Cause::Socket | Cause::Poll => format!("{syscall} for {object}"),
            _ => format!("{syscall} on {object}"),
        }
    }

    /// Says how the waits ended, such as "woken by flush".
    pub fn ending(&self) -> Option<String> {
        let name = self.waker.unwrap_or_default();
        Some(match self.wait.waker() {
            WakerKind::None if self.unfinished_ns == self.sum.total_ns => "still waiting at the end".to_owned(),
            WakerKind::None => return None,
            WakerKind::Thread if name == UNKNOWN_FUNCTION => {
                "woken by a recorded thread with no known stack, as at its exit".to_owned()
            }
            WakerKind::Thread => format!("woken by {name}"),
            WakerKind::Process if name == UNKNOWN_FUNCTION => "woken by a process that was not recorded".to_owned(),
            WakerKind::Process => format!("woken by the process {name}, which was not recorded"),
            WakerKind::Timer => "ended by its own deadline".to_owned(),
            WakerKind::Device => "woken by a device or the kernel".to_owned(),
        })
    }
}

impl OffCpu {
    /// Returns the rows with the most time first, and the idle ones after all the others.
    pub fn summaries(&self) -> Vec<Summary<'_>> {
        let mut rows = BTreeMap::new();
        let mut by_kind: BTreeMap<u32, Sum> = BTreeMap::new();
        self.sums.iter().for_each(|(&(kind, _), &sum)| by_kind.entry(kind).or_default().add(sum));
        for (id, sum) in by_kind {
            let kind = &self.kinds[id as usize];
            let (wait, function, waker) = (&kind.wait, self.function_name(kind.stack), self.waker_name(kind));
            let module = self.function_of(kind.stack).map_or("", |function| &function.module);
            let what = (wait.cause, &wait.syscall, &wait.object, wait.peer_is_client, wait.idle);
            let row = rows.entry((function, module, what, wait.waker, waker)).or_insert_with(|| {
                let (sum, unfinished_ns, histogram, callers, waker_callers) = Default::default();
                Summary { function, module, wait, waker, sum, unfinished_ns, histogram, callers, waker_callers }
            });
            row.sum.add(sum);
            if wait.unfinished {
                row.unfinished_ns = row.unfinished_ns.saturating_add(sum.total_ns);
            }
            row.histogram.add(self.histograms[&id].buckets());
            row.callers.add(self, kind.stack, sum.total_ns);
            row.waker_callers.add(self, kind.waker_stack, sum.total_ns);
        }
        let mut rows: Vec<Summary> = rows.into_values().collect();
        rows.sort_by_key(|row| (row.wait.idle, Reverse(row.sum.total_ns)));
        rows
    }

    /// Returns the time of the waits that are not idle for each cause that has any, the largest first.
    pub fn time_by_cause(&self) -> Vec<(Cause, u64)> {
        let causes: std::collections::BTreeSet<Cause> = self.kinds.iter().map(|kind| kind.wait.cause()).collect();
        let time_of = |cause: Cause| (cause, self.sum(|wait| !wait.idle && wait.cause() == cause).total_ns);
        let mut times: Vec<_> = causes.into_iter().map(time_of).filter(|&(_, ns)| ns > 0).collect();
        times.sort_by_key(|&(_, ns)| Reverse(ns));
        times
    }
}
