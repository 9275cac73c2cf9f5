//! Writes the profiles of a synthetic MPI job: one file for each rank, with CPU samples and traced spans.

use std::{
    fs::File,
    io::BufWriter,
    path::{Path, PathBuf},
};

use rprofd_proto::{
    file::Writer,
    v1::{record::Kind, *},
};

const SECOND: u64 = 1_000_000_000;
const FUNCTIONS: u32 = 300;
/// The distinct stacks, which are up to seven frames deep.
const STACKS: u32 = 1000;
const SPANS: u32 = 100;

pub struct Job {
    pub ranks: u32,
    pub ranks_per_host: u32,
    pub seconds: u64,
    /// The number of samples, and also of spans on the timeline, in each second of each rank.
    pub events_per_second: u64,
}

impl Job {
    /// The time that `rank` spends in each span in each second. The last rank is the slowest.
    pub fn span_ns(rank: u32) -> u64 {
        1_000_000 + u64::from(rank)
    }

    /// Writes the files into `folder`, and returns their paths.
    pub fn write(&self, folder: &Path) -> Vec<PathBuf> {
        let write_rank = |rank: u32| {
            let path = folder.join(format!("profile.{rank}.rprof"));
            let mut writer = Writer::new(BufWriter::new(File::create(&path).unwrap())).unwrap();
            let events = (0..self.seconds).flat_map(|second| self.events(rank, second));
            let finished = Kind::Finished(Finished { elapsed_ns: self.seconds * SECOND, ..Default::default() });
            for record in self.definitions(rank).into_iter().chain(events).chain([finished]) {
                writer.write(&record.into()).unwrap();
            }
            path
        };
        (0..self.ranks).map(write_rank).collect()
    }

    /// The same PIDs occur on every host.
    fn pid(&self, rank: u32) -> u32 {
        1000 + rank % self.ranks_per_host
    }

    fn definitions(&self, rank: u32) -> [Kind; 5] {
        let name = |id: u32| format!("hydro::kernel_{id}");
        let function = |id| samples::Function { id, name: name(id), module: "hydro".into(), file: "hydro.cpp".into() };
        let stack = |id| samples::Stack { id, caller: id / 3, function: 1 + id % FUNCTIONS, line: id };
        [
            Kind::Started(Started {
                unix_time_ns: SECOND + 1000 * u64::from(rank),
                host: format!("node{}", rank / self.ranks_per_host),
                collectors: vec!["sample".into(), "trace".into()],
                ..Default::default()
            }),
            Kind::Warning(Warning::new("no_debug_info", "libmpi.so has no debug info")),
            Kind::Process(Process {
                pid: self.pid(rank),
                command: "hydro".into(),
                rank: Some(rank),
                ..Default::default()
            }),
            Kind::Samples(Samples {
                functions: (1..=FUNCTIONS).map(function).collect(),
                stacks: (1..=STACKS).map(stack).collect(),
                ..Default::default()
            }),
            Kind::Trace(Trace {
                spans: (1..=SPANS)
                    .map(|id| trace::Span { id, name: name(id), label: name(id), ..Default::default() })
                    .collect(),
                nodes: (1..=SPANS).map(|id| trace::Node { id, parent: id / 3, span: id }).collect(),
                ..Default::default()
            }),
        ]
    }

    fn events(&self, rank: u32, second: u64) -> [Kind; 2] {
        let (pid, count, ns) = (self.pid(rank), self.events_per_second, Self::span_ns(rank));
        let numbers = second * count..(second + 1) * count;
        let times: Vec<u64> = numbers.clone().map(|number| number * SECOND / count).collect();
        let ids = |most: u32| numbers.clone().map(|number| 1 + number as u32 % most).collect();
        let lengths = vec![SECOND / count; times.len()];
        let thread =
            samples::Thread { pid, tid: pid, stacks: ids(STACKS), times_ns: times.clone(), cpu_ns: lengths.clone() };
        let timeline =
            trace::Timeline { pid, thread: pid.into(), spans: ids(SPANS), starts_ns: times, durations_ns: lengths };
        let tally =
            |node| trace::Tally { pid, node, count: 1, timed: 1, total_ns: ns, self_ns: ns, ..Default::default() };
        [
            Kind::Samples(Samples { threads: vec![thread], ..Default::default() }),
            Kind::Trace(Trace {
                tallies: (1..=SPANS).map(tally).collect(),
                timelines: vec![timeline],
                ..Default::default()
            }),
        ]
    }
}
