//! The time for which a profile's threads were off the CPU.

mod summary;

use std::collections::{BTreeMap, BTreeSet};

use rprofd_estimate::Histogram;
use rprofd_proto::v1::{
    self, Warning,
    off_cpu::{Cause, Function, WakerKind},
};

pub use self::summary::{Callers, Summary};
use super::{
    collector_data::{CollectorData, applicable_warnings},
    interner::IdInterner,
    relocation::Relocation,
    tree::Tree,
};

/// The name of the function of a wait whose stack is not known.
const UNKNOWN_FUNCTION: &str = "[unknown]";

/// A kind of wait. Its stacks are nodes of [`OffCpu::stacks`].
#[derive(Clone, Eq, Hash, PartialEq)]
pub struct WaitKind {
    pub stack: Option<u32>,
    pub waker_stack: Option<u32>,
    /// The rest of the description, without ids.
    pub wait: v1::off_cpu::Wait,
}

/// A number of waits, and the time that they took.
#[derive(Clone, Copy, Default)]
pub struct Sum {
    pub count: u64,
    pub total_ns: u64,
}

impl Sum {
    fn add(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
    }
}

/// One time that a thread was off the CPU: blocked from `start_ns`, then in the run queue from `woken_ns`.
#[derive(Clone, Copy)]
pub struct Interval {
    /// An index into [`OffCpu::kinds`].
    pub kind: u32,
    pub start_ns: u64,
    pub woken_ns: u64,
    pub end_ns: u64,
    /// The process and the thread of the waker, if that was recorded too.
    pub waker: Option<(u32, u32)>,
}

#[derive(Default)]
pub struct OffCpu {
    /// Indexed by profile id.
    pub functions: Vec<Function>,
    function_ids: IdInterner<Function>,
    /// A node's key is its function id and line, and a stack is named by its innermost node.
    pub stacks: Tree<(u32, u32)>,
    /// Indexed by profile id.
    pub kinds: Vec<WaitKind>,
    kind_ids: IdInterner<WaitKind>,
    /// The waits of each (kind, process).
    pub sums: BTreeMap<(u32, u32), Sum>,
    /// By kind.
    histograms: BTreeMap<u32, Histogram>,
    pub keeps_timeline: bool,
    /// By process and thread. Empty unless `keeps_timeline`.
    pub timelines: BTreeMap<(u32, u32), Vec<Interval>>,
    /// How many of the blocking waits were recorded one by one.
    blocked_on_timeline: u64,
    end_ns: u64,
}

impl OffCpu {
    /// Adds a record from a recording that began at `offset_ns` on the profile's clock.
    pub fn add(&mut self, record: v1::OffCpu, offset_ns: u64) {
        for mut function in record.functions {
            let key = Function { id: 0, ..function.clone() };
            if self.function_ids.define(&mut function.id, key) {
                self.functions.push(function);
            }
        }
        for stack in record.stacks {
            if let Some(function) = self.function_ids.get(stack.function) {
                self.stacks.define(stack.id, stack.caller, (function, stack.line));
            }
        }
        for wait in record.waits {
            let (mut id, stack, waker_stack) =
                (wait.id, self.stacks.find(wait.stack), self.stacks.find(wait.waker_stack));
            let kind =
                WaitKind { stack, waker_stack, wait: v1::off_cpu::Wait { id: 0, stack: 0, waker_stack: 0, ..wait } };
            if self.kind_ids.define(&mut id, kind.clone()) {
                self.kinds.push(kind);
            }
        }
        for total in record.totals {
            let Some(kind) = self.kind_ids.get(total.wait) else { continue };
            self.sums.entry((kind, total.pid)).or_default().add(Sum { count: total.count, total_ns: total.total_ns });
            self.histograms.entry(kind).or_default().add(total.durations_ns.into_iter().zip(total.duration_counts));
        }
        record.timelines.into_iter().for_each(|timeline| self.add_timeline(timeline, offset_ns));
    }

    fn add_timeline(&mut self, timeline: v1::off_cpu::Timeline, offset_ns: u64) {
        let times = timeline.starts_ns.into_iter().zip(timeline.blocked_ns).zip(timeline.queued_ns);
        let wakers = timeline.waker_pids.into_iter().zip(timeline.waker_tids);
        for ((id, ((start_ns, blocked_ns), queued_ns)), waker) in timeline.waits.into_iter().zip(times).zip(wakers) {
            let Some(kind) = self.kind_ids.get(id) else { continue };
            let (wait, start_ns) = (&self.kinds[kind as usize].wait, start_ns.saturating_add(offset_ns));
            let woken_ns = start_ns.saturating_add(blocked_ns);
            let (end_ns, waker) =
                (woken_ns.saturating_add(queued_ns), (wait.waker() == WakerKind::Thread).then_some(waker));
            self.blocked_on_timeline += u64::from(wait.cause() != Cause::RunQueue);
            self.end_ns = self.end_ns.max(end_ns);
            if self.keeps_timeline {
                let intervals = self.timelines.entry((timeline.pid, timeline.tid)).or_default();
                intervals.push(Interval { kind, start_ns, woken_ns, end_ns, waker });
            }
        }
    }

    /// Returns the sum of the waits whose kind is `wanted`.
    pub fn sum(&self, wanted: impl Fn(&v1::off_cpu::Wait) -> bool) -> Sum {
        let mut all = Sum::default();
        self.sums
            .iter()
            .filter(|((kind, _), _)| wanted(&self.kinds[*kind as usize].wait))
            .for_each(|(_, &sum)| all.add(sum));
        all
    }

    /// Returns how many blocking waits are in the sums but not on the timeline.
    pub fn off_timeline(&self) -> u64 {
        self.sum(|wait| wait.cause() != Cause::RunQueue).count.saturating_sub(self.blocked_on_timeline)
    }

    /// Returns the functions of a stack, innermost first.
    pub fn functions_of(&self, stack: Option<u32>) -> impl Iterator<Item = &Function> {
        self.stacks.path(stack).map(|node| &self.functions[self.stacks.key(node).0 as usize])
    }

    /// Returns the innermost function in scope, or failing that the innermost function.
    pub fn function_of(&self, stack: Option<u32>) -> Option<&Function> {
        self.functions_of(stack).find(|function| function.in_scope).or_else(|| self.functions_of(stack).next())
    }

    pub fn function_name(&self, stack: Option<u32>) -> &str {
        self.function_of(stack).map_or(UNKNOWN_FUNCTION, |function| &function.name)
    }

    /// Names what has ended a wait: the function of a recorded thread, an outside program, `timer` or `device`.
    pub fn waker_name<'a>(&'a self, kind: &'a WaitKind) -> Option<&'a str> {
        match kind.wait.waker() {
            WakerKind::None => None,
            WakerKind::Thread => Some(self.function_name(kind.waker_stack)),
            WakerKind::Process if kind.wait.waker_process.is_empty() => Some(UNKNOWN_FUNCTION),
            WakerKind::Process => Some(&kind.wait.waker_process),
            WakerKind::Timer => Some("timer"),
            WakerKind::Device => Some("device"),
        }
    }
}

impl CollectorData for OffCpu {
    fn is_empty(&self) -> bool {
        self.sums.is_empty()
    }

    fn end_ns(&self) -> u64 {
        self.end_ns
    }

    fn warnings(&self, collectors: &BTreeSet<String>) -> Vec<Warning> {
        let has_pauses = collectors.contains("off_cpu") && collectors.contains("causal");
        let message = "causal experiments pause threads, which lengthens the waits of other threads for them; \
                       record without --causal for exact times";
        applicable_warnings([(has_pauses, "waits_include_pauses", message.to_owned())])
    }
}

/// Rewrites the ids, PIDs and times of a record from one of several hosts.
pub fn relocate(record: &mut v1::OffCpu, relocation: &Relocation) {
    relocation.ids(record.functions.iter_mut().map(|function| &mut function.id));
    for stack in &mut record.stacks {
        relocation.ids([&mut stack.id, &mut stack.caller, &mut stack.function]);
    }
    for wait in &mut record.waits {
        relocation.ids([&mut wait.id, &mut wait.stack, &mut wait.waker_stack]);
    }
    for total in &mut record.totals {
        relocation.ids([&mut total.wait]);
        relocation.pids([&mut total.pid]);
    }
    for timeline in &mut record.timelines {
        relocation.ids(&mut timeline.waits);
        relocation.times(&mut timeline.starts_ns);
        let wakers = timeline.waker_pids.iter_mut().chain(&mut timeline.waker_tids);
        relocation.pids([&mut timeline.pid, &mut timeline.tid].into_iter().chain(wakers));
    }
}
