//! What the helper in an OpenCL program tells the probes. The helper includes this file, so it depends on nothing.

/// The helper is in a driver's table, or cannot be. The address is the table's.
pub const HOOKED: u32 = 1;
pub const REFUSED: u32 = 2;
/// A command is about to be enqueued. The number is its id, and the address its queue's.
pub const LAUNCH: u32 = 3;
/// Commands are over. The address is that of so many [`Done`].
pub const DONE: u32 = 4;
/// From a probe, not from the helper: a thread is about to enter a driver that has no helper. The number is the
/// address of the queue, and the address that of the table.
pub const WANTED: u32 = 5;

/// An event has its kind in the low byte. A launch also has this flag, and the type of command in the high half.
pub const OUT_OF_ORDER: u32 = 1 << 8;

/// The bytes that are kept of a kernel's name and of a device's, each with its closing zero.
pub const NAME_LEN: usize = 512;
pub const DEVICE_LEN: usize = 64;
pub const BATCH: usize = (NAME_LEN + DEVICE_LEN) / size_of::<Done>();

/// The id, one of the outcomes below, the bytes moved, and by the device's clock when it was queued, began and ended.
pub type Done = [u64; 6];

pub const TIMED: u64 = 0;
/// The driver refused to enqueue it, so it never was a command.
pub const REJECTED: u64 = 1;
/// It ended in an error.
pub const FAILED: u64 = 2;
/// It was enqueued as the program gave it, with no means to time it.
pub const UNTIMED: u64 = 3;
