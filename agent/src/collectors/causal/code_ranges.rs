//! Ranges of code, each with the candidates that its instructions count for.

use std::{collections::BTreeMap, ops::Range};

use rprofd_shared::address::ModuleAddress;

/// Consecutive instructions that count for the same candidates. With no candidates, they are out of scope.
pub struct CodeRange {
    pub end: ModuleAddress,
    pub candidates: Vec<u32>,
}

/// Ranges of code by their start.
#[derive(Default)]
pub struct CodeRanges(pub BTreeMap<ModuleAddress, CodeRange>);

impl CodeRanges {
    /// The candidates of the instruction at `address`, or `None` if it has not been indexed.
    pub fn candidates_at(&self, address: ModuleAddress) -> Option<&[u32]> {
        let (_, range) = self.0.range(..=address).next_back()?;
        (address < range.end).then_some(&range.candidates)
    }

    pub fn insert_in_module(&mut self, module: u32, addresses: &Range<u64>, candidates: Vec<u32>) {
        let [start, end] = [addresses.start, addresses.end]
            .map(|address| ModuleAddress::new(module, address.min(u32::MAX.into()) as u32));
        self.insert(start..end, candidates);
    }

    pub fn insert(&mut self, Range { start, end }: Range<ModuleAddress>, candidates: Vec<u32>) {
        match self.0.range_mut(..start).next_back() {
            Some((_, before)) if before.end == start && before.candidates == candidates => before.end = end,
            _ => {
                self.0.insert(start, CodeRange { end, candidates });
            }
        }
    }

    /// Removes every range that overlaps `addresses`.
    pub fn remove(&mut self, addresses: &Range<ModuleAddress>) {
        while let Some((&start, range)) = self.0.range(..addresses.end).next_back()
            && range.end > addresses.start
        {
            self.0.remove(&start);
        }
    }
}
