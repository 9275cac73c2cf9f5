//! Code addresses that mean the same in every process, and the tables that the sampler looks them up in.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Executable mappings known for one process.
pub const MAX_MAPPINGS: usize = 512;
/// Words of unwind rows, for all modules together.
pub const MAX_ROWS: usize = 4 << 20;
/// Words of the selection table, which follows the rows in one array.
pub const MAX_BOUNDARIES: usize = 1 << 18;

/// A module's number and an address as that module's file gives it.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Eq, FromBytes, Hash, Immutable, IntoBytes, Ord, PartialEq, PartialOrd)]
pub struct Place(pub u64);

impl Place {
    /// Code in no known file: generated at run time, or mapped a moment ago. Modules count from one.
    pub const UNKNOWN: Self = Self(0);

    #[inline(always)]
    pub fn new(module: u32, address: u32) -> Self {
        Self(u64::from(module) << 32 | u64::from(address))
    }

    /// The selection table ends with a second set of places, in which the selected ones are spin-wait loops.
    #[inline(always)]
    pub fn among_spins(self) -> Self {
        Self(self.0 | 1 << 61)
    }

    pub fn module(self) -> u32 {
        (self.0 >> 32) as u32
    }

    pub fn address(self) -> u32 {
        self.0 as u32
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    /// An address in the process, less the same address in the file.
    pub bias: u64,
    pub module: u64,
    pub first_row: u32,
    pub rows: u32,
}

/// The code of one process, in order of address.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
pub struct AddressSpace {
    pub len: u64,
    /// Non-zero if the program copes with short reads and writes at any time, as Go's runtime does.
    pub interruptible: u64,
    pub mappings: [Mapping; MAX_MAPPINGS],
}

/// What a frame means for the experiment under way.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Class {
    /// Out of scope: its time belongs to its caller.
    Transparent = 0,
    /// In scope, but not selected.
    Other = 1,
    Selected = 2,
}

impl Class {
    /// An entry of the selection table: this class holds from `place` up to the next entry.
    #[inline(always)]
    pub fn from(self, place: Place) -> u64 {
        place.0 << 2 | self as u64
    }

    /// The largest entry that can govern `place`.
    #[inline(always)]
    pub fn needle(place: Place) -> u64 {
        place.0 << 2 | 3
    }

    #[inline(always)]
    pub fn of(entry: u64) -> Self {
        match entry & 3 {
            0 => Self::Transparent,
            1 => Self::Other,
            _ => Self::Selected,
        }
    }
}
