//! The format of pprof: the samples or, with no sampling, the calls and self time at each place in the call tree.

use std::{collections::HashMap, io::Write};

use flate2::{Compression, write::GzEncoder};
use prost::Message;

use crate::profile::Profile;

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

/// Texts are indices into the strings. That holds for the messages below too.
#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    /// Innermost first.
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
    strings: HashMap<String, u64>,
    locations: HashMap<(u32, u32), u64>,
}

impl Builder {
    fn text(&mut self, text: &str) -> u64 {
        *self.strings.entry(text.to_owned()).or_insert_with(|| {
            self.file.strings.push(text.to_owned());
            self.file.strings.len() as u64 - 1
        })
    }

    /// Functions are numbered in the order in which they are added.
    fn add_function(&mut self, name: &str, file: &str) {
        let function =
            Function { id: self.file.functions.len() as u64 + 1, name: self.text(name), file: self.text(file) };
        self.file.functions.push(function);
    }

    /// Each frame is a function and a line.
    fn add_sample(&mut self, frames: impl Iterator<Item = (u32, u32)>, values: [u64; 2], pid: u32, rank: Option<u32>) {
        let location = |(function, line): (u32, u32)| {
            *self.locations.entry((function, line)).or_insert_with(|| {
                let id = self.file.locations.len() as u64 + 1;
                self.file
                    .locations
                    .push(Location { id, lines: vec![Line { function: u64::from(function) + 1, line }] });
                id
            })
        };
        let locations = frames.map(location).collect();
        let labels = [("pid", pid)].into_iter().chain(rank.map(|rank| ("rank", rank)));
        let labels =
            labels.map(|(key, number)| Label { key: self.text(key), text: self.text(&number.to_string()) }).collect();
        self.file.samples.push(Sample { locations, values: values.into(), labels });
    }
}

pub fn render(profile: &Profile) -> std::io::Result<Vec<u8>> {
    let (samples, trace, ranks) = (&profile.samples, &profile.trace, profile.ranks());
    let mut builder = Builder::default();
    builder.text("");
    let names = if profile.has("sample") {
        samples.functions.iter().for_each(|function| builder.add_function(&function.name, &function.file));
        for (&(pid, stack), weight) in &samples.weights {
            let frames = samples.stacks.path(Some(stack)).map(|frame| samples.stacks.key(frame));
            builder.add_sample(frames, [weight.count, weight.cpu_ns], pid, ranks.of(pid));
        }
        ["samples", "cpu"]
    } else {
        trace.spans.iter().for_each(|span| builder.add_function(&span.label, &span.file));
        for (&(node, pid), tally) in &trace.tallies {
            let frames = trace.tree.path(Some(node)).map(|node| (trace.tree.key(node), trace.span_at(node).line));
            builder.add_sample(frames, [tally.count, tally.self_ns], pid, ranks.of(pid));
        }
        ["calls", "wall"]
    };
    let types = names.into_iter().zip(["count", "nanoseconds"]);
    let sample_types =
        types.map(|(name, unit)| ValueType { name: builder.text(name), unit: builder.text(unit) }).collect();
    let file = File { sample_types, time_ns: profile.started_unix_ns, duration_ns: profile.elapsed_ns, ..builder.file };
    let mut packed = GzEncoder::new(Vec::new(), Compression::default());
    packed.write_all(&file.encode_to_vec())?;
    packed.finish()
}
