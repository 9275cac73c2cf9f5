//! The in-memory profile: the sum of the records of one or more recordings. Every report is made from a [`Profile`]
//! alone. Each collector's data has its own module.

pub mod batches;
pub mod bench;
pub mod category;
pub mod causal_waits;
pub mod collector_data;
mod coz;
pub mod files;
mod helper_frames;
mod interner;
mod interval_union;
pub mod memory;
mod merged_warnings;
mod modules;
pub mod neighbours;
pub mod off_cpu;
pub mod opencl;
pub mod opencl_status;
pub mod ranks;
pub mod relocation;
pub mod samples;
pub mod sharing;
pub mod trace;
pub mod tree;
pub mod wall_clock;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use rprofd_estimate::Analysis;
use rprofd_proto::v1::{Experiment, Module, Process, Warning, finished::Reason, record::Kind};

use self::{
    bench::{BenchItem, Runs},
    causal_waits::CausalWaits,
    collector_data::{CollectorData, Timing},
    interner::IdInterner,
    memory::Memory,
    off_cpu::OffCpu,
    opencl::OpenCl,
    relocation::Relocation,
    samples::Samples,
    trace::Trace,
};

/// Which individual events a profile keeps beside its totals. Such events take memory in proportion to the length of
/// the recording, so they are kept only for a format that shows them.
#[derive(Clone, Copy)]
pub struct Retention {
    /// Each command that ran on a device, and each call to the device's API.
    pub device_timeline: bool,
    pub memory_samples: bool,
    /// Each execution of a traced span.
    pub span_timeline: bool,
    /// The time of each CPU sample.
    pub sample_times: bool,
    /// The waits that were recorded one by one.
    pub wait_timeline: bool,
}

impl Retention {
    pub const TOTALS: Self = Self {
        device_timeline: false,
        memory_samples: false,
        span_timeline: false,
        sample_times: false,
        wait_timeline: false,
    };
    pub const ALL: Self = Self {
        device_timeline: true,
        memory_samples: true,
        span_timeline: true,
        sample_times: true,
        wait_timeline: true,
    };
}

/// Which part of a profile the text report shows.
#[derive(Default)]
pub struct View {
    /// The most rows of each table, in place of the table's own limit.
    pub top: Option<usize>,
    /// The one function to show, as the user has named it.
    pub focus: Option<String>,
}

#[derive(Default)]
pub struct Profile {
    pub view: View,
    /// The names of the collectors that were recording.
    collectors: BTreeSet<String>,
    pub samples: Samples,
    pub trace: Trace,
    pub opencl: OpenCl,
    pub runs: Runs,
    pub memory: Memory,
    pub off_cpu: OffCpu,
    /// Source files by path. The empty path holds the host's topology.
    pub attachments: BTreeMap<String, Vec<u8>>,
    /// The causal estimates.
    pub analysis: Analysis,
    pub causal_waits: CausalWaits,
    pub experiments: Vec<Experiment>,
    pub processes: Vec<Process>,
    /// By name.
    modules: BTreeMap<String, Module>,
    pub started_unix_ns: u64,
    pub elapsed_ns: u64,
    /// Whether the last recording began at the program's first instruction.
    is_launched: bool,
    /// When the recording that is being read began, on the profile's clock.
    offset_ns: u64,
    /// Why the last recording ended. `None` if the recording was cut short.
    pub ending: Option<Reason>,
    /// Lost events by cause, over all closed recordings.
    pub lost: BTreeMap<String, u64>,
    /// Lost events by cause, in the recording that is being read.
    lost_in_recording: BTreeMap<String, u64>,
    warnings: Vec<Warning>,
    /// Candidates are identified by name and by whether they are inclusive.
    candidate_ids: IdInterner<(String, bool)>,
    /// Progress points are identified by name and kind.
    point_ids: IdInterner<(String, i32)>,
}

impl Profile {
    pub fn new(retention: Retention) -> Self {
        let mut profile = Self::default();
        profile.opencl.keeps_timeline = retention.device_timeline;
        profile.memory.keeps_samples = retention.memory_samples;
        profile.trace.keeps_timeline = retention.span_timeline;
        profile.samples.keeps_times = retention.sample_times;
        profile.off_cpu.keeps_timeline = retention.wait_timeline;
        profile
    }

    /// Returns the data of each collector, in the order in which reports give their warnings and rows.
    fn collector_data(&self) -> impl Iterator<Item = &dyn CollectorData> {
        [&self.samples as &dyn CollectorData, &self.trace, &self.opencl, &self.memory, &self.off_cpu].into_iter()
    }

    /// Adds the next record of the recording that is being read.
    pub fn add(&mut self, mut record: Kind) {
        helper_frames::rename_in(&mut record);
        // The causal analysis sees only profile ids, and each candidate and progress point only once.
        let is_for_analysis = match &mut record {
            Kind::Candidate(candidate) => {
                self.candidate_ids.define(&mut candidate.id, (candidate.name.clone(), candidate.inclusive))
            }
            Kind::Point(point) => self.point_ids.define(&mut point.id, (point.name.clone(), point.kind)),
            Kind::Experiment(experiment) => {
                experiment.candidate = self.candidate_ids.translate(experiment.candidate);
                for requests in &mut experiment.requests {
                    requests.point = self.point_ids.translate(requests.point);
                }
                for measurement in &mut experiment.measurements {
                    measurement.point = self.point_ids.translate(measurement.point);
                }
                true
            }
            Kind::Activity(activity) => {
                activity.candidate_cpu_ns = self.candidate_ids.translate_keys(&activity.candidate_cpu_ns);
                for wait in &mut activity.own_waits {
                    wait.candidate = self.candidate_ids.translate(wait.candidate);
                }
                for wait in &mut activity.lock_waits {
                    wait.holder_ns = self.candidate_ids.translate_keys(&wait.holder_ns);
                }
                activity.point_visits = self.point_ids.translate_keys(&activity.point_visits);
                true
            }
            _ => false,
        };
        if is_for_analysis {
            self.analysis.add(&record);
        }
        match record {
            Kind::Started(started) => {
                if self.started_unix_ns == 0 {
                    self.started_unix_ns = started.unix_time_ns;
                }
                self.is_launched = started.launched;
                self.runs.start_recording();
                // In the profile format, an empty list stands for the causal collector.
                if started.collectors.is_empty() {
                    self.collectors.insert("causal".to_owned());
                }
                self.collectors.extend(started.collectors);
            }
            Kind::Samples(samples) => self.samples.add(samples, self.offset_ns),
            Kind::Trace(trace) => self.trace.add(trace, self.offset_ns, &mut self.runs),
            Kind::Opencl(opencl) => self.opencl.add(opencl, self.offset_ns, &mut self.runs),
            Kind::Memory(memory) => self.memory.add(memory, self.offset_ns),
            Kind::OffCpu(off_cpu) => self.off_cpu.add(off_cpu, self.offset_ns),
            Kind::Attachment(file) => {
                self.attachments.insert(file.path, file.content);
            }
            Kind::Run(run) => self.runs.add(run),
            Kind::Finished(finished) => {
                self.ending = Some(finished.reason());
                self.elapsed_ns = self.elapsed_ns.max(self.offset_ns.saturating_add(finished.elapsed_ns));
            }
            Kind::Warning(warning) => self.warnings.push(warning),
            Kind::Process(process) => self.processes.push(process),
            Kind::Module(module) => {
                self.modules.insert(module.name.clone(), module);
            }
            Kind::Lost(lost) => self.lost_in_recording = lost.events,
            // The analysis has summed the histograms of requests.
            Kind::Experiment(experiment) => self.experiments.push(Experiment { requests: Vec::new(), ..experiment }),
            // The search for a progress point goes on after a warning that it has failed.
            Kind::Point(_) => self.warnings.retain(|warning| warning.kind != "no_progress_point"),
            Kind::Activity(activity) => self.causal_waits.add(activity),
            Kind::Candidate(_) => {}
        }
    }

    pub fn has_collector(&self, collector: &str) -> bool {
        self.collectors.contains(collector)
    }

    /// Whether the last recording covers a program from its start to its exit.
    pub fn is_whole_run(&self) -> bool {
        self.is_launched && self.ending == Some(Reason::TargetsExited)
    }

    pub fn has_spans(&self) -> bool {
        self.has_collector("trace") || self.has_collector("kokkos")
    }

    /// Whether a collector that has stacks was recording.
    pub fn has_stacks(&self) -> bool {
        self.has_spans() || self.has_collector("sample") || self.has_collector("off_cpu")
    }

    pub fn has_measurements(&self) -> bool {
        !self.experiments.is_empty()
            || !self.runs.durations.is_empty()
            || self.collector_data().any(|data| !data.is_empty())
    }

    /// Returns the rows of a benchmark's report, with the rows of a category together.
    pub fn bench_items(&self) -> Vec<BenchItem<'_>> {
        self.collector_data().flat_map(|data| data.bench_items(&self.runs)).collect()
    }

    /// Returns everything that the collectors timed, for comparison with another profile.
    pub fn timings(&self) -> Vec<Timing<'_>> {
        self.collector_data().flat_map(|data| data.timings()).collect()
    }

    /// Completes a recording after its last record. `path` names the recording in the warning that it was cut short.
    pub fn close(&mut self, path: &Path) {
        self.analysis.finish();
        let last_event_ns = self.collector_data().map(|data| data.end_ns()).max().unwrap_or(0);
        self.elapsed_ns = self.elapsed_ns.max((self.analysis.seconds() * 1e9) as u64).max(last_event_ns);
        // Reports always list this cause, even with a count of zero.
        self.lost.entry("ring_full".to_owned()).or_default();
        for (cause, count) in std::mem::take(&mut self.lost_in_recording) {
            let total = self.lost.entry(cause).or_default();
            *total = total.saturating_add(count);
        }
        if self.ending.is_none() {
            self.warnings
                .push(Warning::new("cut_short", format!("{} was cut short; this is what it holds", path.display())));
        }
    }

    /// Returns the warnings that were recorded, followed by the warnings that the data gives rise to.
    pub fn warnings(&self) -> Vec<Warning> {
        let losses = self.lost.iter().filter(|(_, count)| **count > 0);
        let losses =
            losses.map(|(cause, count)| Warning::new("events_lost", format!("{count} events were lost ({cause})")));
        let causal = if self.has_collector("causal") { self.analysis.warnings() } else { Vec::new() };
        let from_collectors = self.collector_data().flat_map(|data| data.warnings(&self.collectors));
        let from_collectors = from_collectors.chain(self.missing_symbols_warnings());
        let mut seen = BTreeSet::new();
        let all = self.warnings.iter().cloned().chain(causal).chain(from_collectors).chain(losses);
        all.filter(|warning| seen.insert(warning.message.clone())).collect()
    }
}

/// Rewrites a record from one of several hosts, so that the record can join the other hosts' in one profile.
pub fn relocate(record: &mut Kind, relocation: &Relocation) {
    if relocation.host.is_empty() {
        return;
    }
    match record {
        Kind::Finished(finished) => relocation.times([&mut finished.elapsed_ns]),
        Kind::Warning(warning) => warning.message = format!("{}: {}", relocation.host, warning.message),
        Kind::Process(process) => {
            relocation.pids([&mut process.pid]);
            if process.host.is_empty() {
                process.host = relocation.host.clone();
            }
        }
        Kind::Samples(record) => samples::relocate(record, relocation),
        Kind::Trace(record) => trace::relocate(record, relocation),
        Kind::Opencl(record) => opencl::relocate(record, relocation),
        Kind::Memory(record) => memory::relocate(record, relocation),
        Kind::OffCpu(record) => off_cpu::relocate(record, relocation),
        _ => {}
    }
}
