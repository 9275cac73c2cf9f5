//! Off-CPU time: names the stacks of the waits, and sends each distinct stack and kind of wait once.

use std::{
    collections::{BTreeMap, HashMap},
    mem::take,
};

use rprofd_proto::v1::{
    OffCpu, RecordRequest,
    off_cpu::{self, Timeline, Total, WakerKind},
    record::Kind,
};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::{
    collector::{Collector, CollectorType, Context, Event, Setup},
    error::{Error, Result},
    interner::Interner,
    target::ModuleCache,
    waits::{Function, Peer, Stack, Symbols, Wait, WaitBatch, Waker},
};

pub const TYPE: CollectorType = CollectorType { complete_request, ..CollectorType::new(build) };

/// The most kinds of wait. Past this, a new kind keeps only its cause and whether it is idle.
const MAX_KINDS: usize = 1 << 18;
/// A record is due when it has this many entries.
const ENTRIES_IN_RECORD: usize = 1 << 15;
/// This many bytes of names count as one entry of a record.
const NAME_BYTES_PER_ENTRY: usize = 16;

fn complete_request(request: &mut RecordRequest) -> Result<()> {
    let conflict = match () {
        () if request.off_cpu.is_none() => return Ok(()),
        () if request.bench.is_some() => "a benchmark",
        () if request.causal.is_some() && request.between.is_some() => "both causal profiling and --between",
        () => return Ok(()),
    };
    Err(Error::Invalid(format!("off-CPU time cannot be recorded together with {conflict}")))
}

fn build(setup: &mut Setup) -> Result<Option<Box<dyn Collector>>> {
    if setup.request.off_cpu.is_none() {
        return Ok(None);
    }
    setup.needs.waits = true;
    setup.needs.every_wait = true;
    setup.needs.unwind_rows_early = true;
    Ok(Some(Box::new(OffCpuCollector { kinds: Interner::with_limit(MAX_KINDS), ..OffCpuCollector::default() })))
}

#[derive(Default)]
struct Sum {
    count: u64,
    total_ns: u64,
    histogram: BTreeMap<u64, u64>,
}

#[derive(Default)]
struct OffCpuCollector {
    functions: Interner<Function>,
    /// By the stack of the caller, the function and the line.
    stacks: Interner<(u32, u32, u32), FxBuildHasher>,
    /// The id in the records of each [`Stack::id`].
    stack_ids: FxHashMap<u32, u32>,
    /// The keys have no id.
    kinds: Interner<off_cpu::Wait>,
    /// The definitions that have not been sent yet.
    next_record: OffCpu,
    /// What has not been sent yet, by process and kind of wait.
    sums: HashMap<(u32, u32), Sum>,
    /// What has not been sent yet, by process and thread.
    timelines: FxHashMap<(u32, u32), Timeline>,
    unsent_entries: usize,
}

impl OffCpuCollector {
    fn intern_stack(&mut self, stack: &Stack, symbols: &Symbols, modules: &ModuleCache) -> u32 {
        if let Some(&id) = self.stack_ids.get(&stack.id) {
            return id;
        }
        let mut id = 0;
        for &address in stack.frames.iter().rev() {
            for (function, line) in symbols.frames_at(modules, address).iter().rev() {
                let function = self.functions.get(function).unwrap_or_else(|| self.define_function(function));
                id = self.stacks.intern((id, function, *line), |id, &(caller, function, line)| {
                    self.unsent_entries += 1;
                    self.next_record.stacks.push(off_cpu::Stack { id, caller, function, line });
                });
            }
        }
        self.stack_ids.insert(stack.id, id);
        id
    }

    fn define_function(&mut self, function: &Function) -> u32 {
        self.functions.intern(function.clone(), |id, function| {
            let Function { name, module, file, is_in_scope } = function.clone();
            self.unsent_entries += 1 + (name.len() + file.len()) / NAME_BYTES_PER_ENTRY;
            self.next_record.functions.push(off_cpu::Function { id, name, module, file, in_scope: is_in_scope });
        })
    }

    /// Returns the id of the kind of a wait.
    fn intern_kind(&mut self, wait: &Wait, symbols: &Symbols, context: &mut Context) -> u32 {
        let modules = &context.targets.modules;
        let (waker, waker_stack, waker_process) = match &wait.waker {
            Waker::None => (WakerKind::None, 0, String::new()),
            Waker::Deadline => (WakerKind::Timer, 0, String::new()),
            Waker::Device => (WakerKind::Device, 0, String::new()),
            Waker::Recorded { stack, .. } => {
                (WakerKind::Thread, self.intern_stack(stack, symbols, modules), String::new())
            }
            Waker::Outside { name, .. } => (WakerKind::Process, 0, name.as_deref().unwrap_or_default().to_owned()),
        };
        let kind = off_cpu::Wait {
            id: 0,
            stack: self.intern_stack(&wait.stack, symbols, modules),
            cause: wait.cause.into(),
            syscall: wait.syscall.map_or("", |syscall| syscall.name()).to_owned(),
            object: wait.object.as_deref().unwrap_or_default().to_owned(),
            peer_is_client: wait.peer == Peer::Client,
            waker: waker.into(),
            waker_stack,
            waker_process,
            has_deadline: wait.has_deadline,
            unfinished: wait.is_unfinished,
            idle: wait.is_idle,
        };
        let overflow = |off_cpu::Wait { cause, idle, .. }| {
            context.sink.count_loss("wait_kind_table_full");
            off_cpu::Wait { cause, idle, ..off_cpu::Wait::default() }
        };
        self.kinds.intern_bounded(kind, overflow, |id, kind| {
            self.unsent_entries += 2 + kind.object.len() / NAME_BYTES_PER_ENTRY;
            self.next_record.waits.push(off_cpu::Wait { id, ..kind.clone() });
        })
    }

    fn add(&mut self, context: &mut Context, batch: &WaitBatch) {
        for total in &batch.totals {
            let kind = self.intern_kind(&total.wait, &batch.symbols, context);
            let sum = self.sums.entry((total.wait.pid, kind)).or_default();
            sum.count += total.count;
            sum.total_ns += total.total_ns;
            total.histogram.iter().for_each(|&(ns, count)| *sum.histogram.entry(ns).or_default() += count);
            self.count_entries(context, 1 + total.histogram.len());
        }
        for interval in &batch.timeline {
            let kind = self.intern_kind(&interval.wait, &batch.symbols, context);
            let (waker_pid, waker_tid) = match interval.wait.waker {
                Waker::Recorded { pid, .. } => (pid, interval.waker_tid),
                _ => (0, 0),
            };
            let started_at = interval.ended_at.saturating_sub(interval.blocked_ns + interval.queued_ns);
            let timeline = self.timelines.entry((interval.wait.pid, interval.tid)).or_default();
            timeline.waits.push(kind);
            timeline.starts_ns.push(started_at.saturating_sub(context.status.started_at));
            timeline.blocked_ns.push(interval.blocked_ns);
            timeline.queued_ns.push(interval.queued_ns);
            timeline.waker_pids.push(waker_pid);
            timeline.waker_tids.push(waker_tid);
            self.count_entries(context, 2);
        }
    }

    fn count_entries(&mut self, context: &mut Context, entries: usize) {
        self.unsent_entries += entries;
        if self.unsent_entries >= ENTRIES_IN_RECORD {
            self.flush(context);
        }
    }
}

impl Collector for OffCpuCollector {
    fn handle(&mut self, context: &mut Context, event: &Event) -> Result<()> {
        match event {
            Event::Waits(batch) => self.add(context, batch),
            Event::NewModule(_, module) if module.is_go() => {
                let message = "a goroutine that waits for a lock, a channel, a timer or the network blocks no thread, \
                               so such waits show only as the Go runtime's own";
                context.sink.warn("goroutine_waits_unseen", message);
            }
            _ => {}
        }
        Ok(())
    }

    fn flush(&mut self, context: &mut Context) {
        if take(&mut self.unsent_entries) == 0 {
            return;
        }
        let total = |((pid, wait), Sum { count, total_ns, histogram })| {
            let (durations_ns, duration_counts) = histogram.into_iter().unzip();
            Total { pid, wait, count, total_ns, durations_ns, duration_counts }
        };
        let totals = self.sums.drain().map(total).collect();
        let timelines =
            self.timelines.drain().map(|((pid, tid), timeline)| Timeline { pid, tid, ..timeline }).collect();
        context.sink.send(Kind::OffCpu(OffCpu { totals, timelines, ..take(&mut self.next_record) }));
    }
}
