//! The facts of the processor and its Linux ABI that the eBPF programs and the daemon both depend on.

mod x86_64;

pub use x86_64::*;
