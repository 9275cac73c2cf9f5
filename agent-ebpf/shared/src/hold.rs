//! Holds, which stop a thread until the daemon has done something to its process, and the requests for them.
//!
//! The reason of a hold is one of the constants below, or the [role](crate::probe::Action) of a collector that wants to
//! inject its helper.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The thread has mapped code, which may need probes.
pub const FOR_NEW_CODE: u8 = 255;
/// The thread is the first of a new process.
pub const FOR_FORK: u8 = 254;
/// The thread has exec'd.
pub const FOR_EXEC: u8 = 253;
/// The thread may have changed who is allowed to debug its process.
pub const FOR_CREDENTIALS: u8 = 252;
/// The thread has started a task that is hidden from tracers, as a sanitizer does in order to trace its own process.
pub const FOR_UNTRACED_CLONE: u8 = 251;
/// The thread has sent its own process a signal that kills it.
pub const FOR_FATAL_SIGNAL: u8 = 250;
/// The thread has run into a breakpoint that the kernel does not know, which may be a copy of a probe's.
pub const FOR_TRAP: u8 = 249;
/// The thread's helper has mapped its ring, which the daemon has yet to open. The hold may last as long as an injection.
pub const FOR_HELPER_RING: u8 = 248;

/// Whether a hold with this reason is for the injection of a collector's helper.
pub fn is_for_injection(reason: u8) -> bool {
    reason < FOR_TRAP
}

/// The value of [`ThreadRequest::reason`] for a new thread that needs only its perf events, or for a traced thread that
/// needs only to be seen by its tracer.
pub const NO_HOLD: u8 = 0;

/// Asks the daemon's thread on the current CPU to attend to a target's thread before that thread is back in user mode.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
pub struct ThreadRequest {
    pub tid: u32,
    pub pid: u32,
    /// The reason for a hold, or [`NO_HOLD`].
    pub reason: u32,
    /// For a fork, the id of the parent process. For an exec, the id that the thread had before.
    pub related: u32,
    pub time: u64,
    /// The user-mode instruction pointer and stack pointer of the thread that made the request.
    pub ip: u64,
    pub sp: u64,
}
