//! What the memory collector and its eBPF programs agree on.

use crate::{
    Word,
    control::{CollectorControl, Control},
};

// The parameters of [`crate::probe::Action::ENTER_ALLOCATOR`]. Each stands for all functions with the same arguments.
pub const MALLOC: u8 = 1;
pub const CALLOC: u8 = 2;
pub const REALLOC: u8 = 3;
pub const MEMALIGN: u8 = 4;
pub const POSIX_MEMALIGN: u8 = 5;
pub const FREE: u8 = 6;
/// `operator new` or `mmap`, whose caller is the site of the thread's next allocation. These get no return probe,
/// because `operator new` can throw.
pub const WRAPPER: u8 = 7;
/// `Mitos_add_symbol`
pub const DECLARE: u8 = 8;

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
}

impl CollectorControl for MemoryControl {
    fn within(control: &Control) -> &Self {
        &control.memory
    }
}
