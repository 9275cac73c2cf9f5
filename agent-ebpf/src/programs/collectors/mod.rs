//! The kernel's half of each collector that has one of its own.

pub mod kokkos;
pub mod memory;
pub mod opencl;
pub mod sample;
pub mod selected_object;
pub mod trace;
