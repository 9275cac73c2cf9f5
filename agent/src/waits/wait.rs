//! What the `waits` module tells its users.

use std::{
    hash::{Hash, Hasher},
    ops::Range,
    rc::Rc,
};

use rprofd_proto::v1::off_cpu::Cause;
use rprofd_shared::{address::ModuleAddress, arch::blocking_call, wait::BlockingCall};
use syscalls::Sysno;

use super::Symbols;

/// A call stack. Two stacks are equal if they have the same id.
#[derive(Debug, Default)]
pub struct Stack {
    /// Unique in the recording. The empty stack, which stands for one that is not known, has the id zero.
    pub id: u32,
    /// The instruction at which the thread entered the kernel, then the last byte of each call that led to it.
    pub frames: Box<[ModuleAddress]>,
}

impl PartialEq for Stack {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Stack {}

impl Hash for Stack {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

/// What has ended a wait.
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub enum Waker {
    /// Nothing was seen to: the wait is for a CPU, was still open at the end, or was interrupted by the profiler.
    #[default]
    None,
    /// A thread of the recording, with its stack at the wake-up.
    Recorded { pid: u32, stack: Rc<Stack> },
    /// A process outside the recording, with the name of its program if that could be read.
    Outside { pid: u32, name: Option<Rc<str>> },
    /// The wait's own deadline.
    Deadline,
    /// Any other interrupt, or a kernel thread.
    Device,
}

/// Which end of a connection the other party is.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub enum Peer {
    #[default]
    Unknown,
    Client,
    Server,
}

/// One kind of wait of one process.
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct Wait {
    pub pid: u32,
    pub stack: Rc<Stack>,
    pub syscall: Option<Sysno>,
    pub cause: Cause,
    /// The path of the file, or the address of the connection's listening end.
    pub object: Option<Rc<str>>,
    pub peer: Peer,
    pub waker: Waker,
    /// Whether the syscall was given a timeout. The wait has ended by it if the waker is [`Waker::Deadline`].
    pub has_deadline: bool,
    /// Whether the syscall reads from its descriptor or accepts a connection.
    pub reads: bool,
    pub reads_standard_input: bool,
    /// Whether the syscall does nothing but wait for a signal.
    pub awaits_signal: bool,
    /// Whether the thread has also waited much further out on its stack, so that this wait is not that of its main loop.
    pub is_nested: bool,
    /// Whether the wait had not ended when the recording did.
    pub is_unfinished: bool,
    /// What [`super::idle::is_idle`] says of the other fields.
    pub is_idle: bool,
}

/// Whether a syscall waits for any of many descriptors, as an event loop does.
pub fn is_event_loop_call(syscall: Sysno) -> bool {
    blocking_call(syscall.id() as u64) == BlockingCall::EventQueue
}

impl Wait {
    pub fn is_in_event_loop(&self) -> bool {
        self.syscall.is_some_and(is_event_loop_call)
    }

    /// Whether a timer, a device or a process outside the recording has ended the wait.
    pub fn is_own(&self) -> bool {
        matches!(self.waker, Waker::Outside { .. } | Waker::Deadline | Waker::Device)
    }
}

/// The waits of one kind that have ended since the last read.
pub struct WaitTotal {
    pub wait: Wait,
    pub count: u64,
    pub total_ns: u64,
    /// Durations, each within 2%, with the number of waits that took so long.
    pub histogram: Vec<(u64, u64)>,
}

/// One time that a thread was off the CPU: first blocked, then in the run queue.
pub struct WaitInterval {
    pub wait: Wait,
    pub tid: u32,
    /// The waker's thread, if the waker is [`Waker::Recorded`].
    pub waker_tid: u32,
    /// When the thread had a CPU again, by [`crate::time::now`].
    pub ended_at: u64,
    pub blocked_ns: u64,
    pub queued_ns: u64,
}

impl WaitInterval {
    /// From when to when the thread was blocked.
    pub fn blocked(&self) -> Range<u64> {
        let woken_at = self.ended_at.saturating_sub(self.queued_ns);
        woken_at.saturating_sub(self.blocked_ns)..woken_at
    }
}

/// What one read gives. A wait is in the batch in which it ends, with its whole duration.
pub struct WaitBatch {
    pub totals: Vec<WaitTotal>,
    /// The times from requests until their replies, if a collector has asked for those. Each total is of one peer, and
    /// comes with the kernel's id of the peer's address.
    pub replies: Vec<(u64, WaitTotal)>,
    /// Some of the waits one by one.
    pub timeline: Vec<WaitInterval>,
    pub symbols: Rc<Symbols>,
}
