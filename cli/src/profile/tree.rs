//! A call tree, merged over recordings. A node's index is always higher than its parent's.

use std::{collections::BTreeMap, hash::Hash};

use super::interner::IdInterner;

/// The limit on depth, since the size of a report grows with the square of the depth. A deeper node becomes a sibling
/// of its ancestor at this depth.
const MAX_DEPTH: u32 = 1024;

pub struct Node<Key> {
    pub parent: Option<u32>,
    pub key: Key,
    /// The number of ancestors, so zero for a root.
    pub depth: u32,
}

pub struct Tree<Key> {
    pub nodes: Vec<Node<Key>>,
    node_ids: IdInterner<(Option<u32>, Key)>,
}

impl<Key> Default for Tree<Key> {
    fn default() -> Self {
        Self { nodes: Vec::new(), node_ids: IdInterner::default() }
    }
}

impl<Key: Copy + Eq + Hash> Tree<Key> {
    /// Adds a node, unless its parent already has a child with `key`. `id` and `parent` are ids of the recording that
    /// is being read.
    pub fn define(&mut self, mut id: u32, parent: u32, key: Key) {
        let parent = self.path(self.find(parent)).find(|&node| self.nodes[node as usize].depth < MAX_DEPTH);
        if id != 0 && self.node_ids.define(&mut id, (parent, key)) {
            self.nodes.push(Node {
                parent,
                key,
                depth: parent.map_or(0, |parent| self.nodes[parent as usize].depth + 1),
            });
        }
    }

    /// Returns the index of the node that has `id` in the recording that is being read.
    pub fn find(&self, id: u32) -> Option<u32> {
        self.node_ids.get(id)
    }

    pub fn key(&self, node: u32) -> Key {
        self.nodes[node as usize].key
    }

    /// Returns a node and its ancestors, ending with the root.
    pub fn path(&self, from: Option<u32>) -> impl Iterator<Item = u32> {
        std::iter::successors(from, |&node| self.nodes[node as usize].parent)
    }

    /// Returns the nodes in `weights` and their ancestors, in preorder with the heaviest sibling first.
    pub fn preorder(&self, weights: impl Iterator<Item = (u32, u64)>) -> Vec<u32> {
        let mut children: BTreeMap<Option<u32>, Vec<(u64, u32)>> = Default::default();
        let mut pending: BTreeMap<u32, u64> = weights.collect();
        while let Some((node, weight)) = pending.pop_last() {
            let parent = self.nodes[node as usize].parent;
            children.entry(parent).or_default().push((weight, node));
            if let Some(parent) = parent {
                pending.entry(parent).or_default();
            }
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
