//! The harness of the end-to-end tests and the benchmarks. It drives the real binaries, and panics when anything fails.
//!
//! This crate is internal to the rprofd workspace: it is not published, and its interface may change at any time.

pub mod browser;
mod causal;
mod cgroup;
mod client;
pub mod clpeak;
pub mod differential;
pub mod faults;
pub mod footprint;
pub mod grpc;
pub mod knobs;
pub mod known_profile;
pub mod known_samples;
pub mod memory;
pub mod network;
pub mod off_cpu;
pub mod opencl;
pub mod perfetto;
pub mod podman;
pub mod preload;
mod report;
mod running;
pub mod runtimes;
pub mod servers;
mod service;
pub mod slurm;
mod spans;
mod stacks;
pub mod synthetic_job;
pub mod synthetic_profile;
pub mod tools;
mod users;
mod wait;
mod workload;

pub use causal::{ExpectedGain, expect_gains, gain, record_causal, record_until, record_until_sure};
pub use cgroup::Cgroup;
pub use client::{Outcome, Session, read_records, record_answers, rprofctl};
pub use report::{Curve, Gain, Report};
pub use running::Running;
pub use service::Service;
pub use stacks::{Stacks, sample_stacks};
pub use users::{ALICE, BOB, as_user};
pub use wait::{eventually, sleep};
pub use workload::{MPIRUN, binary, compile, compile_with_kokkos, line_of, sh, source, target_folder, workspace};
