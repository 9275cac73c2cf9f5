//! The events that the helper in an OpenCL program reports, and the functions that it hooks.
//! The helper includes this file, so the file depends on nothing.

// The events of the helper's probe, which concern the injection. The address of each is that of a dispatch table.
/// The helper has hooked a driver. The event's number is non-zero if all the [`OTHER_DRIVER`]s have been reported.
pub const HOOKED: u32 = 1;
/// The helper cannot hook a driver.
pub const REFUSED: u32 = 2;
/// The loader knows this driver too. The event's number is the driver's platform.
pub const OTHER_DRIVER: u32 = 3;
/// Sent by a probe, not by the helper: a thread is about to enter a driver that is not hooked. The event's number is
/// the address of the queue.
pub const WANTED: u32 = 4;

// The synchronous events, which serve points and virtual time.
/// A call that enqueues a command or waits has begun. For a command, the event's number is the command's id, its
/// address the command's [`work_key`], and its name that of the kernel, if any.
pub const ENTER_CALL: u32 = 5;
/// That call is over. The event's address is null, or points to a [`Wait`] if the call has waited for the device.
pub const LEAVE_CALL: u32 = 6;
/// The event's address points to an [`EndedCommand`]. A command is reported after those that it has waited for.
pub const COMMAND_ENDED: u32 = 7;

// The records in the helper's ring.
/// A call has returned. The numbers are its index in [`HOOKED_FUNCTIONS`], the time at which it began, and its status.
pub const CALL: u16 = 1;
/// A command is about to be enqueued. The numbers are its id, its queue, its type, and one if the queue is out of order.
/// The texts are the names of the kernel and of the device.
pub const LAUNCH: u16 = 2;
/// A command has finished. The numbers are a [`Done`].
pub const DONE: u16 = 3;
/// The program has done something that the virtual clocks of its queues do not follow. The number is one of the next three.
pub const UNFOLLOWED: u16 = 4;
/// The program has asked for the status of a command that had not finished.
pub const POLLS: u64 = 0;
/// The program has set a callback on an event, or completed a user event.
pub const USES_CALLBACKS: u64 = 1;
/// More commands are under way than the helper has room for.
pub const TOO_MANY_COMMANDS: u64 = 2;

/// A finished command: its id, one of the outcomes below, the bytes that it moved, and the device's times at which it
/// was queued, began and ended.
pub type Done = [u64; 6];

/// The command ran, and its times are known.
pub const TIMED: u64 = 0;
/// The driver refused to enqueue the command.
pub const REJECTED: u64 = 1;
/// The command ended in an error.
pub const FAILED: u64 = 2;
/// The command was enqueued as the program gave it, with no means to time it, or the driver gave no times for it.
pub const UNTIMED: u64 = 3;

/// The status of a call that returned null, where the program did not ask for the status.
pub const NO_HANDLE: i32 = 1;

/// The ids of some commands. Zero stands for none.
pub type CommandIds = [u64; 4];

/// A wait of the program that is over. Times are by the target's monotonic clock.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Wait {
    pub reported_at: u64,
    /// When the driver's function returned.
    pub returned_at: u64,
    pub awaited: CommandIds,
}

/// A command whose times are known. They have been converted to the target's monotonic clock.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct EndedCommand {
    pub reported_at: u64,
    pub id: u64,
    pub queued: u64,
    pub start: u64,
    pub end: u64,
    /// The commands that had to end before this one could start.
    pub predecessors: CommandIds,
}

/// What an experiment knows a kernel by: the FNV-1a hash of its name. Any other command is known by its type, which is
/// smaller than every such key.
pub fn work_key(kernel: impl Iterator<Item = u8>) -> u64 {
    kernel.fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
        | 1 << 63
}

/// The first byte of the lookup key of a kernel's name.
pub const KEY_TAG: u8 = 2;

/// With `cl_khr_icd` 2.0, a driver's own dispatch table begins with this word. The loader then keeps the table that it
/// calls through, and the second word of each object points to that one.
pub const ICD2_TAG: u64 = u64::from_be_bytes(*b"OPENCL31");

// The bits of the parameter of a probe on the entry of an OpenCL call.
/// The position, from one, of the argument that points to where the call puts its status. Zero if there is none.
pub const STATUS_ARGUMENT: u8 = 0x0f;
/// The call enqueues a command, so its driver has to be hooked.
pub const ENQUEUES: u8 = 0x10;
/// The parameter of a probe on the return of a call whose result is a handle, not a status.
pub const RETURNS_HANDLE: u8 = 1;

/// The functions that the helper hooks and times, each with its index in a dispatch table. They are those that the
/// helper must follow, and others that programs call as often as they enqueue commands. The functions that enqueue a
/// command come last, so that they are hooked after those that their hooks rely on.
pub const HOOKED_FUNCTIONS: [(u8, &str); 49] = [
    (10, "clRetainCommandQueue"),
    (11, "clReleaseCommandQueue"),
    (12, "clGetCommandQueueInfo"),
    (17, "clRetainMemObject"),
    (18, "clReleaseMemObject"),
    (20, "clGetMemObjectInfo"),
    (36, "clRetainKernel"),
    (37, "clReleaseKernel"),
    (38, "clSetKernelArg"),
    (39, "clGetKernelInfo"),
    (40, "clGetKernelWorkGroupInfo"),
    (41, "clWaitForEvents"),
    (42, "clGetEventInfo"),
    (43, "clRetainEvent"),
    (44, "clReleaseEvent"),
    (45, "clGetEventProfilingInfo"),
    (46, "clFlush"),
    (47, "clFinish"),
    (81, "clSetEventCallback"),
    (85, "clSetUserEventStatus"),
    (105, "clEnqueueMarkerWithWaitList"),
    (106, "clEnqueueBarrierWithWaitList"),
    (134, "clSetKernelArgSVMPointer"),
    (48, "clEnqueueReadBuffer"),
    (49, "clEnqueueWriteBuffer"),
    (50, "clEnqueueCopyBuffer"),
    (51, "clEnqueueReadImage"),
    (52, "clEnqueueWriteImage"),
    (53, "clEnqueueCopyImage"),
    (54, "clEnqueueCopyImageToBuffer"),
    (55, "clEnqueueCopyBufferToImage"),
    (56, "clEnqueueMapBuffer"),
    (57, "clEnqueueMapImage"),
    (58, "clEnqueueUnmapMemObject"),
    (59, "clEnqueueNDRangeKernel"),
    (60, "clEnqueueTask"),
    (61, "clEnqueueNativeKernel"),
    (86, "clEnqueueReadBufferRect"),
    (87, "clEnqueueWriteBufferRect"),
    (88, "clEnqueueCopyBufferRect"),
    (102, "clEnqueueFillBuffer"),
    (103, "clEnqueueFillImage"),
    (104, "clEnqueueMigrateMemObjects"),
    (128, "clEnqueueSVMFree"),
    (129, "clEnqueueSVMMemcpy"),
    (130, "clEnqueueSVMMemFill"),
    (131, "clEnqueueSVMMap"),
    (132, "clEnqueueSVMUnmap"),
    (139, "clEnqueueSVMMigrateMem"),
];
