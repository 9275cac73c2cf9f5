//! The collectors, which turn a recording's events into records. They know neither each other nor gRPC.

mod bench;
mod call_tree;
mod causal;
mod kokkos;
mod memory;
mod off_cpu;
mod opencl;
mod sample;
mod trace;

pub use self::memory::choose_source as choose_memory_source;
use crate::collector::CollectorType;

/// Every collector, in no order that matters.
pub const REGISTRY: &[CollectorType] = &[
    bench::TYPE,
    call_tree::TYPE,
    causal::TYPE,
    kokkos::TYPE,
    memory::TYPE,
    off_cpu::TYPE,
    opencl::TYPE,
    sample::TYPE,
    trace::TYPE,
];
