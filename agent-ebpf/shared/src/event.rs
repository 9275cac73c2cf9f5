//! What the programs send to the daemon. Each event begins with its kind.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{place::Place, probe::Key};

/// Frames kept of one stack, innermost first.
pub const MAX_FRAMES: usize = 128;

pub const SAMPLE: u32 = 1;
pub const EDGE: u32 = 2;
/// A process mapped code. The event is a bare [`Header`].
pub const MAPPED: u32 = 3;
pub const NEW_KEY: u32 = 4;

#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct Header {
    pub kind: u32,
    pub pid: u32,
}

/// Sent cut off after its last frame.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
pub struct Sample {
    pub header: Header,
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
