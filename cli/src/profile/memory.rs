//! The memory samples of a profile. The totals take a fixed amount of memory for each object, instruction and thread,
//! however many samples there are.

use std::collections::{BTreeMap, BTreeSet};

use rprofd_proto::v1::{
    self, MemorySource, Warning,
    memory::{Code, Level, Object, Sample},
};

use super::{
    collector_data::{CollectorData, applicable_warnings},
    interner::IdInterner,
    relocation::Relocation,
    sharing::Sharing,
};

/// The totals of a group of memory samples.
#[derive(Clone, Default)]
pub struct SampleTotals {
    pub samples: u64,
    pub writes: u64,
    /// How many of the samples the timer took during a page fault.
    pub in_page_faults: u64,
    /// How many of the samples have a measured latency.
    latency_samples: u64,
    /// The sum of the measured latencies.
    latency_cycles: u64,
    /// The number of samples that each level of the memory hierarchy served, where the level was measured.
    pub levels: BTreeMap<Level, u64>,
}

impl SampleTotals {
    fn of(sample: &Sample) -> Self {
        let mut levels = BTreeMap::new();
        if sample.level() != Level::Unmeasured {
            levels.insert(sample.level(), 1);
        }
        Self {
            samples: 1,
            writes: sample.writes.into(),
            in_page_faults: sample.in_page_fault.into(),
            latency_samples: u64::from(sample.latency_cycles != 0),
            latency_cycles: sample.latency_cycles.into(),
            levels,
        }
    }

    fn add(&mut self, other: &Self) {
        self.samples += other.samples;
        self.writes += other.writes;
        self.in_page_faults += other.in_page_faults;
        self.latency_samples += other.latency_samples;
        self.latency_cycles = self.latency_cycles.saturating_add(other.latency_cycles);
        for (&level, count) in &other.levels {
            *self.levels.entry(level).or_default() += count;
        }
    }

    /// Returns the mean latency in cycles, or `None` if no latency was measured.
    pub fn mean_latency(&self) -> Option<f64> {
        (self.latency_samples > 0).then(|| self.latency_cycles as f64 / self.latency_samples as f64)
    }
}

/// Returns the name of a level of the memory hierarchy: that of Mitos, or else that of perf.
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
        Level::L0 => "L0",
        Level::L2MissBuffer => "L2 MHB",
        Level::L4 => "L4",
        Level::MemorySideCache => "Memory-side Cache",
        Level::Cxl => "CXL",
        Level::PersistentMemory => "PMEM",
    }
}

/// Where an instruction is in the source: a line or, without debug info, only a function.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub struct SourceLocation<'a> {
    pub file: &'a str,
    pub line: u32,
    pub function: &'a str,
    pub module: &'a str,
}

impl<'a> SourceLocation<'a> {
    pub fn of(code: &'a Code) -> Self {
        Self { file: &code.file, line: code.line, function: &code.function, module: &code.module }
    }
}

#[derive(Default)]
pub struct Memory {
    pub sources: BTreeSet<MemorySource>,
    /// Whether individual samples are kept in `samples`.
    pub keeps_samples: bool,
    /// The sampled data objects, indexed by profile id.
    pub objects: Vec<Object>,
    object_ids: IdInterner<Object>,
    /// The sampled instructions, indexed by profile id.
    pub codes: Vec<Code>,
    code_ids: IdInterner<Code>,
    /// Totals by object id and instruction id. The object is `None` for unresolved samples.
    by_object_and_code: BTreeMap<(Option<u32>, u32), SampleTotals>,
    /// Totals by process, thread and object id.
    by_thread: BTreeMap<(u32, u32, Option<u32>), SampleTotals>,
    pub sharing: Sharing,
    /// The individual samples that were resolved to an object. Empty unless `keeps_samples` is set.
    pub samples: Vec<Sample>,
}

/// Sums the totals that have the same key, and returns the sums with the most samples first.
fn ranked<'a, Key: Ord>(entries: impl Iterator<Item = (Key, &'a SampleTotals)>) -> Vec<(Key, SampleTotals)> {
    let mut sums: BTreeMap<Key, SampleTotals> = BTreeMap::new();
    entries.for_each(|(key, totals)| sums.entry(key).or_default().add(totals));
    let mut all: Vec<_> = sums.into_iter().collect();
    all.sort_by_key(|(_, totals)| std::cmp::Reverse(totals.samples));
    all
}

impl Memory {
    /// Adds a record from a recording that began at `offset_ns` on the profile's clock.
    pub fn add(&mut self, record: v1::Memory, offset_ns: u64) {
        let source = record.source();
        self.sources.insert(source);
        for mut object in record.objects {
            let key = Object { id: 0, ..object.clone() };
            if self.object_ids.define(&mut object.id, key) {
                self.objects.push(object);
            }
        }
        for mut code in record.codes {
            let key = Code { id: 0, ..code.clone() };
            if self.code_ids.define(&mut code.id, key) {
                self.codes.push(code);
            }
        }
        for sample in record.samples {
            let Some(code) = self.code_ids.get(sample.code) else { continue };
            let (object, totals) = (self.object_ids.get(sample.object), SampleTotals::of(&sample));
            self.by_object_and_code.entry((object, code)).or_default().add(&totals);
            self.by_thread.entry((sample.pid, sample.tid, object)).or_default().add(&totals);
            let Some(object) = object else { continue };
            let sample = Sample { object, code, time_ns: sample.time_ns.saturating_add(offset_ns), ..sample };
            if sample.writes && source != MemorySource::Faults {
                self.sharing.add(&sample, self.codes[code as usize].bytes);
            }
            if self.keeps_samples {
                self.samples.push(sample);
            }
        }
    }

    /// Returns the names of the sample sources, joined by `+`.
    pub fn source(&self) -> String {
        self.sources.iter().map(|source| source.name()).collect::<Vec<_>>().join("+")
    }

    /// Returns the number of samples, resolved or not.
    pub fn total(&self) -> u64 {
        self.by_object_and_code.values().map(|totals| totals.samples).sum()
    }

    /// Returns the totals of the unresolved samples, by the reason why they have no address.
    pub fn unresolved(&self) -> Vec<(&str, SampleTotals)> {
        let unresolved = self.by_object_and_code.range(..(Some(0), 0));
        ranked(unresolved.map(|(&(_, code), totals)| (self.codes[code as usize].obstacle.as_str(), totals)))
    }

    /// Returns the number of samples whose instruction and object are `wanted`.
    fn count(&self, wanted: impl Fn(&Code, Option<&Object>) -> bool) -> u64 {
        let is_wanted = |&(object, code): &(Option<u32>, u32)| {
            wanted(&self.codes[code as usize], object.map(|object| &self.objects[object as usize]))
        };
        self.by_object_and_code.iter().filter(|(key, _)| is_wanted(key)).map(|(_, totals)| totals.samples).sum()
    }

    /// Returns the number of unresolved samples whose thread was waiting for no access.
    pub fn without_access(&self) -> u64 {
        self.count(|code, object| code.is_no_access && object.is_none())
    }

    /// Returns the percentage that is resolved, of the samples that may have waited for an access.
    pub fn resolved_percent_of_accesses(&self) -> Option<f64> {
        let accesses = self.total() - self.without_access();
        (accesses > 0).then(|| 100.0 * self.count(|_, object| object.is_some()) as f64 / accesses as f64)
    }

    /// Returns the totals of each object, with the most samples first.
    pub fn by_object(&self) -> Vec<(&Object, SampleTotals)> {
        let objects =
            ranked(self.by_object_and_code.iter().filter_map(|(&(object, _), totals)| Some((object?, totals))));
        objects.into_iter().map(|(object, totals)| (&self.objects[object as usize], totals)).collect()
    }

    /// Returns the totals of each source line, with the most samples first. The totals cover `object` or, given `None`,
    /// all samples including the unresolved.
    pub fn by_line(&self, object: Option<&Object>) -> Vec<(SourceLocation<'_>, SampleTotals)> {
        let keys =
            object.map_or((None, 0)..=(Some(u32::MAX), u32::MAX), |one| (Some(one.id), 0)..=(Some(one.id), u32::MAX));
        ranked(
            self.by_object_and_code
                .range(keys)
                .map(|(&(_, code), totals)| (SourceLocation::of(&self.codes[code as usize]), totals)),
        )
    }

    /// Returns the totals of each (process, thread), with the most samples first.
    pub fn by_thread(&self) -> Vec<((u32, u32), SampleTotals)> {
        ranked(self.by_thread.iter().map(|(&(pid, tid, _), totals)| ((pid, tid), totals)))
    }

    /// Returns one thread's totals for each object name, with the most samples first.
    pub fn objects_of_thread(&self, (pid, tid): (u32, u32)) -> Vec<(&str, SampleTotals)> {
        let own = self.by_thread.range((pid, tid, Some(0))..=(pid, tid, Some(u32::MAX)));
        ranked(own.filter_map(|(&(.., object), totals)| Some((self.objects[object? as usize].name.as_str(), totals))))
    }
}

impl CollectorData for Memory {
    fn is_empty(&self) -> bool {
        self.total() == 0
    }

    fn warnings(&self, _collectors: &BTreeSet<String>) -> Vec<Warning> {
        let without_address = self
            .unresolved()
            .into_iter()
            .find(|(obstacle, _)| obstacle.contains("register"))
            .map_or(0, |(_, totals)| totals.samples);
        let addresses_lost = "many loads overwrite their own address register, so the timer cannot tell \
                       their data; the table by line has them";
        let no_samples = "there are no memory samples: the target did not run, or the source saw nothing";
        let on_stack = |is_unoptimised: bool| {
            self.count(|code, object| {
                code.is_unoptimised == is_unoptimised && object.is_some_and(|object| object.kind == "stack")
            })
        };
        let is_mostly_stack = self.sources.contains(&MemorySource::Timer)
            && self.by_object().first().is_some_and(|first| first.0.kind == "stack")
            && on_stack(true) > on_stack(false);
        let mostly_stack = "the stack has the most samples, in code that was compiled without optimisation and so keeps every \
                      variable there; build with -O2";
        applicable_warnings([
            (is_mostly_stack, "mostly_stack", mostly_stack.to_owned()),
            (4 * without_address > self.total(), "addresses_lost", addresses_lost.to_owned()),
            (!self.sources.is_empty() && self.total() == 0, "no_samples", no_samples.to_owned()),
        ])
    }
}

/// Rewrites the ids, PIDs and times of a record from one of several hosts.
pub fn relocate(record: &mut v1::Memory, relocation: &Relocation) {
    relocation.ids(record.objects.iter_mut().map(|object| &mut object.id));
    relocation.ids(record.codes.iter_mut().map(|code| &mut code.id));
    for sample in &mut record.samples {
        relocation.pids([&mut sample.pid, &mut sample.tid]);
        relocation.ids([&mut sample.code, &mut sample.object]);
        relocation.times([&mut sample.time_ns]);
    }
}

/// Returns the array index of the element at `offset` bytes into `object`, with the slowest-varying dimension first.
/// The index is empty if the size of an element is unknown.
pub fn element_index(object: &Object, offset: u64) -> Vec<u64> {
    let Some(mut rest) = offset.checked_div(object.element_bytes) else { return Vec::new() };
    let mut index = Vec::new();
    for &len in object.dimensions.iter().skip(1).rev().filter(|&&len| len > 0) {
        index.push(rest % len);
        rest /= len;
    }
    index.into_iter().chain([rest]).rev().collect()
}
