//! What the records of one or more recordings add up to. Every report is made from this alone.

pub mod bench;
mod busy;
mod coz;
pub mod files;
pub mod memory;
mod numbering;
pub mod opencl;
pub mod ranks;
pub mod relocation;
pub mod samples;
pub mod sharing;
pub mod trace;
pub mod tree;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use rprofd_estimate::Analysis;
use rprofd_proto::v1::{Experiment, Process, Warning, finished::Reason, record::Kind};

use self::{bench::Runs, memory::Memory, numbering::Numbering, opencl::OpenCl, samples::Samples, trace::Trace};

#[derive(Default)]
pub struct Profile {
    collectors: BTreeSet<String>,
    pub samples: Samples,
    pub trace: Trace,
    pub opencl: OpenCl,
    pub runs: Runs,
    pub memory: Memory,
    /// Source files by their paths, and the topology by an empty one.
    pub attachments: BTreeMap<String, Vec<u8>>,
    pub analysis: Analysis,
    pub experiments: Vec<Experiment>,
    pub processes: Vec<Process>,
    pub started_unix_ns: u64,
    pub elapsed_ns: u64,
    is_launched: bool,
    /// When the present recording began.
    offset_ns: u64,
    /// Why the last recording ended, if it ended in order.
    pub ending: Option<Reason>,
    pub lost: BTreeMap<String, u64>,
    lost_in_recording: BTreeMap<String, u64>,
    warnings: Vec<Warning>,
    candidates: Numbering<(String, bool)>,
    points: Numbering<(String, i32)>,
}

impl Profile {
    pub fn add(&mut self, mut record: Kind) {
        self.runs.renumber(&mut record);
        let is_news = match &mut record {
            Kind::Candidate(candidate) => {
                self.candidates.define(&mut candidate.id, (candidate.name.clone(), candidate.inclusive))
            }
            Kind::Point(point) => self.points.define(&mut point.id, (point.name.clone(), point.kind)),
            Kind::Experiment(experiment) => {
                experiment.candidate = self.candidates.of(experiment.candidate);
                experiment
                    .measurements
                    .iter_mut()
                    .for_each(|measurement| measurement.point = self.points.of(measurement.point));
                true
            }
            Kind::Activity(activity) => {
                activity.candidate_cpu_ns = self.candidates.of_keys(&activity.candidate_cpu_ns);
                activity.point_visits = self.points.of_keys(&activity.point_visits);
                true
            }
            _ => false,
        };
        if is_news {
            self.analysis.add(&record);
        }
        match record {
            Kind::Started(started) => {
                (self.started_unix_ns, self.is_launched) = (started.unix_time_ns, started.launched);
                self.collectors.extend(started.collectors.is_empty().then(|| "causal".to_owned()));
                self.collectors.extend(started.collectors);
            }
            Kind::Samples(samples) => self.samples.add(samples, self.offset_ns),
            Kind::Trace(trace) => self.trace.add(trace, self.offset_ns),
            Kind::Opencl(opencl) => self.opencl.add(opencl, self.offset_ns),
            Kind::Memory(memory) => self.memory.add(memory, self.offset_ns),
            Kind::Attachment(file) => drop(self.attachments.insert(file.path, file.content)),
            Kind::Run(run) => self.runs.add(run),
            Kind::Finished(finished) => {
                (self.ending, self.elapsed_ns) =
                    (Some(finished.reason()), self.elapsed_ns.max(self.offset_ns.saturating_add(finished.elapsed_ns)))
            }
            Kind::Warning(warning) => self.warnings.push(warning),
            Kind::Process(process) => self.processes.push(process),
            Kind::Lost(lost) => self.lost_in_recording = lost.events,
            Kind::Experiment(experiment) => self.experiments.push(experiment),
            Kind::Candidate(_) | Kind::Point(_) | Kind::Activity(_) => {}
        }
    }

    pub fn has(&self, collector: &str) -> bool {
        self.collectors.contains(collector)
    }

    /// Whether it covers a program from its start to its exit.
    pub fn is_whole_run(&self) -> bool {
        self.is_launched && self.ending == Some(Reason::TargetsExited)
    }

    pub fn has_spans(&self) -> bool {
        self.has("trace") || self.has("kokkos")
    }

    pub fn has_measurements(&self) -> bool {
        !self.experiments.is_empty()
            || self.samples.total() > 0
            || !self.trace.spans.is_empty()
            || !self.opencl.is_empty()
            || self.memory.total() > 0
            || !self.runs.durations.is_empty()
    }

    /// Call after the last record from `path`.
    pub fn close(&mut self, path: &Path) {
        self.analysis.finish();
        self.elapsed_ns = self
            .elapsed_ns
            .max((self.analysis.seconds() * 1e9) as u64)
            .max(self.samples.end_ns)
            .max(self.trace.end_ns)
            .max(self.opencl.end_ns());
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

    pub fn warnings(&self) -> Vec<Warning> {
        let losses = self.lost.iter().filter(|(_, count)| **count > 0);
        let losses =
            losses.map(|(cause, count)| Warning::new("events_lost", format!("{count} events were lost ({cause})")));
        let causal = if self.has("causal") { self.analysis.warnings() } else { Vec::new() };
        let idle = (self.has("sample") && !self.has("causal") && self.samples.total() == 0)
            .then(|| Warning::new("no_samples", "there are no samples: the target did not run, or too briefly"));
        let traced = self.trace.warnings(self.has("trace"));
        self.warnings
            .iter()
            .cloned()
            .chain(causal)
            .chain(idle)
            .chain(traced)
            .chain(self.opencl.warnings())
            .chain(self.memory.warnings())
            .chain(losses)
            .collect()
    }
}

/// The warnings, each given by whether it applies, its kind and its message, that do apply.
fn applying<const N: usize>(all: [(bool, &str, String); N]) -> Vec<Warning> {
    all.into_iter().filter(|(applies, ..)| *applies).map(|(_, kind, message)| Warning::new(kind, message)).collect()
}
