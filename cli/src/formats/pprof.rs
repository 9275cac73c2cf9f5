//! The gzipped protobuf format of pprof. The file holds the CPU samples or, in a profile without sampling, the calls
//! and self time of each call tree node.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use indexmap::IndexSet;
use prost::Message;

use super::{Format, Renderer, require_data};
use crate::profile::{Profile, Retention};

pub const FORMAT: Format = Format {
    name: "pprof",
    help: "For `go tool pprof`",
    retention: Retention::TOTALS,
    check: |profile| {
        require_data(profile.has_spans() || profile.has_collector("sample"), "--sample, --trace or --kokkos")
    },
    renderer: Renderer::File(render),
};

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

#[derive(Message)]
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
    fn add_sample(&mut self, frames: impl Iterator<Item = (u32, u32)>, values: [u64; 2], pid: u32, rank: Option<u32>) {
        let locations = frames.map(|frame| self.locations.insert_full(frame).0 as u64 + 1).collect();
        let labels = [("pid", pid)].into_iter().chain(rank.map(|rank| ("rank", rank)));
        let labels = labels
            .map(|(key, number)| Label { key: self.intern(key), text: self.intern(&number.to_string()) })
            .collect();
        self.file.samples.push(Sample { locations, values: values.into(), labels });
    }
}

fn render(profile: &Profile) -> std::io::Result<Vec<u8>> {
    let (samples, trace, ranks) = (&profile.samples, &profile.trace, profile.ranks());
    let mut builder = Builder::default();
    // pprof requires the first string to be empty.
    builder.intern("");
    let names = if profile.has_collector("sample") {
        samples.functions.iter().for_each(|function| builder.add_function(&function.name, &function.file));
        for (&(pid, stack), weight) in &samples.weights {
            let frames = samples.stacks.path(Some(stack)).map(|frame| samples.stacks.key(frame));
            builder.add_sample(frames, [weight.count, weight.cpu_ns], pid, ranks.rank_of(pid));
        }
        ["samples", "cpu"]
    } else {
        trace.spans.iter().for_each(|span| builder.add_function(&span.label, &span.file));
        for (&(node, pid), tally) in &trace.tallies {
            let frames = trace.tree.path(Some(node)).map(|node| (trace.tree.key(node), trace.span_at(node).line));
            builder.add_sample(frames, [tally.count, tally.self_ns], pid, ranks.rank_of(pid));
        }
        ["calls", "wall"]
    };
    let types = names.into_iter().zip(["count", "nanoseconds"]);
    let sample_types =
        types.map(|(name, unit)| ValueType { name: builder.intern(name), unit: builder.intern(unit) }).collect();
    let file =
        File { sample_types, time_ns: profile.started_unix_ns, duration_ns: profile.elapsed_ns, ..builder.finish() };
    let mut packed = GzEncoder::new(Vec::new(), Compression::default());
    packed.write_all(&file.encode_to_vec())?;
    packed.finish()
}
