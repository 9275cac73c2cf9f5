//! What the daemon and its eBPF programs agree on: memory layouts, and the arithmetic that runs in the kernel.
//! It builds for both, so the host can test it.

#![cfg_attr(not(test), no_std)]
#![cfg_attr(target_arch = "bpf", feature(core_intrinsics), allow(internal_features))]

pub mod clock;
pub mod control;
pub mod event;
pub mod kokkos;
pub mod latency;
pub mod memory;
pub mod opencl;
pub mod place;
pub mod probe;
mod sys;
pub mod task;
pub mod unwind;
pub mod x86_64;

pub use sys::Word;
