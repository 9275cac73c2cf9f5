//! The stacks of the samples and of the waits, merged into one tree by function. The flame graph draws the tree, and
//! the other sections use it to find a function's source line and its place in the graph.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use indexmap::IndexMap;
use rprofd_proto::v1::{Candidate, candidate::Resource};

use super::markup::short_name;
use crate::{formats::advice::bare_name, profile::Profile};

/// The lightest nodes are pruned until the tree is within both of these limits.
const MAX_NODES: usize = 30_000;
const MAX_NAME_BYTES: usize = 1_000_000;
/// The function that stands for all the pruned callees of a node.
const PRUNED: &str = "[small calls]";

/// Which part of a line's weight counts.
#[derive(Clone, Copy)]
pub enum Measure {
    OwnCpu,
    Waits,
    /// CPU time and waits, with those of the callees.
    Total,
}

/// A file and a line number.
pub type Line<'a> = (&'a str, u32);

#[derive(Default)]
pub struct Function<'a> {
    /// The weights of each line, indexed by [`Measure`].
    lines: BTreeMap<Line<'a>, [u64; 3]>,
    /// `None` if all the function's nodes were pruned.
    pub heaviest_node: Option<usize>,
}

impl<'a> Function<'a> {
    /// Returns the line with the most weight by `measure` or, if no line has any, in total.
    pub fn heaviest_line(&self, measure: Measure) -> Option<Line<'a>> {
        let weight = |weights: &[u64; 3]| (weights[measure as usize], weights[Measure::Total as usize]);
        self.lines.iter().max_by_key(|(_, weights)| weight(weights)).map(|(&line, _)| line)
    }
}

#[derive(Clone, Copy)]
pub struct Node {
    pub parent: usize,
    /// An index into [`StackTree::functions`].
    pub function: usize,
    pub weight: u64,
}

pub struct StackTree<'a> {
    /// By name and module. The first is the root's.
    pub functions: IndexMap<(&'a str, &'a str), Function<'a>>,
    /// The root, which is its own parent, and then the other nodes, each after its parent.
    pub nodes: Vec<Node>,
    /// Whether a weight is nanoseconds. If not, it is a number of samples.
    pub weighs_time: bool,
    pub is_pruned: bool,
}

impl<'a> StackTree<'a> {
    /// Merges the samples by their number or, in a profile with waits, the samples and the waits by their time. Idle
    /// waits are left out.
    pub fn of(profile: &'a Profile) -> Self {
        let weighs_time = profile.has_collector("off_cpu");
        // No module has the name of the root's, so no function is merged with the root.
        let mut functions = IndexMap::from([(("all", "/"), Function::default())]);
        let (mut nodes, mut children) = (vec![Node { parent: 0, function: 0, weight: 0 }], HashMap::new());
        for stack in profile.wall_clock_stacks().filter(|stack| stack.wait.is_none_or(|kind| !kind.wait.idle)) {
            let (weight, mut parent) = (if weighs_time { stack.ns } else { stack.count }, 0);
            let add = |sum: &mut u64| *sum = sum.saturating_add(weight);
            add(&mut nodes[0].weight);
            for (depth, frame) in stack.frames.iter().enumerate().rev() {
                let entry = functions.entry((frame.name, frame.module));
                let (function, lines) = (entry.index(), &mut entry.or_default().lines);
                if frame.line > 0 {
                    let weights = lines.entry((frame.file, frame.line)).or_default();
                    add(&mut weights[Measure::Total as usize]);
                    match (stack.wait, depth) {
                        (Some(_), _) => add(&mut weights[Measure::Waits as usize]),
                        (None, 0) => add(&mut weights[Measure::OwnCpu as usize]),
                        (None, _) => {}
                    }
                }
                parent = *children.entry((parent, function)).or_insert_with(|| {
                    nodes.push(Node { parent, function, weight: 0 });
                    nodes.len() - 1
                });
                add(&mut nodes[parent].weight);
            }
        }
        let mut tree = Self { functions, nodes: Vec::new(), weighs_time, is_pruned: false };
        tree.keep_heaviest(&nodes);
        tree
    }

    /// Fills the tree with the heaviest of `all`, and a node for the pruned callees of each.
    fn keep_heaviest(&mut self, all: &[Node]) {
        // The sort is stable, so a parent stays before a child of the same weight.
        let mut order: Vec<usize> = (0..all.len()).collect();
        order.sort_by_key(|&node| Reverse(all[node].weight));
        let (mut kept_as, mut name_bytes) = (vec![None; all.len()], 0);
        let mut pruned: BTreeMap<usize, u64> = BTreeMap::new();
        kept_as[0] = Some(0);
        for index in order {
            let node = all[index];
            let Some(parent) = kept_as[node.parent] else { continue };
            if self.nodes.len() == MAX_NODES || name_bytes > MAX_NAME_BYTES {
                pruned.entry(parent).and_modify(|sum| *sum = sum.saturating_add(node.weight)).or_insert(node.weight);
                continue;
            }
            if let Some(((name, module), function)) = self.functions.get_index_mut(node.function)
                && function.heaviest_node.is_none()
            {
                function.heaviest_node = Some(self.nodes.len());
                name_bytes += short_name(name).len() + short_name(module).len();
            }
            kept_as[index] = Some(self.nodes.len());
            self.nodes.push(Node { parent, ..node });
        }
        self.is_pruned = !pruned.is_empty();
        for (parent, weight) in pruned {
            let entry = self.functions.entry((PRUNED, ""));
            let function = entry.index();
            entry.or_default().heaviest_node.get_or_insert(self.nodes.len());
            self.nodes.push(Node { parent, function, weight });
        }
    }

    pub fn is_empty(&self) -> bool {
        self.nodes[0].weight == 0
    }

    /// Returns the heaviest function that is `wanted`.
    fn find(&self, wanted: impl Fn(&str, &str, &Function<'a>) -> bool) -> Option<&Function<'a>> {
        let matches = self.functions.iter().skip(1).filter(|((name, module), one)| wanted(name, module, one));
        matches.map(|(_, function)| function).min_by_key(|function| function.heaviest_node.unwrap_or(usize::MAX))
    }

    /// Returns the function with this name. Returns `None` if several modules have one.
    pub fn named(&self, name: &str) -> Option<&Function<'a>> {
        let mut matches = self.functions.iter().skip(1).filter(|((other, _), _)| *other == name);
        matches.next().filter(|_| matches.next().is_none()).map(|(_, function)| function)
    }

    /// Returns the function that a candidate is or lies in, and the candidate's line or the function's heaviest.
    pub fn locate(&self, candidate: &'a Candidate) -> (Option<&Function<'a>>, Option<Line<'a>>) {
        let code = bare_name(candidate);
        if let Some(line) = self.line_of(candidate) {
            return (self.find(|_, _, function| function.lines.contains_key(&line)), Some(line));
        }
        let in_module = self.functions.get(&(code, candidate.module.as_str()));
        let function = in_module.or_else(|| self.named(code));
        let measure = match candidate.resource() {
            Resource::Wait => Measure::Waits,
            Resource::Cpu if !candidate.inclusive => Measure::OwnCpu,
            _ => Measure::Total,
        };
        (function, function.and_then(|function| function.heaviest_line(measure)))
    }

    /// Returns the line of a candidate that sampling has found, or that the user has selected as `FILE:LINE`.
    fn line_of(&self, candidate: &'a Candidate) -> Option<Line<'a>> {
        if candidate.line > 0 {
            return Some((candidate.file.as_str(), candidate.line));
        }
        let (suffix, number) = bare_name(candidate).rsplit_once(':')?;
        let number: u32 = number.parse().ok()?;
        let mut lines = self.functions.values().flat_map(|function| function.lines.keys().copied());
        lines.find(|&(file, line)| line == number && std::path::Path::new(file).ends_with(suffix))
    }

    /// Returns the functions on the way from the root to `node`, without the root's.
    pub fn path(&self, node: usize) -> Vec<usize> {
        let ancestors = std::iter::successors(Some(node), |&node| Some(self.nodes[node].parent));
        let mut path: Vec<usize> =
            ancestors.take_while(|&node| node != 0).map(|node| self.nodes[node].function).collect();
        path.reverse();
        path
    }
}
