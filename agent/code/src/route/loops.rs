//! Natural loops, from the machine code alone. Probes go on the ways in and out, so that as a rule none fires in each
//! iteration.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use iced_x86::{FlowControl, Instruction, Mnemonic};
use petgraph::{
    Direction::Incoming,
    algo::dominators::simple_fast,
    graph::{DiGraph, NodeIndex},
    visit::{DfsPostOrder, Walker},
};
use serde::{Deserialize, Serialize};

use super::{Guard, Route, Step, Waypoint, is_probeable};
use crate::{
    Module, Symbol,
    x86_64::{Body, is_call, is_emulated},
};

/// A function with more blocks, or more loops, is traced without its loops.
const MAX_BLOCKS: usize = 1 << 14;
const MAX_LOOPS: usize = 1 << 10;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Loop {
    pub parent: Option<u32>,
    /// Where each iteration begins, and the last of the jumps back there.
    pub header: u64,
    pub latch: u64,
    pub blocks: Vec<Range<u64>>,
}

/// A block is a range of instructions that ends at the first jump or call. An edge tells whether it is a jump taken.
type Flow = DiGraph<Range<usize>, bool>;

/// `nop`s that pad the way to a block belong to no block.
fn flow(body: &Body, goes_on: impl Fn(usize, usize) -> bool) -> Flow {
    let code = &body.instructions;
    let land = |index: usize| (index..code.len()).find(|&index| code[index].mnemonic() != Mnemonic::Nop);
    let begins = |&index: &usize| {
        index == 0 || code[index - 1].flow_control() != FlowControl::Next || body.targets.contains(&code[index].ip())
    };
    let starts: BTreeSet<usize> = (0..code.len()).filter(begins).filter_map(land).collect();
    let starts: Vec<usize> = starts.into_iter().collect();
    let mut flow = Flow::new();
    for (&start, next) in starts.iter().zip(starts.iter().skip(1).copied().chain([code.len()])) {
        let last = (start..next).find(|&index| code[index].flow_control() != FlowControl::Next).unwrap_or(next - 1);
        flow.add_node(start..last + 1);
    }
    for from in flow.node_indices() {
        let last = flow[from].end - 1;
        for to in body.successors(last).filter(|&to| goes_on(last, to)) {
            if let Some(block) = land(to).and_then(|start| starts.binary_search(&start).ok()) {
                flow.add_edge(from, NodeIndex::new(block), to != last + 1);
            }
        }
    }
    flow
}

/// The loops, outer ones first, and for each block the innermost that it is in.
fn nest(flow: &Flow, code: &[Instruction]) -> (Vec<Loop>, Vec<Option<u32>>) {
    let root = NodeIndex::new(0);
    let dominators = simple_fast(flow, root);
    let mut order = vec![None; flow.node_count()];
    DfsPostOrder::new(flow, root).iter(flow).enumerate().for_each(|(rank, block)| order[block.index()] = Some(rank));
    let mut latches: BTreeMap<NodeIndex, Vec<NodeIndex>> = BTreeMap::new();
    for (from, to) in flow.edge_indices().filter_map(|edge| flow.edge_endpoints(edge)) {
        if order[to.index()] >= order[from.index()]
            && dominators.dominators(from).is_some_and(|mut all| all.any(|one| one == to))
        {
            latches.entry(to).or_default().push(from);
        }
    }
    if latches.len() > MAX_LOOPS {
        latches.clear();
    }
    let gather = |(&header, latches): (&NodeIndex, &Vec<NodeIndex>)| {
        let (mut blocks, mut pending) = (BTreeSet::from([header]), latches.clone());
        while let Some(block) = pending.pop() {
            if order[block.index()].is_some() && blocks.insert(block) {
                pending.extend(flow.neighbors_directed(block, Incoming));
            }
        }
        (header, blocks)
    };
    let mut found: Vec<_> = latches.iter().map(gather).collect();
    found.sort_by_key(|(header, blocks)| (std::cmp::Reverse(blocks.len()), *header));

    let addresses = |block: &NodeIndex| code[flow[*block].start].ip()..code[flow[*block].end - 1].next_ip();
    let (mut loops, mut innermost) = (Vec::new(), vec![None; flow.node_count()]);
    for (index, (header, blocks)) in (0..).zip(found) {
        // In a loop whose test comes first, the branch that leaves it is the one on the line of the `for`.
        let leaves = |block: &&NodeIndex| flow.neighbors(**block).any(|next| !blocks.contains(&next));
        let test = latches[&header].iter().rfind(leaves).or(blocks.iter().find(leaves)).unwrap_or(&header);
        loops.push(Loop {
            parent: innermost[header.index()],
            header: addresses(&header).start,
            latch: code[flow[*test].end - 1].ip(),
            blocks: blocks.iter().map(addresses).collect(),
        });
        blocks.iter().for_each(|block| innermost[block.index()] = Some(index));
    }
    (loops, innermost)
}

fn waypoints(flow: &Flow, code: &[Instruction], loops: &[Loop], innermost: &[Option<u32>]) -> Vec<Waypoint> {
    let around = |block: NodeIndex| -> BTreeSet<u32> {
        std::iter::successors(innermost[block.index()], |&inner| loops[inner as usize].parent).collect()
    };
    let last = |block: NodeIndex| &code[flow[block].end - 1];
    let site = |block: NodeIndex| {
        let all = &code[flow[block].clone()];
        all.iter().rfind(|one| is_emulated(one)).or(all.iter().find(|one| is_probeable(one)))
    };
    let mut found = Vec::new();
    let within = |block: NodeIndex, loops: Vec<u32>| {
        site(block).map(|site| Waypoint { loops, ..Waypoint::at(site, Step::Within(innermost[block.index()])) })
    };
    for edge in flow.edge_indices() {
        let Some((from, to)) =
            flow.edge_endpoints(edge).filter(|(from, to)| innermost[from.index()] != innermost[to.index()])
        else {
            continue;
        };
        let (before, after) = (around(from), around(to));
        let (left, entered): (Vec<u32>, Vec<u32>) =
            ((&before - &after).into_iter().collect(), (&after - &before).into_iter().collect());
        let is_plain =
            last(from).flow_control() == FlowControl::Next || (is_emulated(last(from)) && !is_call(last(from)));
        let on_edge = |loops: Vec<u32>| {
            let step = Waypoint::at(site(from).filter(|_| is_plain)?, Step::Into(innermost[to.index()]));
            Some(Waypoint { loops, guard: Guard::of(last(from), flow[edge]), ..step })
        };
        if !entered.is_empty() {
            let loops = [left, entered].concat();
            found.extend(on_edge(loops.clone()).or_else(|| within(to, loops)));
        } else if last(to).flow_control() != FlowControl::Return {
            found.extend(within(to, left.clone()).or_else(|| on_edge(left)));
        }
    }
    // A loop at the very start has no way in but the call.
    found.extend(innermost[0].and_then(|first| within(NodeIndex::new(0), vec![first])));
    found
}

impl Module {
    pub(super) fn add_loops(&self, function: &Symbol, body: &Body, route: &mut Route) {
        let code = &body.instructions;
        let goes_on = |from: usize, to: usize| {
            // Go starts a function again after it has grown the stack.
            let restarts = self.is_go() && code[to].ip() == function.addresses.start;
            !(restarts || is_call(&code[from]) && self.never_returns(&code[from]))
        };
        let flow = flow(body, goes_on);
        if (1..=MAX_BLOCKS).contains(&flow.node_count()) {
            let (loops, innermost) = nest(&flow, code);
            route.waypoints.extend(waypoints(&flow, code, &loops, &innermost));
            route.loops = loops;
        }
    }

    /// The first and last line of a loop, and their file, if there is debug info.
    pub fn lines_of(&self, function: &Symbol, spans: &[crate::Span], of: &Loop) -> Option<(String, Range<u32>)> {
        let frames = self.frames(function, of.latch);
        let is_own = |frame: &crate::Frame| !self.origins().is_foreign(&frame.function, frame.file.as_deref());
        let inner = frames.iter().position(is_own).unwrap_or(0);
        let (frame, callers) = frames[inner..].split_first()?;
        let in_loop = |span: &&crate::Span| {
            let after = of.blocks.partition_point(|block| block.start < span.addresses.end);
            after.checked_sub(1).is_some_and(|block| of.blocks[block].end > span.addresses.start)
        };
        let lines = spans.iter().filter(in_loop).filter_map(|span| {
            let same = span.frames.strip_suffix(callers)?.last()?;
            (same.function == frame.function && same.file == frame.file).then_some(same.line)
        });
        // Lines above the test are declarations and code that the compiler has moved in.
        Some((frame.file.clone().filter(|_| frame.line != 0)?, frame.line..lines.fold(frame.line, u32::max)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn analyse(bytes: &[u8]) -> (Vec<Loop>, Vec<Waypoint>) {
        let body = Body::decode(0, &[bytes, &[0xc3]].concat());
        let flow = flow(&body, |_, _| true);
        if flow.node_count() == 0 {
            return Default::default();
        }
        let (loops, innermost) = nest(&flow, &body.instructions);
        let waypoints = waypoints(&flow, &body.instructions, &loops, &innermost);
        (loops, waypoints)
    }

    #[test]
    fn no_probe_lies_in_an_inner_loop() {
        // xor eax, eax; outer: xor ecx, ecx; nop; inner: inc ecx; jne inner; inc eax; jne outer
        let (loops, waypoints) =
            analyse(&[0x31, 0xc0, 0x31, 0xc9, 0x90, 0xff, 0xc1, 0x75, 0xfc, 0xff, 0xc0, 0x75, 0xf5]);
        assert_eq!(loops.iter().map(|one| (one.header, one.parent)).collect::<Vec<_>>(), [(2, None), (5, Some(0))]);
        let steps: Vec<_> = waypoints.iter().map(|one| (one.address, one.step)).collect();
        assert_eq!(steps, [(0, Step::Into(Some(0))), (4, Step::Into(Some(1))), (11, Step::Within(Some(0)))]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), ..Default::default() })]

        #[test]
        fn a_loop_lies_inside_its_parent(jumps in prop::collection::vec((prop::sample::select(&[0x75u8, 0xeb, 0x04][..]), -12..12i8), 1..30)) {
            let (loops, _) = analyse(&jumps.iter().flat_map(|&(code, by)| [code, (2 * by) as u8]).collect::<Vec<_>>());
            for one in &loops {
                prop_assert!(one.parent.is_none_or(|parent| one.blocks.iter().all(|block| loops[parent as usize].blocks.contains(block))));
            }
        }
    }
}
