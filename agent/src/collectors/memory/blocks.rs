//! Stretches of one process's memory that are known to be one thing.

use std::{
    cell::{Cell, OnceCell},
    collections::BTreeMap,
    ops::Range,
    rc::Rc,
};

use rprofd_shared::place::Place;

/// What a block is called.
#[derive(Clone, Copy)]
pub struct Label {
    pub object: u32,
    /// Where its first element is.
    pub base: u64,
}

pub struct Block {
    pub range: Range<u64>,
    /// The call that made it. `None` if that was not seen, and its size may be rounded up.
    pub site: Option<Place>,
    /// It is known to have been there since then.
    pub since: u64,
    /// It is a mapping of its own, so its end is seen without probes.
    pub is_mapped: bool,
    pub label: OnceCell<Label>,
    /// How many searches have failed to name it.
    pub searches: Cell<u32>,
}

impl Block {
    pub fn new(range: Range<u64>, site: Option<Place>, since: u64) -> Self {
        Self { range, site, since, is_mapped: false, label: OnceCell::new(), searches: Cell::new(0) }
    }

    pub fn len(&self) -> u64 {
        self.range.end - self.range.start
    }
}

/// None overlaps another.
#[derive(Default)]
pub struct Blocks(BTreeMap<u64, Rc<Block>>);

impl Blocks {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn at(&self, address: u64) -> Option<&Rc<Block>> {
        self.overlapping(address..address.saturating_add(1))
    }

    /// The last that has a part in `range`.
    pub fn overlapping(&self, range: Range<u64>) -> Option<&Rc<Block>> {
        self.0.range(..range.end).next_back().map(|(_, block)| block).filter(|block| block.range.end > range.start)
    }

    pub fn clear(&mut self, range: Range<u64>) {
        while let Some(start) = self.overlapping(range.clone()).map(|block| block.range.start) {
            self.0.remove(&start);
        }
    }

    /// It replaces whatever was there.
    pub fn insert(&mut self, block: Block) -> Rc<Block> {
        let block = Rc::new(block);
        self.clear(block.range.clone());
        self.0.extend((!block.range.is_empty()).then(|| (block.range.start, Rc::clone(&block))));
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
        fn an_address_belongs_to_the_last_block_unless_another_has_cut_that(ranges in prop::collection::vec((0..50u64, 1..9u64), 1..30)) {
            let (ranges, mut blocks): (Vec<_>, _) = (ranges.into_iter().map(|(start, len)| start..start + len).collect(), Blocks::default());
            (0..).zip(&ranges).for_each(|(time, range)| drop(blocks.insert(Block::new(range.clone(), None, time))));
            for address in 0..60 {
                let last = ranges.iter().rposition(|range| range.contains(&address));
                let is_whole = |&index: &usize| ranges[index + 1..].iter().all(|later| later.end <= ranges[index].start || ranges[index].end <= later.start);
                prop_assert_eq!(blocks.at(address).map(|block| block.since as usize), last.filter(is_whole));
            }
        }
    }
}
