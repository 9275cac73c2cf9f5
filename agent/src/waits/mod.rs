//! Where the recorded threads wait, why, and for whom.
//!
//! The eBPF programs sum the waits. If any collector needs them, the recording reads the sums four times a second, and
//! hands each [`WaitBatch`] to all its collectors.

pub mod idle;
mod initial_stacks;
mod objects;
mod resolver;
mod symbols;
mod wait;

use std::{collections::HashMap, rc::Rc};

use rprofd_proto::v1::off_cpu::Cause;
use rprofd_shared::{
    address::ModuleAddress,
    event::{WaitEnded, WaitObject, WaitStack},
    histogram::{bucket_of, middle_of},
    wait::{WaitKey, WaitSum, cause},
};

use self::resolver::{Membership, Resolver};
pub use self::{
    symbols::{Function, Symbols},
    wait::{Peer, Stack, Wait, WaitBatch, WaitInterval, WaitTotal, Waker, is_event_loop_call},
};
use crate::{
    error::Result,
    kernel::{Kernel, RawEvent, WaitTables},
    output::Sink,
    target::Targets,
    time::{MILLISECOND, now},
};

/// The first read comes early, since experiments wait for it. The interval then doubles, up to [`READ_INTERVAL_NS`].
const FIRST_READ_NS: u64 = 50 * MILLISECOND;
const READ_INTERVAL_NS: u64 = 250 * MILLISECOND;
/// The most waits that join the timeline between two reads. Long waits get as many again.
const TIMELINE_WAITS_IN_READ: u64 = 1000;
/// The timeline of a recording of every wait ends once it has this many waits.
const MAX_TIMELINE_WAITS: u64 = 500_000;

pub struct Waits {
    tables: WaitTables,
    /// Whether a collector needs the times of replies, and their programs have not been attached yet.
    wants_replies: bool,
    resolver: Resolver,
    /// See [`Self::take_unnamed_code`].
    unnamed_code: Vec<(u32, Vec<ModuleAddress>)>,
    /// The events of the timeline that have come since the last read.
    ended: Vec<WaitEnded>,
    /// How many more waits the timeline takes.
    timeline_room: u64,
    /// The waits that were open when the recording stopped, until the next read.
    unfinished: Vec<(WaitKey, WaitSum)>,
    /// The kernel's counts of losses at the last read.
    losses: [u64; 3],
    next_read_at: u64,
    read_interval_ns: u64,
}

impl Waits {
    /// Attaches the eBPF programs. See [`WaitTables::new`] for when.
    pub fn new(kernel: &mut Kernel, every_wait: bool, wants_replies: bool) -> Result<Self> {
        let tables = WaitTables::new(kernel)?;
        tables.control.is_sampled.set((!every_wait).into());
        Ok(Self {
            tables,
            wants_replies,
            resolver: Resolver::default(),
            unnamed_code: Vec::new(),
            ended: Vec::new(),
            timeline_room: if every_wait { MAX_TIMELINE_WAITS } else { u64::MAX },
            unfinished: Vec::new(),
            losses: [0; 3],
            next_read_at: 0,
            read_interval_ns: 0,
        })
    }

    /// Follows waits from now on. The waits of threads that are blocked already count from now, unless `is_launching`
    /// or waits are only sampled.
    pub fn start(&mut self, kernel: &mut Kernel, targets: &Targets, is_launching: bool) -> Result<()> {
        self.schedule_next_read();
        self.tables.start();
        if !is_launching && self.tables.control.is_sampled.get() == 0 {
            WaitTables::open_initial_waits(kernel)?;
            for (pid, id, frames) in initial_stacks::walk_all(&self.tables, targets) {
                self.define_stack(pid, id, &frames);
            }
        }
        Ok(())
    }

    fn define_stack(&mut self, pid: u32, id: u64, frames: &[ModuleAddress]) {
        self.resolver.define_stack(id, frames);
        let generated: Vec<_> = frames.iter().copied().filter(|frame| frame.generated_address().is_some()).collect();
        self.unnamed_code.extend((!generated.is_empty()).then_some((pid, generated)));
    }

    /// The generated code on the stacks that are new since the last call, by process, and the table for its names.
    pub fn take_unnamed_code(&mut self) -> (Vec<(u32, Vec<ModuleAddress>)>, Rc<Symbols>) {
        (std::mem::take(&mut self.unnamed_code), Rc::clone(&self.resolver.symbols))
    }

    /// Starts to time replies if `batch` shows an event loop. Every socket on the host pays a little for that.
    pub fn follow_replies_if_needed(&mut self, kernel: &mut Kernel, batch: &WaitBatch, sink: &mut Sink) {
        let has_event_loop = batch.totals.iter().any(|total| total.wait.cause == Cause::Poll);
        if has_event_loop && std::mem::take(&mut self.wants_replies) && WaitTables::follow_replies(kernel).is_err() {
            let message = "this kernel has no tracepoints on sockets, which came with Linux 6.3, so what an event loop \
                           would gain from faster replies of other servers was not tested";
            sink.warn("replies_not_seen", message);
        }
    }

    /// Notes that a process has joined the recording, or has begun another program.
    pub fn add_process(&mut self, pid: u32, is_launcher: bool) {
        self.resolver.processes.insert(pid, if is_launcher { Membership::Launcher } else { Membership::Recorded });
    }

    pub fn note_exit(&mut self, pid: u32) {
        if let Some(membership @ Membership::Recorded) = self.resolver.processes.get_mut(&pid) {
            *membership = Membership::ExitedAt(now());
        }
    }

    /// Drops the unread waits of a process that the caller may no longer profile.
    pub fn exclude_process(&mut self, pid: u32) {
        self.resolver.processes.remove(&pid);
    }

    /// Takes an event if it is one of the waits, and tells whether it was. `lacks_rows` says whether a stack was walked
    /// without a module's unwind rows, which makes the frames outside that module guesswork.
    pub fn take_event(&mut self, event: RawEvent, sink: &mut Sink, mut lacks_rows: impl FnMut(u32) -> bool) -> bool {
        if let Some(ended) = event.get::<WaitEnded>() {
            self.ended.push(*ended);
        } else if let Some(object) = event.get::<WaitObject>() {
            self.resolver.objects.insert(object.id, objects::name_of(object).into());
        } else if let Some(stack) = event.get::<WaitStack>() {
            let mut frames = stack.frames.get(..stack.depth as usize).unwrap_or(&stack.frames);
            if let Some(last_sure) = frames.iter().position(|frame| frame.is_in_module() && lacks_rows(frame.module()))
            {
                frames = &frames[..=last_sure];
                self.tables.forget_stack(stack.id);
                // Where waits are only sampled, one that is left out is no loss.
                if self.tables.control.is_sampled.get() == 0 {
                    sink.count_loss("wait_stack_in_new_code");
                }
            }
            self.define_stack(stack.header.pid, stack.id, frames);
        } else {
            return false;
        }
        true
    }

    pub fn next_read_at(&self) -> u64 {
        self.next_read_at
    }

    fn schedule_next_read(&mut self) {
        self.read_interval_ns = (2 * self.read_interval_ns).clamp(FIRST_READ_NS, READ_INTERVAL_NS);
        self.next_read_at = now() + self.read_interval_ns;
        let room = TIMELINE_WAITS_IN_READ.min(self.timeline_room / 2);
        self.tables.control.timeline_room.set(room);
        self.tables.control.timeline_reserve.set(room);
    }

    /// Stops following waits, and cuts off those that are open, for the last read. `time_inside` is the present time
    /// on the clock that stands still outside the `--between` interval.
    pub fn stop(&mut self, time_inside: u64) {
        self.tables.control.is_enabled.set(0);
        let time = now();
        for (tid, mut wait) in self.tables.open_waits() {
            // An earlier wake-up found the thread still running, and has nothing to do with this wait.
            if wait.wake_up.at < wait.since {
                wait.wake_up.at = 0;
            }
            let (blocked_ns, queued_ns) = wait.durations(time_inside);
            let key = wait.key_with_waker(blocked_ns);
            for (key, ns) in [(key, blocked_ns), (key.for_run_queue(), queued_ns)].into_iter().filter(|&(_, ns)| ns > 0)
            {
                self.unfinished.push((WaitKey { bucket: bucket_of(ns), ..key }, WaitSum { count: 1, total_ns: ns }));
            }
            if self.timeline_room > 0 && blocked_ns > 0 && key.cause != cause::RUN_QUEUE {
                let (header, waker_tid) = (Default::default(), wait.wake_up.tid);
                self.ended.push(WaitEnded { header, key, tid, waker_tid, time, blocked_ns, queued_ns });
            }
        }
    }

    /// The first half of a read. Handle all events before [`Self::finish_read`], since they define what the sums refer to.
    pub fn begin_read(&self) {
        self.tables.swap_sums();
    }

    pub fn finish_read(&mut self, targets: &Targets, sink: &mut Sink) -> Result<WaitBatch> {
        let finished = self.tables.take_sums()?.into_iter().map(|(key, sum)| (key, sum, false));
        let unfinished = self.unfinished.drain(..).map(|(key, sum)| (key, sum, true));
        let mut by_key: HashMap<(WaitKey, bool), Vec<(u16, WaitSum)>> = HashMap::new();
        for (key, sum, is_unfinished) in finished.chain(unfinished) {
            by_key.entry((WaitKey { bucket: 0, ..key }, is_unfinished)).or_default().push((key.bucket, sum));
        }
        let (mut totals, mut replies) = (Vec::new(), Vec::new());
        for ((key, is_unfinished), buckets) in by_key {
            let count = buckets.iter().map(|(_, sum)| sum.count).sum();
            if let Some(wait) = self.resolver.resolve(&targets.modules, &key, is_unfinished) {
                let total_ns = buckets.iter().map(|(_, sum)| sum.total_ns).sum();
                let histogram = buckets.into_iter().map(|(bucket, sum)| (middle_of(bucket), sum.count)).collect();
                let total = WaitTotal { wait, count, total_ns, histogram };
                if key.cause == cause::REPLY { replies.push((key.object, total)) } else { totals.push(total) }
            } else if !self.resolver.processes.contains_key(&key.pid) {
                sink.count_losses("waits_of_process_left_out", count);
            }
        }

        self.timeline_room = self.timeline_room.saturating_sub(self.ended.len() as u64);
        let interval = |WaitEnded { header, key, tid, waker_tid, time, blocked_ns, queued_ns }| {
            // Only the waits that `stop` has cut off come with no header.
            let wait = self.resolver.resolve(&targets.modules, &key, header.kind == 0)?;
            Some(WaitInterval { wait, tid, waker_tid, ended_at: time, blocked_ns, queued_ns })
        };
        let timeline = self.ended.drain(..).filter_map(interval).collect();
        self.resolver.end_read();
        self.report_losses(sink);
        self.schedule_next_read();
        Ok(WaitBatch { totals, replies, timeline, symbols: Rc::clone(&self.resolver.symbols) })
    }

    fn report_losses(&mut self, sink: &mut Sink) {
        let control = &self.tables.control;
        let counters = [
            ("wait_table_full", &control.lost_waits),
            ("wait_stack_table_full", &control.lost_stacks),
            ("wait_object_table_full", &control.lost_objects),
        ];
        for ((cause, counter), reported) in counters.into_iter().zip(&mut self.losses) {
            let count = counter.get();
            if count > *reported {
                sink.count_losses(cause, count - std::mem::replace(reported, count));
            }
        }
    }
}
