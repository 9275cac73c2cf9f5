//! The harness of the end-to-end tests and the benchmarks. It drives the real binaries, and panics when anything fails.

mod client;
pub mod knobs;
mod report;
mod running;
pub mod servers;
mod workload;

pub use client::{Outcome, Service, Session, attach, rprofctl, unspoilt};
pub use report::{Curve, Gain, Report};
pub use running::{Running, eventually, pause};
pub use workload::{binary, compile, line_of, sh, source, workspace};
