//! The end-to-end tests, on the real daemon and kernel, with one module for each capability.
//!
//! The module that holds a test sets its tier, and so how `cargo xtask test` runs it:
//!
//! - Directly in its capability's module: quick. The test runs beside others, so timing must not be able to flip it.
//! - In a `slow` module: the same, but `--quick` leaves the test out.
//! - In a `timing` module: the test runs alone, after all the others.
//!
//! `docs/testing.md` says more.

mod bench;
mod causal;
mod causal_waits;
mod cgroups;
mod clusters;
mod code;
mod compare;
mod containers;
mod coz;
mod debug_info;
mod differential;
mod discovery;
mod errors;
mod faults;
mod file_rights;
mod footprint;
mod harm;
mod hosts;
mod hot_marks;
mod html;
mod inheritance;
mod injection;
mod install;
mod installed;
mod kokkos;
mod languages;
mod manual;
mod marks;
mod memory;
mod mounts;
mod mpi;
mod names;
mod off_cpu;
mod one_ranking;
mod opencl;
mod overhead;
mod percentiles;
mod points;
mod probe_safety;
mod processes;
mod profile_file;
mod real_programs;
mod run;
mod runtimes;
mod sampling;
mod sandboxes;
mod scripts;
mod seccomp;
mod service;
mod stacks;
mod text_report;
mod tracing;
mod trust;
mod untraced;
mod waiting;
