//! The harness of the end-to-end tests and the benchmarks. It drives the real binaries, and panics when anything fails.

pub mod browser;
mod client;
pub mod clpeak;
pub mod faults;
pub mod flood;
pub mod knobs;
pub mod memory;
mod opencl;
pub mod perfetto;
mod report;
mod running;
pub mod servers;
mod service;
mod spans;
pub mod tools;
mod users;
mod workload;

pub use client::{Outcome, Session, attach, attach_once, recorded, rprofctl, unspoilt};
pub use report::{Curve, Gain, Report};
pub use running::{Running, eventually, pause};
pub use service::Service;
pub use users::{ALICE, BOB, as_user};
pub use workload::{MPIRUN, binary, compile, compile_with_kokkos, line_of, sh, source, workspace};
