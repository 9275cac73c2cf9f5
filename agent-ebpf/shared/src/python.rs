//! Where a CPython interpreter keeps the frames of its threads.
//!
//! Each native call of the interpreter's loop runs a *group* of Python frames, and has a variable on the native stack
//! that is linked to the group. The address of that variable tells where the group belongs among the native frames.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The most threads of an interpreter among which one is looked for.
pub const MAX_THREADS: u32 = 512;
/// The most Python frames that are read, counted from the innermost.
pub const MAX_FRAMES: usize = 256;

/// Offsets in bytes that differ between releases.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct PythonLayout {
    /// The address of the pointer to the main interpreter's state. Zero in a process with no supported interpreter.
    pub main_interpreter: u64,
    /// In the interpreter's state: the pointer to the first thread's state.
    pub first_thread: u64,
    /// In a thread's state: its `pthread_t`.
    pub thread_id: u64,
    /// In a thread's state: the pointer that leads to the innermost frame.
    pub current_frame: u64,
    /// That pointer may be to a `_PyCFrame`, which stands for a call of the loop. This is then the offset there of the
    /// pointer to the frame, and otherwise [`Self::DIRECT`].
    pub frame_in_call: u64,
    /// In a frame: the pointer to its caller's.
    pub previous_frame: u64,
    /// Non-zero if each group ends with a frame on the native stack that stands for no function. Otherwise the last
    /// frame of a group has a flag, and the group's variable is its `_PyCFrame`.
    pub has_entry_frames: u64,
    /// The address and the size of `_PyRuntime`, which holds the main interpreter's global lock, the GIL.
    pub runtime: u64,
    pub runtime_len: u64,
}

impl PythonLayout {
    pub const DIRECT: u64 = u64::MAX;

    /// In a thread's state: the pointer to the next thread's.
    pub const NEXT_THREAD: u64 = 8;
    /// In a thread's state: the distance from its `pthread_t` to its thread id.
    pub const NATIVE_ID_DISTANCE: u64 = 8;
    /// In a frame: the address of the bytecode instruction that it runs, and the word that holds the two bytes below.
    const INSTRUCTION: u64 = 56;
    const FLAGS: u64 = 64;
    /// The byte that tells who owns a frame, and its value in an entry frame.
    const OWNER_BYTE: usize = 6;
    const OWNED_BY_NATIVE_STACK: u8 = 3;
    /// Without entry frames: the flag in the last frame of a group, and the link from a `_PyCFrame` to the one before.
    const ENDS_GROUP_BYTE: usize = 4;
    const PREVIOUS_CALL: u64 = 16;
}

/// A place in a thread's chain of frames.
#[derive(Clone, Copy)]
pub struct FrameCursor {
    pub frame: u64,
    /// The `_PyCFrame` of the group that the frame is in.
    pub call: u64,
}

/// What one frame adds to a stack.
pub struct FrameContent {
    /// The address of the bytecode instruction, unless the frame stands for no function.
    pub instruction: Option<u64>,
    /// If the frame is the last of its group: an address on the native stack inside the call that runs the group.
    pub group_address: Option<u64>,
}

/// Reads the word at `offset` in an object. A null pointer is skipped, because the fault that it causes is slow.
#[inline(always)]
pub fn field(read: impl Fn(u64) -> Option<u64>, object: u64, offset: u64) -> Option<u64> {
    if object == 0 { None } else { read(object.wrapping_add(offset)) }
}

impl PythonLayout {
    /// The state of the interpreter's first thread. `read` gives a word of the process's memory.
    #[inline(always)]
    pub fn first_thread(&self, read: impl Fn(u64) -> Option<u64> + Copy) -> Option<u64> {
        field(read, field(read, self.main_interpreter, 0)?, self.first_thread)
    }

    /// The innermost frame of the thread whose state is at `thread`.
    #[inline(always)]
    pub fn innermost_frame(&self, thread: u64, read: impl Fn(u64) -> Option<u64> + Copy) -> Option<FrameCursor> {
        let call = field(read, thread, self.current_frame)?;
        let frame = if self.frame_in_call == Self::DIRECT { call } else { field(read, call, self.frame_in_call)? };
        Some(FrameCursor { frame, call })
    }

    /// Reads the frame at `at`, and returns it with the place of its caller's. `None` after the outermost frame.
    #[inline(always)]
    pub fn step(
        &self,
        at: FrameCursor,
        read: impl Fn(u64) -> Option<u64> + Copy,
    ) -> Option<(FrameContent, FrameCursor)> {
        let mut next = FrameCursor { frame: field(read, at.frame, self.previous_frame)?, ..at };
        let flags = field(read, at.frame, Self::FLAGS)?.to_le_bytes();
        if self.has_entry_frames != 0 && flags[Self::OWNER_BYTE] == Self::OWNED_BY_NATIVE_STACK {
            return Some((FrameContent { instruction: None, group_address: Some(at.frame) }, next));
        }
        let ends_group = self.has_entry_frames == 0 && flags[Self::ENDS_GROUP_BYTE] != 0;
        if ends_group {
            next.call = field(read, at.call, Self::PREVIOUS_CALL)?;
        }
        let instruction = Some(field(read, at.frame, Self::INSTRUCTION)?);
        Some((FrameContent { instruction, group_address: ends_group.then_some(at.call) }, next))
    }
}
