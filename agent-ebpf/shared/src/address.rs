//! Code addresses that mean the same in every process, and the mappings by which the stack walk finds them.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::{arch::USER_ADDRESS_BITS, python::PythonLayout};

/// The most executable mappings that are known for one process.
pub const MAX_MAPPINGS: usize = 512;

/// A module's id, and an address as that module's file gives it.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Eq, FromBytes, Hash, Immutable, IntoBytes, KnownLayout, Ord, PartialEq, PartialOrd)]
pub struct ModuleAddress(pub u64);

impl ModuleAddress {
    /// Code of which nothing is known. Module ids count from one.
    pub const UNKNOWN: Self = Self(0);
    /// Stands for the frames that were left out of the middle of a deep stack.
    pub const OMITTED: Self = Self(1);
    /// The outermost frame of a stack whose walk did not reach the root.
    pub const CUT: Self = Self(2);
    /// Set in the address of code that lies in no module. The bits below hold the process's slot, and then the address
    /// in the process. Module ids never reach this bit.
    const GENERATED: u64 = 1 << 60;
    /// The number of slots, which tell apart the generated code of a recording's processes.
    pub const SLOTS: u32 = 1 << (60 - USER_ADDRESS_BITS);

    /// The code at `address` in the process that has `slot`, if that code is in no module.
    #[inline(always)]
    pub fn generated(slot: u64, address: u64) -> Self {
        let is_user_address = address >> USER_ADDRESS_BITS == 0;
        if is_user_address { Self(Self::GENERATED | slot << USER_ADDRESS_BITS | address) } else { Self::UNKNOWN }
    }

    /// The address in its process of [generated](Self::generated) code. `None` for any other code.
    pub fn generated_address(self) -> Option<u64> {
        (self.0 & Self::GENERATED != 0).then_some(self.0 & ((1 << USER_ADDRESS_BITS) - 1))
    }

    /// Whether the address is that of a module's code.
    pub fn is_in_module(self) -> bool {
        self.module() != 0 && self.generated_address().is_none()
    }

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
    /// The process's slot among the [generated](ModuleAddress::generated) addresses.
    pub slot: u64,
    pub python: PythonLayout,
    /// A hash of the mappings, which is the same for processes that have the same code in the same places.
    pub digest: u64,
    pub mappings: [Mapping; MAX_MAPPINGS],
}
