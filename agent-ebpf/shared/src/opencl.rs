//! The codes of the events that the helper in an OpenCL program reports.
//! The helper includes this file, so the file depends on nothing.

/// The helper has hooked a driver. The event's address is that of the driver's dispatch table.
pub const HOOKED: u32 = 1;
/// The helper cannot hook a driver. The event's address is that of the driver's dispatch table.
pub const REFUSED: u32 = 2;
/// A command is about to be enqueued. The event's number is the command's id, and its address that of the queue.
pub const LAUNCH: u32 = 3;
/// Commands have finished. The event's address points to as many [`Done`] as its number says.
pub const DONE: u32 = 4;
/// Sent by a probe, not by the helper: a thread is about to enter a driver that is not hooked. The event's number is
/// the address of the queue, and its address that of the dispatch table.
pub const WANTED: u32 = 5;

/// An event's code is in the low byte. A launch may also have this flag, and has its command type in the high half.
pub const OUT_OF_ORDER: u32 = 1 << 8;

/// The bytes that are kept of a kernel's name and of a device's name, each with its closing zero.
pub const NAME_LEN: usize = 512;
pub const DEVICE_LEN: usize = 64;
/// The most finished commands in one event.
pub const BATCH: usize = (NAME_LEN + DEVICE_LEN) / size_of::<Done>();

/// A finished command: its id, one of the outcomes below, the bytes that it moved, and the device's times at which it
/// was queued, began and ended.
pub type Done = [u64; 6];

/// The command ran, and its times are known.
pub const TIMED: u64 = 0;
/// The driver refused to enqueue the command.
pub const REJECTED: u64 = 1;
/// The command ended in an error.
pub const FAILED: u64 = 2;
/// The command was enqueued as the program gave it, with no means to time it.
pub const UNTIMED: u64 = 3;

/// The first byte of the lookup key of a kernel's name.
pub const KEY_TAG: u8 = 2;

// The bits of the parameter of a probe on the entry of an OpenCL call.
/// The position, from one, of the argument that points to where the call puts its status. Zero if there is none.
pub const STATUS_ARGUMENT: u8 = 0x0f;
/// The call enqueues a command, so its driver has to be hooked.
pub const ENQUEUES: u8 = 0x10;
/// The parameter of a probe on the return of a call whose result is a handle, not a status.
pub const RETURNS_HANDLE: u8 = 1;
