//! The table of the OpenCL functions that enqueue a command, with the position of each argument that the helper needs.

use super::driver::{Arguments, Driver, GET_IMAGE_INFO};

const IMAGE_ELEMENT_SIZE: usize = 0x1111;

/// What else the helper needs to know about a command. Each number is the index of an argument.
#[derive(Clone, Copy)]
pub enum Detail {
    Nothing,
    /// The command runs a kernel, which is its second argument.
    Kernel,
    /// The argument that gives the number of bytes that the command moves.
    Bytes(u8),
    /// The argument that gives the command's width in bytes, its height and its depth.
    Region(u8),
    /// The argument that gives a region in pixels, and the argument that gives the image which the pixels belong to.
    Pixels(u8, u8),
    /// The argument that gives a callback. The driver passes the command's queue to the callback, which must not see a
    /// shadow queue.
    Callback(u8),
}

/// One `clEnqueue...` function.
#[derive(Clone, Copy)]
pub struct Command {
    /// The function's index in the dispatch table.
    pub table_index: u8,
    /// The `cl_command_type` of the command.
    pub command_type: u16,
    /// The index of the argument `num_events_in_wait_list`. The wait list and the address for the event follow it.
    pub wait_count_argument: u8,
    /// The index of the argument that makes the call block, or zero if the call never blocks.
    pub blocking_argument: u8,
    pub detail: Detail,
}

const fn command(
    table_index: u8,
    command_type: u16,
    wait_count_argument: u8,
    blocking_argument: u8,
    detail: Detail,
) -> Command {
    Command { table_index, command_type, wait_count_argument, blocking_argument, detail }
}

pub static COMMANDS: [Command; 26] = {
    use Detail::*;
    [
        command(48, 0x11f3, 6, 2, Bytes(4)),      // ReadBuffer
        command(49, 0x11f4, 6, 2, Bytes(4)),      // WriteBuffer
        command(50, 0x11f5, 6, 0, Bytes(5)),      // CopyBuffer
        command(51, 0x11f6, 8, 2, Pixels(4, 1)),  // ReadImage
        command(52, 0x11f7, 8, 2, Pixels(4, 1)),  // WriteImage
        command(53, 0x11f8, 6, 0, Pixels(5, 1)),  // CopyImage
        command(54, 0x11f9, 6, 0, Pixels(4, 1)),  // CopyImageToBuffer
        command(55, 0x11fa, 6, 0, Pixels(5, 2)),  // CopyBufferToImage
        command(56, 0x11fb, 6, 2, Bytes(5)),      // MapBuffer
        command(57, 0x11fc, 8, 2, Pixels(5, 1)),  // MapImage
        command(58, 0x11fd, 3, 0, Nothing),       // UnmapMemObject
        command(59, 0x11f0, 6, 0, Kernel),        // NDRangeKernel
        command(60, 0x11f1, 2, 0, Kernel),        // Task
        command(61, 0x11f2, 7, 0, Nothing),       // NativeKernel
        command(86, 0x1201, 11, 2, Region(5)),    // ReadBufferRect
        command(87, 0x1202, 11, 2, Region(5)),    // WriteBufferRect
        command(88, 0x1203, 10, 0, Region(5)),    // CopyBufferRect
        command(102, 0x1207, 6, 0, Bytes(5)),     // FillBuffer
        command(103, 0x1208, 5, 0, Pixels(4, 1)), // FillImage
        command(104, 0x1206, 4, 0, Nothing),      // MigrateMemObjects
        command(128, 0x1209, 5, 0, Callback(3)),  // SVMFree
        command(129, 0x120a, 5, 1, Bytes(4)),     // SVMMemcpy
        command(130, 0x120b, 5, 0, Bytes(4)),     // SVMMemFill
        command(131, 0x120c, 5, 1, Bytes(4)),     // SVMMap
        command(132, 0x120d, 2, 0, Nothing),      // SVMUnmap
        command(139, 0x120e, 5, 0, Nothing),      // SVMMigrateMem
    ]
};

/// Returns the argument at `index`. The index is clamped so that this function cannot panic.
#[inline(always)]
pub fn argument(arguments: &mut Arguments, index: u8) -> &mut usize {
    &mut arguments[usize::from(index).min(13)]
}

impl Command {
    /// Returns whether the function maps memory. Such a function returns an address, and writes its status through its
    /// last argument.
    pub fn is_map(&self) -> bool {
        matches!(self.table_index, 56 | 57)
    }

    /// Returns the index of the argument through which a function that maps memory gives its status.
    pub fn status_argument(&self) -> u8 {
        self.wait_count_argument + 3
    }

    /// Returns whether a call with these arguments waits for the command to finish.
    pub fn blocks(&self, arguments: &mut Arguments) -> bool {
        self.blocking_argument != 0 && *argument(arguments, self.blocking_argument) as u32 != 0
    }

    /// Returns the number of bytes that the command moves. Call this method only once the driver has accepted the
    /// arguments.
    pub fn bytes_moved(&self, driver: Driver, arguments: &mut Arguments) -> u64 {
        let volume = |region: usize| {
            // SAFETY: the driver has accepted the call, so it has read the same three numbers from this address.
            let [width, height, depth] = unsafe { (region as *const [usize; 3]).as_ref() }.copied().unwrap_or_default();
            width.wrapping_mul(height).wrapping_mul(depth)
        };
        (match self.detail {
            Detail::Bytes(size) => *argument(arguments, size),
            Detail::Region(region) => volume(*argument(arguments, region)),
            Detail::Pixels(region, image) => {
                let pixel_bytes = driver.query(GET_IMAGE_INFO, *argument(arguments, image), IMAGE_ELEMENT_SIZE);
                volume(*argument(arguments, region)).wrapping_mul(pixel_bytes.unwrap_or(0))
            }
            _ => 0,
        }) as u64
    }
}
