//! What the trace collector and its probes agree on.
//!
//! Tracing probes are attached in shards. To drop some probes, the daemon attaches the rest of their shard anew with the
//! next generation number, and then switches the shard to that generation. Only hits of the current generation count.

use crate::{
    Word,
    control::{CollectorControl, Control},
};

pub const SHARDS: usize = 32;
/// Set in the parameter of a tracing probe in Go code. The other bits are the probe's generation.
pub const IN_GO: u8 = 0x80;

/// The shard of the probe with this id. Neighbours share a shard, since they tend to be dropped together.
#[inline(always)]
pub fn shard_of(probe: u32) -> usize {
    probe as usize / 512 % SHARDS
}

#[repr(C)]
pub struct TraceControl {
    /// The current generation of each shard. Zero while nothing is traced.
    pub generations: [Word; SHARDS],
}

impl CollectorControl for TraceControl {
    fn within(control: &Control) -> &Self {
        &control.trace
    }
}
