//! The CPU samples of a profile.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexSet;
use rprofd_proto::v1::{self, Warning, samples::Function};

use super::{
    collector_data::{CollectorData, applicable_warnings},
    interner::IdInterner,
    relocation::Relocation,
    tree::Tree,
};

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
    /// The time and stack of each sample, by process and thread.
    pub threads: BTreeMap<(u32, u32), Vec<(u64, u32)>>,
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
        for thread in record.threads {
            for ((id, time), cpu_ns) in thread.stacks.into_iter().zip(thread.times_ns).zip(thread.cpu_ns) {
                let (Some(stack), time) = (self.stacks.find(id), time.saturating_add(offset_ns)) else { continue };
                self.weights.entry((thread.pid, stack)).or_default().add(Weight { count: 1, cpu_ns });
                self.threads.entry((thread.pid, thread.tid)).or_default().push((time, stack));
                self.end_ns = self.end_ns.max(time);
            }
        }
    }

    /// Returns the number of samples.
    pub fn total(&self) -> u64 {
        self.threads.values().map(|samples| samples.len() as u64).sum()
    }

    pub fn cpu_ns(&self) -> u64 {
        self.weights.values().fold(0, |sum, weight| sum.saturating_add(weight.cpu_ns))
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
        for (&(pid, stack), weight) in &self.weights {
            all[index(stack)].self_samples += weight.count;
            for function in self.stacks.path(Some(stack)).map(index).collect::<BTreeSet<_>>() {
                all[function].total += weight.count;
                let cpu_ns = all[function].cpu_ns_by_pid.entry(pid).or_default();
                *cpu_ns = cpu_ns.saturating_add(weight.cpu_ns);
            }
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
        applicable_warnings([(lacks_samples, "no_samples", message.to_owned())])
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
