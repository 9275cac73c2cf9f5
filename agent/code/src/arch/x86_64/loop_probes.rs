//! Builds a function's control-flow graph, and puts probes on the edges that enter and leave its loops.

use std::collections::BTreeSet;

use iced_x86::{FlowControl, Mnemonic};
use petgraph::graph::NodeIndex;

use super::{
    Body, BranchCondition,
    instruction::{is_call, is_emulated, probe_at},
};
use crate::{
    Module, Symbol,
    trace_probes::{ControlFlowGraph, LoopNest, TraceEvent, TraceProbe},
};

impl Module {
    /// The control-flow graph of `function`, whose code is `body`, without the edges that would make false loops.
    pub(crate) fn control_flow_graph(&self, function: &Symbol, body: &Body) -> ControlFlowGraph {
        let code = &body.instructions;
        body.control_flow_graph(|from, to| {
            // Go starts a function again after it has grown the stack.
            let restarts = self.is_go() && code[to].ip() == function.addresses.start;
            !(restarts || is_call(&code[from]) && self.never_returns(&code[from]))
        })
    }
}

impl Body {
    /// Divides the code into basic blocks. `keeps_edge` is given the indices of two instructions, of which the second
    /// can follow the first. The `nop`s that pad the way to a block belong to no block.
    fn control_flow_graph(&self, keeps_edge: impl Fn(usize, usize) -> bool) -> ControlFlowGraph {
        let code = &self.instructions;
        let skip_nops = |index: usize| (index..code.len()).find(|&index| code[index].mnemonic() != Mnemonic::Nop);
        let begins_block = |&index: &usize| {
            index == 0
                || code[index - 1].flow_control() != FlowControl::Next
                || self.jump_targets.contains(&code[index].ip())
        };
        let starts: BTreeSet<usize> = (0..code.len()).filter(begins_block).filter_map(skip_nops).collect();
        let starts: Vec<usize> = starts.into_iter().collect();
        let mut graph = ControlFlowGraph::new();
        for (&start, next) in starts.iter().zip(starts.iter().skip(1).copied().chain([code.len()])) {
            let last = (start..next).find(|&index| code[index].flow_control() != FlowControl::Next).unwrap_or(next - 1);
            graph.add_node(start..last + 1);
        }
        for from in graph.node_indices() {
            let last = graph[from].end - 1;
            for to in self.successors(last).filter(|&to| keeps_edge(last, to)) {
                if let Some(block) = skip_nops(to).and_then(|start| starts.binary_search(&start).ok()) {
                    graph.add_edge(from, NodeIndex::new(block), to != last + 1);
                }
            }
        }
        graph
    }

    /// The probes that report each change of the innermost loop that the function is in.
    pub fn loop_probes(&self, graph: &ControlFlowGraph, nest: &LoopNest) -> Vec<TraceProbe> {
        let code = &self.instructions;
        let last_in = |block: NodeIndex| &code[graph[block].end - 1];
        let site_in = |block: NodeIndex| {
            let instructions = &code[graph[block].clone()];
            let emulated = instructions.iter().rfind(|instruction| self.is_cheap_to_probe(instruction));
            emulated.or(instructions.iter().find(|instruction| self.can_probe(instruction)))
        };
        let probe_in_block = |block: NodeIndex, loops: Vec<u32>| {
            Some(TraceProbe { loops, ..probe_at(site_in(block)?, TraceEvent::InLoop(nest.innermost(block))) })
        };
        let mut probes = Vec::new();
        for edge in graph.edge_indices() {
            let Some((from, to)) = graph.edge_endpoints(edge) else { continue };
            if nest.innermost(from) == nest.innermost(to) {
                continue;
            }
            let (before, after) = (nest.enclosing(from), nest.enclosing(to));
            let left: Vec<u32> = before.difference(&after).copied().collect();
            let entered: Vec<u32> = after.difference(&before).copied().collect();
            // Only after a fall-through or a direct jump can a probe in `from` tell that this edge is followed.
            let branch = last_in(from);
            let is_predictable =
                branch.flow_control() == FlowControl::Next || (is_emulated(branch) && !is_call(branch));
            let probe_on_edge = |loops: Vec<u32>| {
                let site = site_in(from).filter(|_| is_predictable)?;
                let condition = BranchCondition::of(branch, graph[edge]);
                Some(TraceProbe { loops, condition, ..probe_at(site, TraceEvent::NextInLoop(nest.innermost(to))) })
            };
            // A probe goes outside the loop if it can: before an edge that enters, and after an edge that leaves.
            if !entered.is_empty() {
                let loops = [left, entered].concat();
                probes.extend(probe_on_edge(loops.clone()).or_else(|| probe_in_block(to, loops)));
            } else if last_in(to).flow_control() != FlowControl::Return {
                probes.extend(probe_in_block(to, left.clone()).or_else(|| probe_on_edge(left)));
            }
        }
        // A loop at the very start of the function is entered by the call, and by no edge.
        let entry = NodeIndex::new(0);
        probes.extend(nest.innermost(entry).and_then(|first| probe_in_block(entry, vec![first])));
        probes
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::trace_probes::Loop;

    fn analyse(bytes: &[u8]) -> (Vec<Loop>, Vec<TraceProbe>) {
        let body = Body::decode(0, &[bytes, &[0xc3]].concat());
        let graph = body.control_flow_graph(|_, _| true);
        let Some(nest) = LoopNest::find(&graph, &body) else { return Default::default() };
        let probes = body.loop_probes(&graph, &nest);
        (nest.loops, probes)
    }

    #[test]
    fn no_probe_lies_in_an_inner_loop() {
        // xor eax, eax; outer: xor ecx, ecx; nop; inner: inc ecx; jne inner; inc eax; jne outer
        let (loops, probes) = analyse(&[0x31, 0xc0, 0x31, 0xc9, 0x90, 0xff, 0xc1, 0x75, 0xfc, 0xff, 0xc0, 0x75, 0xf5]);
        assert_eq!(
            loops.iter().map(|found| (found.header, found.parent)).collect::<Vec<_>>(),
            [(2, None), (5, Some(0))]
        );
        let events: Vec<_> = probes.iter().map(|probe| (probe.address, probe.event)).collect();
        use TraceEvent::{InLoop, NextInLoop};
        assert_eq!(events, [(0, NextInLoop(Some(0))), (4, NextInLoop(Some(1))), (11, InLoop(Some(0)))]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), ..Default::default() })]

        #[test]
        fn a_loop_lies_inside_its_parent(
            jumps in prop::collection::vec((prop::sample::select(&[0x75u8, 0xeb, 0x04][..]), -12..12i8), 1..30)
        ) {
            let (loops, _) = analyse(&jumps.iter().flat_map(|&(code, by)| [code, (2 * by) as u8]).collect::<Vec<_>>());
            for inner in &loops {
                if let Some(parent) = inner.parent {
                    prop_assert!(inner.blocks.iter().all(|block| loops[parent as usize].blocks.contains(block)));
                }
            }
        }
    }
}
