//! Code addresses that mean the same in every process, and the mappings by which the stack walk finds them.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The most executable mappings that are known for one process.
pub const MAX_MAPPINGS: usize = 512;

/// A module's id, and an address as that module's file gives it.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Eq, FromBytes, Hash, Immutable, IntoBytes, KnownLayout, Ord, PartialEq, PartialOrd)]
pub struct ModuleAddress(pub u64);

impl ModuleAddress {
    /// Code in no known file: generated at run time, or mapped a moment ago. Module ids count from one.
    pub const UNKNOWN: Self = Self(0);

    #[inline(always)]
    pub fn new(module: u32, address: u32) -> Self {
        Self(u64::from(module) << 32 | u64::from(address))
    }

    pub fn module(self) -> u32 {
        (self.0 >> 32) as u32
    }

    pub fn address(self) -> u32 {
        self.0 as u32
    }
}

/// An executable mapping of a module in one process.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    /// The load bias: an address in the process, less the same address in the file.
    pub bias: u64,
    pub module: u64,
    /// The index and the number of the module's rows in the table of [unwind rows](crate::unwind).
    pub first_row: u32,
    pub rows: u32,
}

/// The executable mappings of one process, in order of address.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
pub struct AddressSpace {
    pub len: u64,
    /// Non-zero if the program copes with short reads and writes at any time, as Go's runtime does.
    pub tolerates_short_io: u64,
    /// A hash of the mappings, which is the same for processes that have the same code in the same places.
    pub digest: u64,
    pub mappings: [Mapping; MAX_MAPPINGS],
}
