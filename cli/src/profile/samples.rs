//! The CPU samples of a profile.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rprofd_proto::v1::{self, samples::Function};

use super::{numbering::Numbering, tree::Tree};

/// Samples, and the CPU time that they stand for.
#[derive(Clone, Copy, Default)]
pub struct Weight {
    pub count: u64,
    pub cpu_ns: u64,
}

impl Weight {
    fn add(&mut self, other: Self) {
        (self.count, self.cpu_ns) = (self.count + other.count, self.cpu_ns.saturating_add(other.cpu_ns));
    }
}

/// The samples in one function, wherever it was called from.
#[derive(Default)]
pub struct Summary<'a> {
    pub name: &'a str,
    pub module: &'a str,
    pub own: u64,
    /// With all that it calls.
    pub total: u64,
    pub cpu_ns_by_pid: BTreeMap<u32, u64>,
}

#[derive(Default)]
pub struct Samples {
    pub functions: Vec<Function>,
    numbers: Numbering<[String; 3]>,
    /// The key of a frame is its function and line.
    pub stacks: Tree<(u32, u32)>,
    /// By process and stack.
    pub weights: BTreeMap<(u32, u32), Weight>,
    /// By process and thread, the time and stack of each sample.
    pub threads: BTreeMap<(u32, u32), Vec<(u64, u32)>>,
    pub end_ns: u64,
}

impl Samples {
    /// The recording began at `offset_ns`.
    pub fn add(&mut self, record: v1::Samples, offset_ns: u64) {
        for mut function in record.functions {
            let name = [&function.name, &function.module, &function.file].map(String::clone);
            if self.numbers.define(&mut function.id, name) {
                self.functions.push(function);
            }
        }
        for stack in record.stacks {
            if let Some(function) = self.numbers.get(stack.function) {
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

    pub fn total(&self) -> u64 {
        self.threads.values().map(|samples| samples.len() as u64).sum()
    }

    pub fn cpu_ns(&self) -> u64 {
        self.weights.values().fold(0, |sum, weight| sum.saturating_add(weight.cpu_ns))
    }

    pub fn function(&self, stack: u32) -> &Function {
        &self.functions[self.stacks.key(stack).0 as usize]
    }

    /// Those with the most samples of their own come first.
    pub fn summaries(&self) -> Vec<Summary<'_>> {
        let (mut all, mut by_name) = (Vec::new(), HashMap::new());
        let index_of: Vec<usize> = (self.functions.iter())
            .map(|Function { name, module, .. }| {
                *by_name.entry((name, module)).or_insert_with(|| {
                    all.push(Summary { name, module, ..Summary::default() });
                    all.len() - 1
                })
            })
            .collect();
        let index = |stack: u32| index_of[self.stacks.key(stack).0 as usize];
        for (&(pid, stack), weight) in &self.weights {
            all[index(stack)].own += weight.count;
            for function in self.stacks.path(Some(stack)).map(index).collect::<BTreeSet<_>>() {
                all[function].total += weight.count;
                let cpu_ns = all[function].cpu_ns_by_pid.entry(pid).or_default();
                *cpu_ns = cpu_ns.saturating_add(weight.cpu_ns);
            }
        }
        all.retain(|summary| summary.total > 0);
        all.sort_by_key(|summary| (std::cmp::Reverse((summary.own, summary.total)), summary.name));
        all
    }
}
