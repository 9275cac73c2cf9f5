//! The functions that the memory collector probes, and what happens to a block.

// In place of a point in [`crate::probe::Action::ENTER_ALLOCATOR`]. Each stands for all with the same arguments.
pub const MALLOC: u8 = 1;
pub const CALLOC: u8 = 2;
pub const REALLOC: u8 = 3;
pub const MEMALIGN: u8 = 4;
pub const POSIX_MEMALIGN: u8 = 5;
pub const FREE: u8 = 6;
/// Its caller is the site of the thread's next allocation. `operator new` can throw, so it gets no return probe.
pub const WRAPPER: u8 = 7;
/// `Mitos_add_symbol`
pub const DECLARE: u8 = 8;

// In [`crate::event::Block::what`].
pub const ALLOCATED: u32 = 1;
pub const FREED: u32 = 2;
pub const MAPPED: u32 = 3;
pub const UNMAPPED: u32 = 4;

/// Dimensions of an array that a program declares.
pub const MAX_RANK: usize = 8;
