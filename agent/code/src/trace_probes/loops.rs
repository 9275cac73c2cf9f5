//! Finds the natural loops of a function from the dominators of its control-flow graph, with no need for debug info.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use petgraph::{
    Direction::Incoming,
    algo::dominators::simple_fast,
    graph::{DiGraph, NodeIndex},
    visit::{DfsPostOrder, Walker},
};
use serde::{Deserialize, Serialize};

use crate::{Frame, Module, SourceRange, Symbol, arch::Body};

/// A function with more basic blocks than this is traced without its loops.
const MAX_BLOCKS: usize = 1 << 14;
/// A function with more loops than this is traced without its loops.
const MAX_LOOPS: usize = 1 << 10;

/// A natural loop. A function's loops refer to each other by their indices in its list of loops.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Loop {
    /// The loop directly around this one.
    pub parent: Option<u32>,
    /// The address at which each iteration begins.
    pub header: u64,
    /// The address of the branch that stands for the loop in the source: the last jump back to the header that can also
    /// leave the loop or, if there is none, the first branch that leaves it.
    pub latch: u64,
    /// The addresses of the loop's basic blocks, in order, including those of inner loops.
    pub blocks: Vec<Range<u64>>,
}

/// Each node is a basic block: a range of instruction indices that ends at the first jump or call. Node 0 is the entry.
/// An edge holds true for a jump that is taken, and false for a fall-through.
pub type ControlFlowGraph = DiGraph<Range<usize>, bool>;

/// The loops of one function, and which of them each basic block is in.
pub struct LoopNest {
    /// Outer loops come before the loops inside them.
    pub loops: Vec<Loop>,
    innermost_by_block: Vec<Option<u32>>,
}

impl LoopNest {
    /// Finds the loops in `graph`, which was made from `body`. `None` if the graph is empty or too large.
    pub fn find(graph: &ControlFlowGraph, body: &Body) -> Option<Self> {
        if !(1..=MAX_BLOCKS).contains(&graph.node_count()) {
            return None;
        }
        let entry = NodeIndex::new(0);
        let dominators = simple_fast(graph, entry);
        // A block that cannot be reached has no rank.
        let mut postorder_rank = vec![None; graph.node_count()];
        for (rank, block) in DfsPostOrder::new(graph, entry).iter(graph).enumerate() {
            postorder_rank[block.index()] = Some(rank);
        }
        // A back edge leads from a latch to a header, which dominates the latch.
        let mut latches_by_header: BTreeMap<NodeIndex, Vec<NodeIndex>> = BTreeMap::new();
        for (from, to) in graph.edge_indices().filter_map(|edge| graph.edge_endpoints(edge)) {
            if postorder_rank[to.index()] >= postorder_rank[from.index()]
                && dominators.dominators(from).is_some_and(|mut all| all.any(|dominator| dominator == to))
            {
                latches_by_header.entry(to).or_default().push(from);
            }
        }
        if latches_by_header.len() > MAX_LOOPS {
            latches_by_header.clear();
        }
        let with_blocks = |(&header, latches): (&NodeIndex, &Vec<NodeIndex>)| {
            let mut blocks = BTreeSet::from([header]);
            let mut pending = latches.clone();
            while let Some(block) = pending.pop() {
                if postorder_rank[block.index()].is_some() && blocks.insert(block) {
                    pending.extend(graph.neighbors_directed(block, Incoming));
                }
            }
            (header, blocks)
        };
        let mut found: Vec<_> = latches_by_header.iter().map(with_blocks).collect();
        found.sort_by_key(|(header, blocks)| (Reverse(blocks.len()), *header));

        let last_in = |block: &NodeIndex| body.addresses_of(graph[*block].end - 1);
        let addresses = |block: &NodeIndex| body.addresses_of(graph[*block].start).start..last_in(block).end;
        let mut nest = Self { loops: Vec::new(), innermost_by_block: vec![None; graph.node_count()] };
        for (index, (header, blocks)) in (0..).zip(found) {
            // In a loop whose test comes first, the branch that leaves it is the one on the line of the `for`.
            let leaves = |block: &&NodeIndex| graph.neighbors(**block).any(|next| !blocks.contains(&next));
            let test =
                latches_by_header[&header].iter().rfind(leaves).or(blocks.iter().find(leaves)).unwrap_or(&header);
            nest.loops.push(Loop {
                parent: nest.innermost(header),
                header: addresses(&header).start,
                latch: last_in(test).start,
                blocks: blocks.iter().map(addresses).collect(),
            });
            for block in &blocks {
                nest.innermost_by_block[block.index()] = Some(index);
            }
        }
        Some(nest)
    }

    /// The innermost loop that contains `block`.
    pub fn innermost(&self, block: NodeIndex) -> Option<u32> {
        self.innermost_by_block[block.index()]
    }

    /// All the loops that contain `block`.
    pub fn enclosing(&self, block: NodeIndex) -> BTreeSet<u32> {
        std::iter::successors(self.innermost(block), |&inner| self.loops[inner as usize].parent).collect()
    }
}

impl Module {
    /// For each of the `loops` of `function`: its source file, and its first and last line, if there is debug info.
    pub fn loop_lines(&self, function: &Symbol, loops: &[Loop]) -> Vec<Option<(String, Range<u32>)>> {
        let ranges = self.source_ranges(function);
        loops.iter().map(|of| self.lines_of_loop(function, &ranges, of)).collect()
    }

    /// `ranges` are the function's [`Module::source_ranges`].
    fn lines_of_loop(&self, function: &Symbol, ranges: &[SourceRange], of: &Loop) -> Option<(String, Range<u32>)> {
        let frames = self.frames(function, of.latch);
        let is_user_code =
            |frame: &Frame| !self.origins().is_system_or_third_party(&frame.function, frame.file.as_deref());
        let innermost = frames.iter().position(is_user_code).unwrap_or(0);
        let (frame, callers) = frames[innermost..].split_first()?;
        let overlaps_loop = |range: &&SourceRange| {
            let after = of.blocks.partition_point(|block| block.start < range.addresses.end);
            after.checked_sub(1).is_some_and(|block| of.blocks[block].end > range.addresses.start)
        };
        let lines = ranges.iter().filter(overlaps_loop).filter_map(|range| {
            let peer = range.frames.strip_suffix(callers)?.last()?;
            (peer.function == frame.function && peer.file == frame.file).then_some(peer.line)
        });
        // The loop starts at the line of its test. Earlier lines are declarations, and code that the compiler moved in.
        Some((frame.file.clone().filter(|_| frame.line != 0)?, frame.line..lines.fold(frame.line, u32::max)))
    }
}
