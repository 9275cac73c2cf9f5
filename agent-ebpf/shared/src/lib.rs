//! What the daemon and its eBPF programs agree on: memory layouts, and the arithmetic that runs in the kernel.
//! The crate builds for both, so the host can test it. It is internal to rprofd, and promises no stable interface.

#![cfg_attr(not(test), no_std)]
#![cfg_attr(target_arch = "bpf", feature(core_intrinsics), allow(internal_features))]

pub mod address;
pub mod arch;
pub mod cgroup;
pub mod clock;
pub mod control;
pub mod cpu_clock;
pub mod device_clock;
pub mod event;
pub mod helper_ring;
pub mod histogram;
pub mod hold;
pub mod kokkos;
pub mod latency;
pub mod memory;
pub mod opencl;
pub mod probe;
pub mod python;
pub mod region;
pub mod requests;
pub mod sample;
pub mod seccomp;
pub mod selection;
mod sys;
pub mod tables;
pub mod task;
pub mod trace;
pub mod unwind;
pub mod wait;

pub use sys::Word;
