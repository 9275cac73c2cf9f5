//! The OpenCL calls and commands of a profile. Their totals take the same memory however many there are.

use std::collections::BTreeMap;

use rprofd_proto::v1::{
    self, OpenClOptions, Warning,
    open_cl::{Calls, Commands, Name, Queue},
};

use super::{bench::Shares, busy::Busy, numbering::Numbering, trace::Slice};

/// Commands that are kept one by one.
const MAX_LISTED: usize = 1_000_000;
/// Durations are told apart by this many leading bits, so a median is within 0.05%.
const PRECISION: u32 = 12;

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub enum Work {
    ToDevice,
    ToHost,
    Compute,
    /// Copies and fills, which stay on one side or do not say which way they go.
    Other,
}

impl Work {
    pub fn of(command_type: &str) -> Self {
        let has = |word| command_type.split('_').any(|part| part == word);
        match () {
            () if has("KERNEL") || has("TASK") => Self::Compute,
            () if has("WRITE") || has("UNMAP") => Self::ToDevice,
            () if has("READ") || has("MAP") => Self::ToHost,
            () => Self::Other,
        }
    }
}

/// When any command was running, and when one of each kind of work was.
#[derive(Default)]
pub struct Activity {
    all: Busy,
    by_work: [Busy; 4],
}

impl Activity {
    fn add(&mut self, work: Work, start: u64, end: u64) {
        self.all.add(start, end);
        self.by_work[work as usize].add(start, end);
    }

    /// Each figure with its name.
    pub fn figures(&self) -> [(&'static str, u64); 7] {
        let (total, working) = (self.all.span_ns(), self.all.covered_ns);
        let [to_device, to_host, compute, other] = self.by_work.each_ref().map(|busy| busy.covered_ns);
        [
            ("total", total),
            ("working", working),
            ("idle", total.saturating_sub(working)),
            ("host to device", to_device),
            ("device to host", to_host),
            ("compute", compute),
            ("other", other),
        ]
    }
}

/// The commands of one name, or of one type.
#[derive(Default)]
pub struct Tally {
    pub count: u64,
    pub total_ns: u64,
    pub min_ns: u64,
    pub max_ns: u64,
    pub queued_ns: u64,
    pub bytes: u64,
    /// By rounded duration.
    histogram: BTreeMap<u64, u64>,
}

impl Tally {
    fn add(&mut self, command: &Command) {
        let ns = command.duration_ns;
        self.min_ns = if self.count == 0 { ns } else { self.min_ns.min(ns) };
        (self.count, self.max_ns) = (self.count + 1, self.max_ns.max(ns));
        for (sum, more) in
            [(&mut self.total_ns, ns), (&mut self.queued_ns, command.queued_ns), (&mut self.bytes, command.bytes)]
        {
            *sum = sum.saturating_add(more);
        }
        let cut = (u64::BITS - ns.leading_zeros()).saturating_sub(PRECISION);
        *self.histogram.entry(ns >> cut << cut).or_default() += 1;
    }

    pub fn median_ns(&self) -> u64 {
        let at = |mut rank: u64| {
            let passes = |&(_, &count): &(&u64, &u64)| rank.checked_sub(count).map(|rest| rank = rest).is_none();
            self.histogram.iter().find(passes).map_or(0, |(&ns, _)| ns.max(self.min_ns))
        };
        at(self.count.saturating_sub(1) / 2).midpoint(at(self.count / 2))
    }

    pub fn bytes_per_second(&self) -> Option<f64> {
        (self.bytes > 0 && self.total_ns > 0).then(|| self.bytes as f64 * 1e9 / self.total_ns as f64)
    }
}

/// `None` if no call was seen to return.
pub fn mean_ns(calls: &Calls) -> Option<u64> {
    calls.total_ns.checked_div(calls.timed)
}

pub fn error_count(calls: &Calls) -> u64 {
    calls.errors.values().fold(0, |sum, &count| sum.saturating_add(count))
}

#[derive(Clone, Copy)]
pub struct Command {
    pub name: u32,
    pub queue: u32,
    pub tid: u32,
    pub launch_ns: u64,
    pub start_ns: u64,
    pub duration_ns: u64,
    pub queued_ns: u64,
    pub bytes: u64,
}

#[derive(Default)]
pub struct OpenCl {
    pub options: OpenClOptions,
    /// Whether the timeline is of no use, unless the recording asks for the list of commands.
    pub is_lean: bool,
    /// The id of each is its index.
    pub names: Vec<Name>,
    numbers: Numbering<(String, String)>,
    pub queues: Vec<Queue>,
    queue_numbers: Numbering<usize>,
    /// By name.
    calls: BTreeMap<u32, Calls>,
    by_name: BTreeMap<u32, Tally>,
    pub by_type: BTreeMap<String, Tally>,
    pub activity: Activity,
    pub activity_by_run: BTreeMap<u32, Activity>,
    /// By name.
    pub shares: Shares,
    /// By process and thread. A slice's span is the call's name.
    pub threads: BTreeMap<(u32, u32), Vec<Slice>>,
    listed: Vec<Command>,
    off_timeline: u64,
    pub failed: u64,
    pub unfinished: u64,
}

impl OpenCl {
    /// The recording began at `offset_ns`.
    pub fn add(&mut self, record: v1::OpenCl, offset_ns: u64) {
        if let Some(options) = record.options {
            self.options.no_inject = options.no_inject && self.by_name.is_empty();
            self.options.trace_queue |= options.trace_queue;
        }
        for mut name in record.names {
            if self.numbers.define(&mut name.id, (name.name.clone(), name.command_type.clone())) {
                self.names.push(name);
            }
        }
        for mut queue in record.queues {
            self.queue_numbers.define(&mut queue.id, self.queues.len());
            self.queues.push(queue);
        }
        record.calls.into_iter().for_each(|calls| self.add_calls(calls));
        record.commands.iter().for_each(|commands| self.add_commands(commands, offset_ns));
        for thread in record.threads.into_iter().filter(|_| !self.is_lean) {
            let slices = self.threads.entry((thread.pid, thread.tid)).or_default();
            for ((id, start), duration) in thread.names.into_iter().zip(thread.starts_ns).zip(thread.durations_ns) {
                slices.extend(
                    self.numbers.get(id).map(|name| Slice::new(name, start.saturating_add(offset_ns), duration)),
                );
            }
        }
        self.off_timeline = self.off_timeline.saturating_add(record.off_timeline);
        self.failed = self.failed.saturating_add(record.failed);
        self.unfinished = self.unfinished.saturating_add(record.unfinished);
    }

    fn add_calls(&mut self, calls: Calls) {
        let Some(name) = self.numbers.get(calls.name) else { return };
        self.shares.add(name, calls.run, calls.count, calls.total_ns);
        let all = self.calls.entry(name).or_default();
        if calls.timed > 0 {
            all.min_ns = if all.timed == 0 { calls.min_ns } else { all.min_ns.min(calls.min_ns) };
        }
        all.max_ns = all.max_ns.max(calls.max_ns);
        for (sum, more) in
            [(&mut all.count, calls.count), (&mut all.timed, calls.timed), (&mut all.total_ns, calls.total_ns)]
        {
            *sum = sum.saturating_add(more);
        }
        for (status, count) in calls.errors {
            all.errors.entry(status).and_modify(|sum| *sum = sum.saturating_add(count)).or_insert(count);
        }
    }

    fn add_commands(&mut self, all: &Commands, offset_ns: u64) {
        for (index, &id) in all.names.iter().enumerate() {
            let (Some(name), Some(queue)) = (self.numbers.get(id), self.queue_numbers.get(all.queue)) else { continue };
            let [launch, start, duration_ns, queued_ns, bytes] =
                [&all.launches_ns, &all.starts_ns, &all.durations_ns, &all.waits_ns, &all.bytes]
                    .map(|column| column.get(index).copied().unwrap_or(0));
            let [tid, run] = [&all.tids, &all.runs].map(|column| column.get(index).copied().unwrap_or(0));
            let [launch_ns, start_ns] = [launch, start].map(|time| time.saturating_add(offset_ns));
            let command = Command { name, queue, tid, launch_ns, start_ns, duration_ns, queued_ns, bytes };

            let command_type = &self.names[name as usize].command_type;
            let (work, end_ns) = (Work::of(command_type), start_ns.saturating_add(duration_ns));
            self.by_name.entry(name).or_default().add(&command);
            self.by_type.entry(command_type.clone()).or_default().add(&command);
            self.activity.add(work, start_ns, end_ns);
            if run != 0 {
                self.activity_by_run.entry(run).or_default().add(work, start_ns, end_ns);
            }
            self.shares.add(name, run, 1, duration_ns);
            if self.listed.len() == MAX_LISTED {
                self.off_timeline = self.off_timeline.saturating_add(1);
            } else if !self.is_lean || self.options.trace_queue {
                self.listed.push(command);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.calls.is_empty() && self.by_name.is_empty()
    }

    pub fn end_ns(&self) -> u64 {
        self.activity.all.end()
    }

    pub fn command_count(&self) -> u64 {
        self.by_type.values().map(|tally| tally.count).sum()
    }

    /// The longest come first.
    pub fn calls(&self) -> Vec<(&str, &Calls)> {
        let mut all: Vec<_> =
            self.calls.iter().map(|(&name, calls)| (&*self.names[name as usize].name, calls)).collect();
        all.sort_by_key(|(_, calls)| std::cmp::Reverse(calls.total_ns));
        all
    }

    /// A kernel goes by its name, and any other command by its type. The longest come first.
    pub fn commands(&self) -> Vec<(&Name, &Tally)> {
        let mut all: Vec<_> = self.by_name.iter().map(|(&name, tally)| (&self.names[name as usize], tally)).collect();
        all.sort_by_key(|(_, tally)| std::cmp::Reverse(tally.total_ns));
        all
    }

    /// In the order of their starts.
    pub fn listed(&self) -> Vec<&Command> {
        let mut all: Vec<_> = self.listed.iter().collect();
        all.sort_by_key(|command| command.start_ns);
        all
    }

    pub fn warnings(&self) -> Vec<Warning> {
        let no_inject =
            "with --no-inject there are only the host's times: no device times, kernel names, bytes or queues";
        let unfinished = format!(
            "{} OpenCL commands are left out, because the program had not waited for them when the recording ended",
            self.unfinished
        );
        let full =
            format!("the timeline is full, so {} OpenCL calls and commands are only in the totals", self.off_timeline);
        let late = "some OpenCL commands came too far out of order, so the device's working time is too short, and its idle time too long";
        let all = [
            (self.activity.all.has_cut, "commands_late", late.to_owned()),
            (self.options.no_inject, "host_only", no_inject.to_owned()),
            (
                self.failed > 0,
                "commands_failed",
                format!("{} OpenCL commands ended in an error, and have no times", self.failed),
            ),
            (self.unfinished > 0, "commands_unfinished", unfinished),
            (self.off_timeline > 0, "timeline_full", full),
        ];
        super::applying(all)
    }
}
