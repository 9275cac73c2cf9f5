//! The CPU samples of a profile.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexSet;
use rprofd_proto::v1::{self, Warning, samples::Function};

use super::{
    collector_data::{CollectorData, applicable_warnings},
    interner::IdInterner,
    modules::is_unnamed,
    relocation::Relocation,
    tree::Tree,
};

/// A profile of at least this many samples gets a warning if under this percentage of its stacks are whole.
const MIN_SAMPLES_FOR_WARNING: u64 = 50;
const MIN_WHOLE_PERCENT: f64 = 90.0;

/// A number of samples, and the CPU time that they stand for.
#[derive(Clone, Copy, Default)]
pub struct Weight {
    pub count: u64,
    pub cpu_ns: u64,
}

impl Weight {
    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.cpu_ns = self.cpu_ns.saturating_add(other.cpu_ns);
    }
}

/// The samples in one function, wherever it was called from.
#[derive(Default)]
pub struct Summary<'a> {
    pub name: &'a str,
    pub module: &'a str,
    /// The samples in which the function is the innermost frame.
    pub self_samples: u64,
    /// The samples in which the function is anywhere on the stack.
    pub total: u64,
    /// The CPU time of the function and its callees, in each process.
    pub cpu_ns_by_pid: BTreeMap<u32, u64>,
    /// For a function that has no name: the nearest caller that has one, in the most samples.
    pub named_caller: Option<&'a str>,
}

#[derive(Default)]
pub struct Samples {
    /// The sampled functions, indexed by profile id.
    pub functions: Vec<Function>,
    function_ids: IdInterner<[String; 3]>,
    /// The tree of sampled stacks. A node's key is its function id and line, and a stack is named by its innermost
    /// node.
    pub stacks: Tree<(u32, u32)>,
    /// The samples of each (process, stack).
    pub weights: BTreeMap<(u32, u32), Weight>,
    count: u64,
    pub keeps_times: bool,
    /// The time and stack of each sample, by process and thread. Empty unless `keeps_times` is set.
    pub threads: BTreeMap<(u32, u32), Vec<(u64, u32)>>,
    /// The samples whose recording tells whether their stacks are whole, and those of them whose stacks are not.
    judged_stacks: u64,
    cut_stacks: u64,
    end_ns: u64,
}

impl Samples {
    /// Adds a record from a recording that began at `offset_ns` on the profile's clock.
    pub fn add(&mut self, record: v1::Samples, offset_ns: u64) {
        for mut function in record.functions {
            let name = [&function.name, &function.module, &function.file].map(String::clone);
            if self.function_ids.define(&mut function.id, name) {
                self.functions.push(function);
            }
        }
        for stack in record.stacks {
            if let Some(function) = self.function_ids.get(stack.function) {
                self.stacks.define(stack.id, stack.caller, (function, stack.line));
            }
        }
        if let Some(cut) = record.cut_stacks {
            let count = record.threads.iter().map(|thread| thread.stacks.len() as u64).sum();
            self.judged_stacks += count;
            self.cut_stacks += cut.min(count);
        }
        for thread in record.threads {
            for ((id, time), cpu_ns) in thread.stacks.into_iter().zip(thread.times_ns).zip(thread.cpu_ns) {
                let (Some(stack), time) = (self.stacks.find(id), time.saturating_add(offset_ns)) else { continue };
                self.weights.entry((thread.pid, stack)).or_default().add(Weight { count: 1, cpu_ns });
                self.count += 1;
                if self.keeps_times {
                    self.threads.entry((thread.pid, thread.tid)).or_default().push((time, stack));
                }
                self.end_ns = self.end_ns.max(time);
            }
        }
    }

    /// Returns the number of samples.
    pub fn total(&self) -> u64 {
        self.count
    }

    pub fn cpu_ns(&self) -> u64 {
        self.weights.values().fold(0, |sum, weight| sum.saturating_add(weight.cpu_ns))
    }

    /// Returns the percentage of stacks that reach the root of their thread, if the profile tells.
    pub fn whole_stacks(&self) -> Option<f64> {
        (self.judged_stacks > 0).then(|| 100.0 - 100.0 * self.cut_stacks as f64 / self.judged_stacks as f64)
    }

    /// Returns the innermost function of a stack.
    pub fn function(&self, stack: u32) -> &Function {
        &self.functions[self.stacks.key(stack).0 as usize]
    }

    /// Returns a summary of each sampled function, with the most self samples first. Functions with the same name and
    /// module count as one, whatever their source files.
    pub fn summaries(&self) -> Vec<Summary<'_>> {
        let mut distinct = IndexSet::new();
        let index_of: Vec<usize> =
            self.functions.iter().map(|function| distinct.insert_full((&function.name, &function.module)).0).collect();
        let mut all: Vec<Summary> =
            distinct.into_iter().map(|(name, module)| Summary { name, module, ..Summary::default() }).collect();
        let index = |stack: u32| index_of[self.stacks.key(stack).0 as usize];
        let lacks_name: Vec<bool> = all.iter().map(|summary| is_unnamed(summary.name, summary.module)).collect();
        // The samples of each function with no name, by its nearest named caller.
        let mut under_caller: BTreeMap<(usize, usize), u64> = BTreeMap::new();
        for (&(pid, stack), weight) in &self.weights {
            all[index(stack)].self_samples += weight.count;
            let mut unnamed_callees = Vec::new();
            for function in self.stacks.path(Some(stack)).map(index) {
                if lacks_name[function] {
                    unnamed_callees.push(function);
                } else {
                    unnamed_callees
                        .drain(..)
                        .for_each(|callee| *under_caller.entry((callee, function)).or_default() += weight.count);
                }
            }
            for function in self.stacks.path(Some(stack)).map(index).collect::<BTreeSet<_>>() {
                all[function].total += weight.count;
                let cpu_ns = all[function].cpu_ns_by_pid.entry(pid).or_default();
                *cpu_ns = cpu_ns.saturating_add(weight.cpu_ns);
            }
        }
        let mut under_caller: Vec<_> = under_caller.into_iter().collect();
        under_caller.sort_by_key(|&(_, count)| count);
        for ((callee, caller), _) in under_caller {
            all[callee].named_caller = Some(all[caller].name);
        }
        all.retain(|summary| summary.total > 0);
        all.sort_by_key(|summary| (std::cmp::Reverse((summary.self_samples, summary.total)), summary.name));
        all
    }
}

impl CollectorData for Samples {
    fn is_empty(&self) -> bool {
        self.total() == 0
    }

    fn end_ns(&self) -> u64 {
        self.end_ns
    }

    fn warnings(&self, collectors: &BTreeSet<String>) -> Vec<Warning> {
        let lacks_samples = collectors.contains("sample") && !collectors.contains("causal") && self.is_empty();
        let message = "there are no samples: the target did not run, or too briefly";
        let whole = self.whole_stacks().unwrap_or(100.0);
        let has_many_cut = self.judged_stacks >= MIN_SAMPLES_FOR_WARNING && whole < MIN_WHOLE_PERCENT;
        let cut = format!(
            "only {whole:.0}% of the stacks reach their root, so the totals of callers are too low; the others begin with \
             [cut], in code that has neither unwind information nor a frame pointer, or that is too deep"
        );
        applicable_warnings([(lacks_samples, "no_samples", message.to_owned()), (has_many_cut, "stacks_cut", cut)])
    }
}

/// Rewrites the ids, PIDs and times of a record from one of several hosts.
pub fn relocate(record: &mut v1::Samples, relocation: &Relocation) {
    relocation.ids(record.functions.iter_mut().map(|function| &mut function.id));
    for stack in &mut record.stacks {
        relocation.ids([&mut stack.id, &mut stack.caller, &mut stack.function]);
    }
    for thread in &mut record.threads {
        relocation.pids([&mut thread.pid, &mut thread.tid]);
        relocation.ids(&mut thread.stacks);
        relocation.times(&mut thread.times_ns);
    }
}
