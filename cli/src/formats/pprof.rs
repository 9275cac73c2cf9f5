//! The gzipped protobuf format of pprof. The file holds the CPU samples or, in a profile without sampling, the calls
//! and self time of each call tree node. A profile with waits gives the samples, the waits and their sum.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use indexmap::IndexSet;
use prost::Message;

use super::{Format, Renderer, require_data};
use crate::profile::{Profile, Retention, wall_clock::WeightedStack};

pub const FORMAT: Format = Format {
    name: "pprof",
    help: "For `go tool pprof`",
    retention: Retention::TOTALS,
    check: |profile| require_data(profile.has_stacks(), "--off-cpu, --sample, --trace or --kokkos"),
    renderer: Renderer::File(render),
};

/// The names and units of the values in a profile with waits. pprof shows the last by default.
const WALL_CLOCK_TYPES: [(&str, &str); 5] = [
    ("samples", "count"),
    ("cpu", "nanoseconds"),
    ("waits", "count"),
    ("off_cpu", "nanoseconds"),
    ("wall", "nanoseconds"),
];

/// The message `Profile` of pprof. In all the messages that it contains, a string is an index into `strings`.
#[derive(Message)]
struct File {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(uint64, tag = "9")]
    time_ns: u64,
    #[prost(uint64, tag = "10")]
    duration_ns: u64,
}

/// The name and unit of one of a sample's values.
#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    /// The location ids of the stack, innermost first.
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    values: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Clone, Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    text: u64,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(uint32, tag = "2")]
    line: u32,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    file: u64,
}

#[derive(Default)]
struct Builder {
    file: File,
    strings: IndexSet<String>,
    /// The function index and line of each location. A location's id is its index plus one.
    locations: IndexSet<(u32, u32)>,
}

impl Builder {
    /// Returns the index of `text` in the string table.
    fn intern(&mut self, text: &str) -> u64 {
        self.strings.insert_full(text.to_owned()).0 as u64
    }

    /// Returns the file, with the tables of strings and locations filled in.
    fn finish(self) -> File {
        let location = |(id, (function, line)): (u64, (u32, u32))| Location {
            id,
            lines: vec![Line { function: u64::from(function) + 1, line }],
        };
        let locations = (1..).zip(self.locations).map(location).collect();
        File { strings: self.strings.into_iter().collect(), locations, ..self.file }
    }

    /// Adds a function. Function ids count from one, in the order of the calls.
    fn add_function(&mut self, name: &str, file: &str) {
        let function =
            Function { id: self.file.functions.len() as u64 + 1, name: self.intern(name), file: self.intern(file) };
        self.file.functions.push(function);
    }

    /// Adds a sample whose `frames` are (function index, line), innermost first.
    fn add_sample(&mut self, frames: impl Iterator<Item = (u32, u32)>, values: &[u64], pid: u32, rank: Option<u32>) {
        let locations = frames.map(|frame| self.locations.insert_full(frame).0 as u64 + 1).collect();
        let labels = [("pid", pid)].into_iter().chain(rank.map(|rank| ("rank", rank)));
        let labels = labels
            .map(|(key, number)| Label { key: self.intern(key), text: self.intern(&number.to_string()) })
            .collect();
        self.file.samples.push(Sample { locations, values: values.into(), labels });
    }

    /// Adds a label to the last sample.
    fn add_label(&mut self, key: &str, text: &str) {
        let label = Label { key: self.intern(key), text: self.intern(text) };
        self.file.samples.last_mut().into_iter().for_each(|sample| sample.labels.push(label.clone()));
    }

    /// Adds the CPU samples and the waits, with the values of [`WALL_CLOCK_TYPES`].
    fn add_wall_clock(&mut self, profile: &Profile) {
        let (mut functions, ranks) = (IndexSet::new(), profile.ranks());
        for WeightedStack { pid, frames, count, ns, wait } in profile.wall_clock_stacks() {
            let frames =
                frames.iter().map(|frame| (functions.insert_full((frame.name, frame.file)).0 as u32, frame.line));
            let values = if wait.is_some() { [0, 0, count, ns, ns] } else { [count, ns, 0, 0, ns] };
            self.add_sample(frames, &values, pid, ranks.rank_of(pid));
            let Some(kind) = wait else { continue };
            let (cause, waker) = (kind.wait.cause().name(), profile.off_cpu.waker_name(kind).unwrap_or_default());
            let labels = [("cause", &*cause), ("object", &kind.wait.object), ("waker", waker)];
            labels.into_iter().filter(|(_, text)| !text.is_empty()).for_each(|(key, text)| self.add_label(key, text));
        }
        functions.into_iter().for_each(|(name, file)| self.add_function(name, file));
    }
}

fn render(profile: &Profile) -> std::io::Result<Vec<u8>> {
    let (samples, trace, ranks) = (&profile.samples, &profile.trace, profile.ranks());
    let mut builder = Builder::default();
    // pprof requires the first string to be empty.
    builder.intern("");
    let types: &[(&str, &str)] = if profile.has_collector("off_cpu") {
        builder.add_wall_clock(profile);
        &WALL_CLOCK_TYPES
    } else if profile.has_collector("sample") {
        samples.functions.iter().for_each(|function| builder.add_function(&function.name, &function.file));
        for (&(pid, stack), weight) in &samples.weights {
            let frames = samples.stacks.path(Some(stack)).map(|frame| samples.stacks.key(frame));
            builder.add_sample(frames, &[weight.count, weight.cpu_ns], pid, ranks.rank_of(pid));
        }
        &[("samples", "count"), ("cpu", "nanoseconds")]
    } else {
        trace.spans.iter().for_each(|span| builder.add_function(&span.label, &span.file));
        for (&(node, pid), tally) in &trace.tallies {
            let frames = trace.tree.path(Some(node)).map(|node| (trace.tree.key(node), trace.span_at(node).line));
            builder.add_sample(frames, &[tally.count, tally.self_ns], pid, ranks.rank_of(pid));
        }
        &[("calls", "count"), ("wall", "nanoseconds")]
    };
    let sample_types =
        types.iter().map(|(name, unit)| ValueType { name: builder.intern(name), unit: builder.intern(unit) }).collect();
    let file =
        File { sample_types, time_ns: profile.started_unix_ns, duration_ns: profile.elapsed_ns, ..builder.finish() };
    let mut packed = GzEncoder::new(Vec::new(), Compression::default());
    packed.write_all(&file.encode_to_vec())?;
    packed.finish()
}
