//! Where a CPython interpreter keeps the frames of its threads.
//!
//! Each native call of the interpreter's loop runs a *group* of Python frames, and has a variable on the native stack
//! that is linked to the group. The address of that variable tells where the group belongs among the native frames.

use zerocopy::{FromBytes, Immutable, IntoBytes};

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
}

impl PythonLayout {
    pub const DIRECT: u64 = u64::MAX;

    /// In a thread's state: the pointer to the next thread's.
    pub const NEXT_THREAD: u64 = 8;
    /// In a frame: the address of the bytecode instruction that it runs.
    pub const INSTRUCTION: u64 = 56;
    /// In a frame: the byte that tells who owns it, and the value of that byte in an entry frame.
    pub const OWNER: u64 = 70;
    pub const OWNED_BY_NATIVE_STACK: u8 = 3;
    /// Without entry frames: the flag in the last frame of a group, and the link from a `_PyCFrame` to the one before.
    pub const ENDS_GROUP: u64 = 68;
    pub const PREVIOUS_CALL: u64 = 16;
}
