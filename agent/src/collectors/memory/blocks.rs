//! Blocks, which are address ranges that each hold one allocation or array, and a map that finds them by address.

use std::{
    cell::{Cell, OnceCell},
    collections::BTreeMap,
    ops::Range,
    rc::Rc,
};

use rprofd_shared::address::ModuleAddress;

/// A data object, and where it lies in a process.
#[derive(Clone, Copy)]
pub struct ObjectRef {
    /// The object's id in the profile.
    pub id: u32,
    /// The address of the object's first element.
    pub base: u64,
}

pub struct Block {
    pub range: Range<u64>,
    /// The call that allocated the block. `None` if that call was not seen; the block's size may then be rounded up.
    pub site: Option<ModuleAddress>,
    /// The time from which the block is known to have existed.
    pub live_since: u64,
    /// Whether the block is a mapping of its own, so that its release is seen without the allocator probes.
    pub is_own_mapping: bool,
    /// The object that the block holds, once the block has been named.
    pub object: OnceCell<ObjectRef>,
    /// The number of pointer scans that have failed to name the block.
    pub failed_scans: Cell<u32>,
}

impl Block {
    pub fn new(range: Range<u64>, site: Option<ModuleAddress>, live_since: u64) -> Self {
        Self { range, site, live_since, is_own_mapping: false, object: OnceCell::new(), failed_scans: Cell::new(0) }
    }

    pub fn len(&self) -> u64 {
        self.range.end - self.range.start
    }
}

/// Blocks by their start address. No two overlap.
#[derive(Default)]
pub struct BlockMap(BTreeMap<u64, Rc<Block>>);

impl BlockMap {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// The block that contains `address`.
    pub fn at(&self, address: u64) -> Option<&Rc<Block>> {
        self.overlapping(address..address.saturating_add(1))
    }

    /// Of the blocks that overlap `range`, the one at the highest address.
    pub fn overlapping(&self, range: Range<u64>) -> Option<&Rc<Block>> {
        self.0.range(..range.end).next_back().map(|(_, block)| block).filter(|block| block.range.end > range.start)
    }

    pub fn remove_overlapping(&mut self, range: Range<u64>) {
        while let Some(start) = self.overlapping(range.clone()).map(|block| block.range.start) {
            self.0.remove(&start);
        }
    }

    /// Adds a block in place of all that it overlaps. An empty block is not stored.
    pub fn insert(&mut self, block: Block) -> Rc<Block> {
        let block = Rc::new(block);
        self.remove_overlapping(block.range.clone());
        if !block.range.is_empty() {
            self.0.insert(block.range.start, Rc::clone(&block));
        }
        block
    }

    pub fn retain(&mut self, keep: impl Fn(&Block) -> bool) {
        self.0.retain(|_, block| keep(block));
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(13), ..Default::default() })]

        #[test]
        fn an_address_belongs_to_its_latest_block_unless_a_later_one_overlaps_that_block(ranges in prop::collection::vec((0..50u64, 1..9u64), 1..30)) {
            let ranges: Vec<_> = ranges.into_iter().map(|(start, len)| start..start + len).collect();
            let mut blocks = BlockMap::default();
            for (time, range) in (0..).zip(&ranges) {
                blocks.insert(Block::new(range.clone(), None, time));
            }
            for address in 0..60 {
                let last = ranges.iter().rposition(|range| range.contains(&address));
                let is_whole = |&index: &usize| ranges[index + 1..].iter().all(|later| later.end <= ranges[index].start || ranges[index].end <= later.start);
                prop_assert_eq!(blocks.at(address).map(|block| block.live_since as usize), last.filter(is_whole));
            }
        }
    }
}
