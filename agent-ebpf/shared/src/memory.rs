//! What the memory collector and its eBPF programs agree on.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{
    Word,
    arch::GeneralRegisters,
    control::{CollectorControl, Control},
};

// The parameters of [`crate::probe::Action::ENTER_ALLOCATOR`]. Each stands for all functions with the same arguments.
pub const MALLOC: u8 = 1;
pub const CALLOC: u8 = 2;
pub const REALLOC: u8 = 3;
pub const MEMALIGN: u8 = 4;
pub const POSIX_MEMALIGN: u8 = 5;
pub const FREE: u8 = 6;
/// `operator new` or `mmap`, whose caller is the site of the thread's next allocation. The exits of these get
/// no probes.
pub const WRAPPER: u8 = 7;
/// `Mitos_add_symbol`
pub const DECLARE: u8 = 8;

/// The parameter of [`crate::probe::Action::LEAVE_ALLOCATOR`] at a tail call whose first argument is the result.
pub const RESULT_IN_ARGUMENT: u8 = 1;

// The values of [`crate::event::AllocationEvent::code`].
pub const ALLOCATED: u32 = 1;
pub const FREED: u32 = 2;
pub const MAPPED: u32 = 3;
pub const UNMAPPED: u32 = 4;

/// The most dimensions of an array that a program declares.
pub const MAX_RANK: usize = 8;

/// The value of [`MemoryControl::snapshot_tid`] that asks for the stack of whichever thread is sampled next.
pub const ANY_THREAD: u64 = u64::MAX;

#[repr(C)]
pub struct MemoryControl {
    /// Non-zero if timer samples report their registers.
    pub wants_samples: Word,
    /// Non-zero if `mmap`, `munmap` and `mremap` are reported.
    pub wants_mappings: Word,
    /// The thread whose next sample is to send a copy of its stack, or zero.
    pub snapshot_tid: Word,
    /// The id of the object whose accesses the experiment under way speeds up, or zero.
    pub selected_object: Word,
    pub selected_blocks: [SelectedBlock; MAX_SELECTED_BLOCKS],
}

impl CollectorControl for MemoryControl {
    fn within(control: &Control) -> &Self {
        &control.memory
    }
}

/// The most blocks of the selected object in which a sample's address is looked up.
pub const MAX_SELECTED_BLOCKS: usize = 32;
/// The most instructions that have an [`AccessRule`].
pub const MAX_ACCESS_RULES: usize = 1 << 12;

#[repr(C)]
pub struct SelectedBlock {
    pub pid: Word,
    pub start: Word,
    pub len: Word,
}

/// An address at which a timer has interrupted a process.
#[repr(C)]
#[derive(Clone, Copy, Debug, Eq, FromBytes, Hash, Immutable, IntoBytes, PartialEq)]
pub struct InstructionKey {
    pub pid: u64,
    pub ip: u64,
}

/// Tells which object a timer sample at one instruction has accessed.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes, PartialEq)]
pub struct AccessRule {
    /// The id of the object if it is always the same, or else zero.
    pub only_object: u64,
    /// The [bits](Self::bit_of) of the objects that the instruction has been seen to access.
    pub possible_objects: u64,
    /// The address is this constant, plus each register times its factor.
    pub constant: u64,
    pub factors: [i8; size_of::<GeneralRegisters>() / 8],
}

impl AccessRule {
    #[inline(always)]
    pub fn bit_of(object: u64) -> u64 {
        1 << (object % 64)
    }

    #[inline(always)]
    pub fn address(&self, registers: &GeneralRegisters) -> u64 {
        let terms = self.factors.iter().zip(registers).map(|(&factor, value)| value.wrapping_mul(factor as u64));
        terms.fold(self.constant, u64::wrapping_add)
    }
}
