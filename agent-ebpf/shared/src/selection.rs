//! The selection table, which tells the sampler which code the experiment under way speeds up.
//!
//! The table is a sorted array of entries. Each holds an address and a [`FrameClass`], which applies up to the address
//! of the next entry. A second table in the same array, under [`spin_loop_key`], lists the spin-wait loops as selected.

use crate::address::ModuleAddress;

pub const MAX_SELECTION_ENTRIES: usize = 1 << 18;

/// What a stack frame means for the experiment under way.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum FrameClass {
    /// The frame's time belongs to its caller.
    OutOfScope = 0,
    /// The frame is in scope, but not selected.
    NotSelected = 1,
    Selected = 2,
}

impl FrameClass {
    /// The entry that gives this class to the code from `start` on.
    #[inline(always)]
    pub fn entry_from(self, start: ModuleAddress) -> u64 {
        start.0 << 2 | self as u64
    }

    /// The largest entry that can apply to `address`, for a binary search.
    #[inline(always)]
    pub fn search_key(address: ModuleAddress) -> u64 {
        address.0 << 2 | 3
    }

    #[inline(always)]
    pub fn of_entry(entry: u64) -> Self {
        match entry & 3 {
            0 => Self::OutOfScope,
            1 => Self::NotSelected,
            _ => Self::Selected,
        }
    }
}

/// The address under which `address` stands in the table of spin-wait loops. It sorts after every ordinary address.
#[inline(always)]
pub fn spin_loop_key(address: ModuleAddress) -> ModuleAddress {
    ModuleAddress(address.0 | 1 << 61)
}
