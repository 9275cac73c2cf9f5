//! The OpenCL helper, which times calls on the host and commands on the device. It replaces entries in the dispatch
//! table of each driver, so it sits between the ICD loader and the driver.
//!
//! The helper never calls a driver while it holds its lock, because the driver may call the program back, and the
//! program may then call the driver. The helper has no relocations, so no code here may be able to panic. That is why
//! indices are often taken modulo the length of their array.

mod commands;
mod dependencies;
mod driver;
mod enqueue;
mod event_types;
#[path = "../../../../agent-ebpf/shared/src/opencl.rs"]
#[expect(dead_code, reason = "a part concerns only the eBPF programs")]
mod events;
mod hook;
mod intercept;
mod pending;
mod shadow_queues;
mod state;
