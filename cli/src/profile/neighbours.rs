//! The callers and callees of one function, and its lines, in the sampled stacks or in the call tree.

use std::collections::{BTreeMap, BTreeSet};

use super::{samples::Samples, trace::Trace};

/// The time of one function in nanoseconds, divided up in three ways. Under recursion, each sample counts once for each
/// caller, callee and line.
#[derive(Default)]
pub struct Neighbours<'a> {
    pub self_ns: u64,
    pub total_ns: u64,
    pub callers: BTreeMap<&'a str, u64>,
    pub callees: BTreeMap<&'a str, u64>,
    /// By file and line, with all that the line calls.
    pub lines: BTreeMap<(&'a str, u32), u64>,
}

fn add_to_each<Key: Ord>(sums: &mut BTreeMap<Key, u64>, keys: impl IntoIterator<Item = Key>, ns: u64) {
    for key in keys.into_iter().collect::<BTreeSet<_>>() {
        let sum = sums.entry(key).or_default();
        *sum = sum.saturating_add(ns);
    }
}

impl<'a> Neighbours<'a> {
    /// Adds time that was spent with this stack of names, innermost first. Returns whether `name` is among them.
    fn add(&mut self, name: &str, stack: &[&'a str], ns: u64) -> bool {
        let is_on_stack = stack.contains(&name);
        if is_on_stack {
            self.total_ns = self.total_ns.saturating_add(ns);
            self.self_ns = self.self_ns.saturating_add(if stack[0] == name { ns } else { 0 });
            add_to_each(&mut self.callers, stack.windows(2).filter(|pair| pair[0] == name).map(|pair| pair[1]), ns);
            add_to_each(&mut self.callees, stack.windows(2).filter(|pair| pair[1] == name).map(|pair| pair[0]), ns);
        }
        is_on_stack
    }

    pub fn in_samples(samples: &'a Samples, name: &str) -> Self {
        let mut found = Self::default();
        for (&(_, stack), weight) in &samples.weights {
            let nodes = || samples.stacks.path(Some(stack));
            let names: Vec<&str> = nodes().map(|node| samples.function(node).name.as_str()).collect();
            if found.add(name, &names, weight.cpu_ns) {
                let own = nodes().filter(|&node| samples.function(node).name == name);
                let lines = own.map(|node| (samples.function(node).file.as_str(), samples.stacks.key(node).1));
                add_to_each(&mut found.lines, lines.filter(|&(_, line)| line != 0), weight.cpu_ns);
            }
        }
        found
    }

    pub fn in_trace(trace: &'a Trace, name: &str) -> Self {
        let mut found = Self::default();
        for (&(node, _), tally) in &trace.tallies {
            let names: Vec<&str> = trace.tree.path(Some(node)).map(|node| trace.span_at(node).name.as_str()).collect();
            found.add(name, &names, tally.self_ns);
        }
        found
    }
}
