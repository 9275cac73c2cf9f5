//! The eBPF programs of one recording. Each program first looks its task up in the recording's thread table.
//! For any target but BPF this crate is an empty program, so that the workspace builds as a whole.

#![cfg_attr(target_arch = "bpf", no_std, no_main, allow(unsafe_code))]

#[cfg(target_arch = "bpf")]
mod programs;

#[cfg(not(target_arch = "bpf"))]
fn main() {}
