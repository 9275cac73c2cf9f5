//! The OpenCL data of a profile: API calls on the host, and commands on the device. The totals take bounded memory,
//! however many calls and commands there are.

use std::collections::{BTreeMap, BTreeSet};

use rprofd_estimate::Histogram;
use rprofd_proto::v1::{
    self, OpenClOptions, Warning,
    open_cl::{Calls, Commands, Name, Queue},
};

use super::{
    batches::Batches,
    bench::{BenchItem, RunTotals, Runs},
    category::Category,
    collector_data::{CollectorData, Timing, applicable_warnings},
    interner::IdInterner,
    interval_union::IntervalUnion,
    relocation::Relocation,
    trace::Slice,
};

const BENCH_CALLS: Category = Category { key: "opencl_call", heading: "OpenCL calls, on the host" };
const BENCH_COMMANDS: Category = Category { key: "opencl_command", heading: "OpenCL commands, on the device" };
const BENCH_DEVICE: Category = Category { key: "opencl_device", heading: "The device" };
const COMPARED_CALLS: Category = Category { heading: "Mean of each OpenCL call", ..BENCH_CALLS };
const COMPARED_COMMANDS: Category = Category { heading: "Median of each OpenCL command", ..BENCH_COMMANDS };

/// How many individual commands are kept. Further commands count only in the totals.
const MAX_TIMELINE_COMMANDS: usize = 1_000_000;
/// The histogram of durations keeps this many leading bits of each, so a median is exact to within 0.05%.
const HISTOGRAM_BITS: u32 = 12;

/// What a command makes the device do.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub enum CommandClass {
    ToDevice,
    ToHost,
    Compute,
    /// Copies and fills, which either stay on one side or do not say in which direction they move data.
    Other,
}

impl CommandClass {
    /// Classifies a command type such as `NDRANGE_KERNEL`.
    pub fn of(command_type: &str) -> Self {
        let has_word = |word| command_type.split('_').any(|part| part == word);
        if has_word("KERNEL") || has_word("TASK") {
            Self::Compute
        } else if has_word("WRITE") || has_word("UNMAP") {
            Self::ToDevice
        } else if has_word("READ") || has_word("MAP") {
            Self::ToHost
        } else {
            Self::Other
        }
    }
}

/// The time during which any command was running, and the same for each class of command.
#[derive(Default)]
pub struct DeviceActivity {
    all: IntervalUnion,
    by_class: [IntervalUnion; 4],
}

impl DeviceActivity {
    fn add(&mut self, class: CommandClass, start: u64, end: u64) {
        self.all.add(start, end);
        self.by_class[class as usize].add(start, end);
    }

    /// Returns how the device's time divides up, as labelled nanoseconds. The total comes first.
    pub fn times(&self) -> [(&'static str, u64); 7] {
        let (total, working) = (self.all.span_ns(), self.all.covered_ns());
        let [to_device, to_host, compute, other] = self.by_class.each_ref().map(IntervalUnion::covered_ns);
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

/// The statistics of all the commands of one name, or of one type.
#[derive(Default)]
pub struct CommandStatistics {
    pub count: u64,
    pub total_ns: u64,
    pub min_ns: u64,
    pub max_ns: u64,
    pub queued_ns: u64,
    pub bytes: u64,
    /// The number of commands by duration, rounded down to [`HISTOGRAM_BITS`] leading bits.
    histogram: BTreeMap<u64, u64>,
    batches: Batches,
}

impl CommandStatistics {
    fn add(&mut self, command: &Command) {
        let ns = command.duration_ns;
        self.min_ns = if self.count == 0 { ns } else { self.min_ns.min(ns) };
        self.max_ns = self.max_ns.max(ns);
        self.count += 1;
        self.batches.add(ns as f64, 1.0);
        for (sum, amount) in
            [(&mut self.total_ns, ns), (&mut self.queued_ns, command.queued_ns), (&mut self.bytes, command.bytes)]
        {
            *sum = sum.saturating_add(amount);
        }
        let dropped_bits = (u64::BITS - ns.leading_zeros()).saturating_sub(HISTOGRAM_BITS);
        *self.histogram.entry(ns >> dropped_bits << dropped_bits).or_default() += 1;
    }

    pub fn histogram(&self) -> Histogram {
        self.histogram.iter().map(|(&ns, &count)| (ns, count)).collect()
    }

    /// Returns the 50th, 90th and 99th percentile, which are more exact than those of [`Self::histogram`].
    pub fn percentiles(&self) -> [u64; 3] {
        let at = |percent: u64| self.nth_shortest_ns((self.count * percent).div_ceil(100).saturating_sub(1));
        [self.median_ns(), at(90), at(99)]
    }

    pub fn median_ns(&self) -> u64 {
        self.nth_shortest_ns(self.count.saturating_sub(1) / 2).midpoint(self.nth_shortest_ns(self.count / 2))
    }

    /// Returns the rounded duration at position `n`, from zero, in the sorted durations.
    fn nth_shortest_ns(&self, n: u64) -> u64 {
        let mut seen = 0;
        for (&ns, &count) in &self.histogram {
            seen += count;
            if seen > n {
                return ns.max(self.min_ns);
            }
        }
        0
    }

    pub fn bytes_per_second(&self) -> Option<f64> {
        (self.bytes > 0 && self.total_ns > 0).then(|| self.bytes as f64 * 1e9 / self.total_ns as f64)
    }
}

/// Returns the mean duration of the calls, or `None` if no call was seen to return.
pub fn mean_ns(calls: &Calls) -> Option<u64> {
    calls.total_ns.checked_div(calls.timed)
}

/// Returns the durations of the calls. A profile of an early release has none.
pub fn call_histogram(calls: &Calls) -> Histogram {
    calls.histogram.iter().map(|(&ns, &count)| (ns, count)).collect()
}

pub fn error_count(calls: &Calls) -> u64 {
    calls.errors.values().fold(0, |sum, &count| sum.saturating_add(count))
}

/// One command that ran on a device.
#[derive(Clone, Copy)]
pub struct Command {
    /// An index into [`OpenCl::names`].
    pub name: u32,
    /// An index into [`OpenCl::queues`].
    pub queue: u32,
    /// The thread that enqueued the command.
    pub tid: u32,
    /// When the command was enqueued.
    pub launch_ns: u64,
    pub start_ns: u64,
    pub duration_ns: u64,
    pub queued_ns: u64,
    pub bytes: u64,
}

#[derive(Default)]
pub struct OpenCl {
    pub options: OpenClOptions,
    /// Whether individual calls and commands are kept. With `options.trace_queue`, the commands are kept regardless.
    pub keeps_timeline: bool,
    /// The names of API functions, kernels and command types, indexed by profile id.
    pub names: Vec<Name>,
    name_ids: IdInterner<(String, String)>,
    pub queues: Vec<Queue>,
    /// Queues of different recordings are never merged, so the key of a queue is its own index.
    queue_ids: IdInterner<usize>,
    /// The totals of each API function, by name id.
    calls: BTreeMap<u32, Calls>,
    /// By the name of the API function.
    call_batches: BTreeMap<String, Batches>,
    /// The statistics of commands, by name id.
    by_name: BTreeMap<u32, CommandStatistics>,
    pub by_type: BTreeMap<String, CommandStatistics>,
    pub activity: DeviceActivity,
    pub activity_by_run: BTreeMap<u32, DeviceActivity>,
    /// The totals of calls and commands in each run of a benchmark, by name id.
    pub run_totals: RunTotals,
    /// The individual calls, by process and thread. The `span` of a slice is the name id of the function.
    pub threads: BTreeMap<(u32, u32), Vec<Slice>>,
    timeline_commands: Vec<Command>,
    /// How many calls and commands are only in the totals, because a timeline was full.
    off_timeline: u64,
    pub failed: u64,
    pub unfinished: u64,
}

impl OpenCl {
    /// Adds a record from a recording that began at `offset_ns` on the profile's clock.
    pub fn add(&mut self, mut record: v1::OpenCl, offset_ns: u64, runs: &mut Runs) {
        let command_runs = record.commands.iter_mut().flat_map(|commands| &mut commands.runs);
        for run in record.calls.iter_mut().map(|calls| &mut calls.run).chain(command_runs) {
            runs.renumber(run);
        }
        if let Some(options) = record.options {
            self.options.no_inject = options.no_inject && self.by_name.is_empty();
            self.options.trace_queue |= options.trace_queue;
        }
        for mut name in record.names {
            if self.name_ids.define(&mut name.id, (name.name.clone(), name.command_type.clone())) {
                self.names.push(name);
            }
        }
        for mut queue in record.queues {
            self.queue_ids.define(&mut queue.id, self.queues.len());
            self.queues.push(queue);
        }
        record.calls.into_iter().for_each(|calls| self.add_calls(calls));
        record.commands.iter().for_each(|commands| self.add_commands(commands, offset_ns));
        for thread in record.threads.into_iter().filter(|_| self.keeps_timeline) {
            let slices = self.threads.entry((thread.pid, thread.tid)).or_default();
            for ((id, start), duration) in thread.names.into_iter().zip(thread.starts_ns).zip(thread.durations_ns) {
                slices.extend(
                    self.name_ids.get(id).map(|name| Slice::new(name, start.saturating_add(offset_ns), duration)),
                );
            }
        }
        self.off_timeline = self.off_timeline.saturating_add(record.off_timeline);
        self.failed = self.failed.saturating_add(record.failed);
        self.unfinished = self.unfinished.saturating_add(record.unfinished);
    }

    fn add_calls(&mut self, calls: Calls) {
        let Some(name) = self.name_ids.get(calls.name) else { return };
        self.run_totals.add(name, calls.run, calls.count, calls.total_ns);
        let all = self.calls.entry(name).or_default();
        for (ns, count) in call_histogram(&calls).buckets() {
            all.histogram.entry(ns).and_modify(|sum| *sum = sum.saturating_add(count)).or_insert(count);
        }
        if calls.timed > 0 {
            let batches = self.call_batches.entry(self.names[name as usize].name.clone()).or_default();
            batches.add(calls.total_ns as f64, calls.timed as f64);
            all.min_ns = if all.timed == 0 { calls.min_ns } else { all.min_ns.min(calls.min_ns) };
        }
        all.max_ns = all.max_ns.max(calls.max_ns);
        for (sum, amount) in
            [(&mut all.count, calls.count), (&mut all.timed, calls.timed), (&mut all.total_ns, calls.total_ns)]
        {
            *sum = sum.saturating_add(amount);
        }
        for (status, count) in calls.errors {
            all.errors.entry(status).and_modify(|sum| *sum = sum.saturating_add(count)).or_insert(count);
        }
    }

    fn add_commands(&mut self, all: &Commands, offset_ns: u64) {
        for (index, &id) in all.names.iter().enumerate() {
            let (Some(name), Some(queue)) = (self.name_ids.get(id), self.queue_ids.get(all.queue)) else { continue };
            let [launch, start, duration_ns, queued_ns, bytes] =
                [&all.launches_ns, &all.starts_ns, &all.durations_ns, &all.waits_ns, &all.bytes]
                    .map(|column| column.get(index).copied().unwrap_or(0));
            let [tid, run] = [&all.tids, &all.runs].map(|column| column.get(index).copied().unwrap_or(0));
            let [launch_ns, start_ns] = [launch, start].map(|time| time.saturating_add(offset_ns));
            let command = Command { name, queue, tid, launch_ns, start_ns, duration_ns, queued_ns, bytes };

            let command_type = &self.names[name as usize].command_type;
            let (class, end_ns) = (CommandClass::of(command_type), start_ns.saturating_add(duration_ns));
            self.by_name.entry(name).or_default().add(&command);
            match self.by_type.get_mut(command_type) {
                Some(statistics) => statistics.add(&command),
                None => self.by_type.entry(command_type.clone()).or_default().add(&command),
            }
            self.activity.add(class, start_ns, end_ns);
            if run != 0 {
                self.activity_by_run.entry(run).or_default().add(class, start_ns, end_ns);
            }
            self.run_totals.add(name, run, 1, duration_ns);
            if self.timeline_commands.len() == MAX_TIMELINE_COMMANDS {
                self.off_timeline = self.off_timeline.saturating_add(1);
            } else if self.keeps_timeline || self.options.trace_queue {
                self.timeline_commands.push(command);
            }
        }
    }

    pub fn command_count(&self) -> u64 {
        self.by_type.values().map(|statistics| statistics.count).sum()
    }

    /// Returns the totals of each API function, with the longest total time first.
    pub fn calls(&self) -> Vec<(&str, &Calls)> {
        let mut all: Vec<_> =
            self.calls.iter().map(|(&name, calls)| (&*self.names[name as usize].name, calls)).collect();
        all.sort_by_key(|(_, calls)| std::cmp::Reverse(calls.total_ns));
        all
    }

    /// Returns the statistics of each kernel, and of each other type of command, with the longest total time first.
    pub fn commands(&self) -> Vec<(&Name, &CommandStatistics)> {
        let mut all: Vec<_> =
            self.by_name.iter().map(|(&name, statistics)| (&self.names[name as usize], statistics)).collect();
        all.sort_by_key(|(_, statistics)| std::cmp::Reverse(statistics.total_ns));
        all
    }

    /// Returns the individual commands that were kept, in the order in which they started.
    pub fn commands_by_start(&self) -> Vec<&Command> {
        let mut all: Vec<_> = self.timeline_commands.iter().collect();
        all.sort_by_key(|command| command.start_ns);
        all
    }
}

impl CollectorData for OpenCl {
    fn is_empty(&self) -> bool {
        self.calls.is_empty() && self.by_name.is_empty()
    }

    fn end_ns(&self) -> u64 {
        self.activity.all.end()
    }

    fn bench_items(&self, runs: &Runs) -> Vec<BenchItem<'_>> {
        let mut items = self.run_totals.items(runs, |id| {
            let name = &self.names[id as usize];
            (if name.command_type.is_empty() { BENCH_CALLS } else { BENCH_COMMANDS }, name.name.as_str())
        });
        for (index, (name, _)) in self.activity.times().into_iter().enumerate() {
            let in_run = |run: u32| self.activity_by_run.get(&run).map_or(0, |activity| activity.times()[index].1);
            if let Some(ns) = runs.statistics(in_run).filter(|ns| ns.max > 0.0) {
                items.push(BenchItem { category: BENCH_DEVICE, name, count: None, ns });
            }
        }
        items
    }

    fn timings(&self) -> Vec<Timing<'_>> {
        let calls = self.calls().into_iter().map(|(name, calls)| Timing {
            category: COMPARED_CALLS,
            name,
            total_ns: calls.total_ns,
            count: calls.timed,
            histogram: call_histogram(calls),
            error: self.call_batches.get(name).and_then(Batches::error),
        });
        let commands = self.commands().into_iter().map(|(name, statistics)| Timing {
            category: COMPARED_COMMANDS,
            name: &name.name,
            total_ns: statistics.median_ns(),
            count: 1,
            histogram: statistics.histogram(),
            error: statistics.batches.error(),
        });
        calls.chain(commands).collect()
    }

    fn warnings(&self, _collectors: &BTreeSet<String>) -> Vec<Warning> {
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
            (self.activity.all.has_truncated, "commands_late", late.to_owned()),
            (self.options.no_inject, "host_only", no_inject.to_owned()),
            (
                self.failed > 0,
                "commands_failed",
                format!("{} OpenCL commands ended in an error, and have no times", self.failed),
            ),
            (self.unfinished > 0, "commands_unfinished", unfinished),
            (self.off_timeline > 0, "timeline_full", full),
        ];
        applicable_warnings(all)
    }
}

/// Rewrites the ids, PIDs and times of a record from one of several hosts.
pub fn relocate(record: &mut v1::OpenCl, relocation: &Relocation) {
    relocation.ids(record.names.iter_mut().map(|name| &mut name.id));
    relocation.ids(record.calls.iter_mut().map(|calls| &mut calls.name));
    for queue in &mut record.queues {
        relocation.ids([&mut queue.id]);
        relocation.pids([&mut queue.pid]);
    }
    for thread in &mut record.threads {
        relocation.pids([&mut thread.pid, &mut thread.tid]);
        relocation.ids(&mut thread.names);
        relocation.times(&mut thread.starts_ns);
    }
    for commands in &mut record.commands {
        relocation.pids(&mut commands.tids);
        relocation.ids(commands.names.iter_mut().chain([&mut commands.queue]));
        relocation.times(commands.launches_ns.iter_mut().chain(&mut commands.starts_ns));
    }
}
