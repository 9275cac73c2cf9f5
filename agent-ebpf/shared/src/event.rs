//! What the programs send to the daemon. Each event begins with its kind.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{
    memory::MAX_RANK,
    opencl::{DEVICE_LEN, NAME_LEN},
    place::Place,
    probe::Key,
};

/// Frames kept of one stack, innermost first.
pub const MAX_FRAMES: usize = 128;

pub const SAMPLE: u32 = 1;
pub const EDGE: u32 = 2;
/// A process mapped code. The event is a bare [`Header`].
pub const MAPPED: u32 = 3;
pub const NEW_KEY: u32 = 4;
pub const HIT: u32 = 5;
pub const KOKKOS: u32 = 6;
pub const CALL: u32 = 7;
pub const OPENCL: u32 = 8;
pub const BOUND: u32 = 9;
pub const TOUCH: u32 = 10;
pub const SNAPSHOT: u32 = 11;
pub const BLOCK: u32 = 12;
pub const DECLARED: u32 = 13;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes)]
pub struct Header {
    pub kind: u32,
    pub pid: u32,
}

/// Sent cut off after its last frame.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
pub struct Sample {
    pub header: Header,
    pub tid: u64,
    pub time: u64,
    /// The selected Kokkos labels that are open.
    pub labels: u64,
    pub in_syscall: u64,
    /// The nanoseconds that it stands for.
    pub cpu_time: u64,
    /// The sampled instruction, then the last byte of each call that led to it.
    pub frames: [Place; MAX_FRAMES],
}

/// The visit of a progress point at which a measurement starts or ends.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct Edge {
    pub header: Header,
    pub point: u64,
    pub round: u64,
    /// Real time, less the time that the gate was closed.
    pub time: u64,
    pub local: u64,
    pub visits: u64,
    pub ledger: u64,
}

/// A keyed probe saw a name for the first time.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
pub struct NewKey {
    pub header: Header,
    pub key: Key,
}

/// In [`Hit::site`]: the thread has exited.
pub const THREAD_EXIT: u32 = u32::MAX;

/// A thread passed a probe of the trace collector.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes)]
pub struct Hit {
    pub header: Header,
    pub tid: u32,
    /// The number that the probe carries.
    pub site: u32,
    /// The processor's flags, which tell where a branch will go.
    pub flags: u32,
    pub gate_closed: u32,
    pub time: u64,
    /// In a goroutine, whose stack can move, this counts from the stack's top.
    pub sp: u64,
    /// Zero outside Go.
    pub goroutine: u64,
}

/// Kokkos told its tool of something. Each text ends at a zero.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
pub struct Kokkos {
    pub header: Header,
    pub tid: u32,
    /// One of the constants in [`crate::kokkos`].
    pub what: u32,
    pub from_helper: u32,
    pub gate_closed: u32,
    pub time: u64,
    pub size: u64,
    pub address: u64,
    pub label: [u8; 256],
    /// The space of an allocation, or the source of a copy.
    pub other: [u8; 64],
}

/// In [`Call::status`]: the call returned no handle, and the program had not asked why.
pub const NO_HANDLE: i32 = 1;

/// What is kept from the entry of an OpenCL call or an allocation until its return.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct OpenCall {
    /// When it began, or the size that it asks for.
    pub detail: u64,
    pub return_address: u64,
    /// Where it will put its status or its block, or zero.
    pub result_at: u64,
    /// Of an allocation.
    pub site: u64,
    pub is_held: u32,
    pub gate_closed: u32,
}

/// An OpenCL call has returned.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
pub struct Call {
    pub header: Header,
    pub tid: u32,
    /// The number that the probe carries.
    pub function: u32,
    pub start: u64,
    pub end: u64,
    pub status: i32,
    /// Non-zero if the thread was stopped in it, to take the helper.
    pub is_held: u16,
    pub gate_closed: u16,
}

/// One of the events in [`crate::opencl`].
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
pub struct OpenCl {
    pub header: Header,
    pub tid: u32,
    pub what: u32,
    pub time: u64,
    pub gate_closed: u64,
    pub number: u64,
    pub address: u64,
    /// The names of a launch's kernel and device, or the commands that are done.
    pub payload: [u8; NAME_LEN + DEVICE_LEN],
}

/// A thread passed a point that bounds the runs of a benchmark.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
pub struct Bound {
    pub header: Header,
    pub time: u64,
    /// What its action has in place of a point.
    pub what: u64,
}

pub const PAGE: usize = 4096;
/// In [`Touch::registers`].
pub const STACK_POINTER: usize = 4;

/// A timer sample, with the registers of user mode.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
pub struct Touch {
    pub header: Header,
    pub tid: u32,
    pub cpu: u32,
    pub time: u64,
    pub ip: u64,
    pub in_kernel: u64,
    /// In the order of their encoding.
    pub registers: [u64; 16],
}

/// The same, with the top of the stack from the page that the stack pointer is in.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
pub struct Snapshot {
    pub touch: Touch,
    pub pages: [[u8; PAGE]; 7],
}

/// Memory has come or gone.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
pub struct Block {
    pub header: Header,
    pub tid: u32,
    /// One of the constants in [`crate::memory`].
    pub what: u32,
    pub time: u64,
    pub address: u64,
    pub size: u64,
    /// Where the call returns to.
    pub site: u64,
}

/// The program has called `Mitos_add_symbol`.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
pub struct Declared {
    pub header: Header,
    pub time: u64,
    pub address: u64,
    pub element_bytes: u64,
    pub rank: u64,
    pub dimensions: [u64; MAX_RANK],
    pub name: [u8; 256],
}
