//! A tree of calls, pooled over recordings. A node always comes after its parent.

use std::hash::Hash;

use super::numbering::Numbering;

/// Reports grow with the square of the depth, so anything deeper counts as its ancestor's sibling.
const MAX_DEPTH: u32 = 1024;

pub struct Node<Key> {
    pub parent: Option<u32>,
    pub key: Key,
    /// Zero for a root.
    pub depth: u32,
}

pub struct Tree<Key> {
    pub nodes: Vec<Node<Key>>,
    numbers: Numbering<(Option<u32>, Key)>,
}

impl<Key> Default for Tree<Key> {
    fn default() -> Self {
        Self { nodes: Vec::new(), numbers: Numbering::default() }
    }
}

impl<Key: Copy + Eq + Hash> Tree<Key> {
    /// Takes the ids of a recording.
    pub fn define(&mut self, mut id: u32, parent: u32, key: Key) {
        let parent = self.path(self.find(parent)).find(|&node| self.nodes[node as usize].depth < MAX_DEPTH);
        if id != 0 && self.numbers.define(&mut id, (parent, key)) {
            self.nodes.push(Node {
                parent,
                key,
                depth: parent.map_or(0, |parent| self.nodes[parent as usize].depth + 1),
            });
        }
    }

    /// The node that has this id in the present recording.
    pub fn find(&self, id: u32) -> Option<u32> {
        self.numbers.get(id)
    }

    pub fn key(&self, node: u32) -> Key {
        self.nodes[node as usize].key
    }

    /// From a node to its root.
    pub fn path(&self, from: Option<u32>) -> impl Iterator<Item = u32> {
        std::iter::successors(from, |&node| self.nodes[node as usize].parent)
    }

    /// The nodes that have a weight, and their ancestors, with each before its children and the heaviest first.
    pub fn outline(&self, weights: impl Iterator<Item = (u32, u64)>) -> Vec<u32> {
        let mut children: std::collections::BTreeMap<Option<u32>, Vec<(u64, u32)>> = Default::default();
        let mut pending: std::collections::BTreeMap<u32, u64> = weights.collect();
        while let Some((node, weight)) = pending.pop_last() {
            let parent = self.nodes[node as usize].parent;
            children.entry(parent).or_default().push((weight, node));
            parent.into_iter().for_each(|parent| _ = pending.entry(parent).or_default());
        }
        let mut lightest_first = |parent: Option<u32>| {
            let mut nodes = children.remove(&parent).unwrap_or_default();
            nodes.sort_by_key(|&(weight, node)| (weight, std::cmp::Reverse(node)));
            nodes
        };
        let (mut stack, mut order) = (lightest_first(None), Vec::new());
        while let Some((_, node)) = stack.pop() {
            order.push(node);
            stack.extend(lightest_first(Some(node)));
        }
        order
    }
}
