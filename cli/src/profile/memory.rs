//! The memory samples of a profile. Their totals take the same memory however many there are.

use std::collections::{BTreeMap, BTreeSet};

use rprofd_proto::v1::{
    self, MemorySource, Warning,
    memory::{Code, Level, Object, Sample},
};

use super::{numbering::Numbering, sharing::Sharing};

/// Samples, and what was measured of them.
#[derive(Clone, Default)]
pub struct Tally {
    pub samples: u64,
    pub writes: u64,
    /// Of the samples that have a latency: their number, and its sum.
    latency: (u64, u64),
    pub levels: BTreeMap<Level, u64>,
}

impl Tally {
    fn of(sample: &Sample) -> Self {
        let latency = (u64::from(sample.latency_cycles != 0), sample.latency_cycles.into());
        let levels = Some((sample.level(), 1)).filter(|(level, _)| *level != Level::Unmeasured).into_iter().collect();
        Self { samples: 1, writes: sample.writes.into(), latency, levels }
    }

    fn add(&mut self, other: &Self) {
        (self.samples, self.writes) = (self.samples + other.samples, self.writes + other.writes);
        self.latency = (self.latency.0 + other.latency.0, self.latency.1.saturating_add(other.latency.1));
        other.levels.iter().for_each(|(&level, count)| *self.levels.entry(level).or_default() += count);
    }

    pub fn mean_latency(&self) -> Option<f64> {
        (self.latency.0 > 0).then(|| self.latency.1 as f64 / self.latency.0 as f64)
    }
}

/// As Mitos has them.
pub fn level_name(level: Level) -> &'static str {
    match level {
        Level::Unmeasured => "??",
        Level::L1 => "L1",
        Level::Lfb => "LFB",
        Level::L2 => "L2",
        Level::L3 => "L3",
        Level::PeerCache => "Peer Cache",
        Level::LocalRam => "Local RAM",
        Level::RemoteCache => "Remote Cache 1 Hops",
        Level::RemoteRam => "Remote RAM 1 Hop",
        Level::Io => "I/O Memory",
        Level::Uncached => "Uncached Memory",
    }
}

/// A line of source or, with no debug info, a function.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub struct Position<'a> {
    pub file: &'a str,
    pub line: u32,
    pub function: &'a str,
    pub module: &'a str,
}

impl<'a> Position<'a> {
    pub fn of(code: &'a Code) -> Self {
        Self { file: &code.file, line: code.line, function: &code.function, module: &code.module }
    }
}

#[derive(Default)]
pub struct Memory {
    pub sources: BTreeSet<MemorySource>,
    /// Whether single samples are of no use.
    pub is_lean: bool,
    /// The id of each is its index.
    pub objects: Vec<Object>,
    object_numbers: Numbering<Object>,
    pub codes: Vec<Code>,
    code_numbers: Numbering<Code>,
    /// By object and code.
    tallies: BTreeMap<(Option<u32>, u32), Tally>,
    /// By process, thread and object.
    by_thread: BTreeMap<(u32, u32, Option<u32>), Tally>,
    pub sharing: Sharing,
    /// Only those that are resolved.
    pub samples: Vec<Sample>,
}

/// Adds up by key. The most samples come first.
fn ranked<'a, Key: Ord>(entries: impl Iterator<Item = (Key, &'a Tally)>) -> Vec<(Key, Tally)> {
    let mut sums: BTreeMap<Key, Tally> = BTreeMap::new();
    entries.for_each(|(key, tally)| sums.entry(key).or_default().add(tally));
    let mut all: Vec<_> = sums.into_iter().collect();
    all.sort_by_key(|(_, tally)| std::cmp::Reverse(tally.samples));
    all
}

impl Memory {
    /// The recording began at `offset_ns`.
    pub fn add(&mut self, record: v1::Memory, offset_ns: u64) {
        let source = record.source();
        self.sources.insert(source);
        for mut object in record.objects {
            let name = Object { id: 0, ..object.clone() };
            self.object_numbers.define(&mut object.id, name).then(|| self.objects.push(object));
        }
        for mut code in record.codes {
            let name = Code { id: 0, ..code.clone() };
            self.code_numbers.define(&mut code.id, name).then(|| self.codes.push(code));
        }
        for sample in record.samples {
            let Some(code) = self.code_numbers.get(sample.code) else { continue };
            let (object, tally) = (self.object_numbers.get(sample.object), Tally::of(&sample));
            self.tallies.entry((object, code)).or_default().add(&tally);
            self.by_thread.entry((sample.pid, sample.tid, object)).or_default().add(&tally);
            let Some(object) = object else { continue };
            let sample = Sample { object, code, time_ns: sample.time_ns.saturating_add(offset_ns), ..sample };
            if sample.writes && source != MemorySource::Faults {
                self.sharing.add(&sample, self.codes[code as usize].bytes);
            }
            self.samples.extend((!self.is_lean).then_some(sample));
        }
    }

    pub fn source(&self) -> String {
        self.sources.iter().map(|source| source.name()).collect::<Vec<_>>().join("+")
    }

    pub fn total(&self) -> u64 {
        self.tallies.values().map(|tally| tally.samples).sum()
    }

    /// By obstacle.
    pub fn unresolved(&self) -> Vec<(&str, Tally)> {
        let unresolved = self.tallies.range(..(Some(0), 0));
        ranked(unresolved.map(|(&(_, code), tally)| (self.codes[code as usize].obstacle.as_str(), tally)))
    }

    pub fn by_object(&self) -> Vec<(&Object, Tally)> {
        let objects = ranked(self.tallies.iter().filter_map(|(&(object, _), tally)| Some((object?, tally))));
        objects.into_iter().map(|(object, tally)| (&self.objects[object as usize], tally)).collect()
    }

    /// Of one object, or else of all samples, the unresolved too.
    pub fn by_line(&self, object: Option<&Object>) -> Vec<(Position<'_>, Tally)> {
        let keys =
            object.map_or((None, 0)..=(Some(u32::MAX), u32::MAX), |one| (Some(one.id), 0)..=(Some(one.id), u32::MAX));
        ranked(self.tallies.range(keys).map(|(&(_, code), tally)| (Position::of(&self.codes[code as usize]), tally)))
    }

    /// By process and thread.
    pub fn by_thread(&self) -> Vec<((u32, u32), Tally)> {
        ranked(self.by_thread.iter().map(|(&(pid, tid, _), tally)| ((pid, tid), tally)))
    }

    pub fn objects_of_thread(&self, (pid, tid): (u32, u32)) -> Vec<(&str, Tally)> {
        let own = self.by_thread.range((pid, tid, Some(0))..=(pid, tid, Some(u32::MAX)));
        ranked(own.filter_map(|(&(.., object), tally)| Some((self.objects[object? as usize].name.as_str(), tally))))
    }

    pub fn warnings(&self) -> Vec<Warning> {
        let lost = self
            .unresolved()
            .into_iter()
            .find(|(obstacle, _)| obstacle.contains("register"))
            .map_or(0, |(_, tally)| tally.samples);
        let chasing = "many loads overwrite their own address register, as in a chase of pointers, so the timer cannot tell \
                       their data; the table by line has them";
        let idle = "there are no memory samples: the target did not run, or the source saw nothing";
        let is_misled = self.sources.contains(&MemorySource::Timer)
            && self.by_object().first().is_some_and(|first| first.0.kind == "stack");
        let misled = "the stack has the most samples; in unoptimised code the timer often lands on a quick access to the stack \
                      that follows the slow one, so build with -O2";
        super::applying([
            (is_misled, "mostly_stack", misled.to_owned()),
            (4 * lost > self.total(), "addresses_lost", chasing.to_owned()),
            (!self.sources.is_empty() && self.total() == 0, "no_samples", idle.to_owned()),
        ])
    }
}

/// Of the element at `offset` bytes, the slowest first. Empty if the size of an element is unknown.
pub fn index(object: &Object, offset: u64) -> Vec<u64> {
    let Some(mut rest) = offset.checked_div(object.element_bytes) else { return Vec::new() };
    let mut index = Vec::new();
    for &len in object.dimensions.iter().skip(1).rev().filter(|&&len| len > 0) {
        index.push(rest % len);
        rest /= len;
    }
    index.into_iter().chain([rest]).rev().collect()
}
