//! The helper that times OpenCL's commands. It stands in the dispatch table of each driver, behind the ICD loader.
//!
//! It never calls a driver while it holds its lock, because a driver may call the program back, and the program the
//! driver. It imports nothing, so nothing here may need `memcpy` or be able to panic.

mod commands;
mod disguises;
mod driver;
mod enqueue;
#[path = "../../../../agent-ebpf/shared/src/opencl.rs"]
#[expect(dead_code, reason = "one event is the probes' own")]
mod events;
mod hook;
mod pending;
mod state;
mod syscall;
mod twins;
