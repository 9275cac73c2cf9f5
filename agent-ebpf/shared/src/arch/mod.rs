//! The facts of the processor and its Linux ABI that the eBPF programs and the daemon both depend on.

mod blocking_calls;
mod x86_64;

pub use blocking_calls::*;
pub use x86_64::*;
