//! Access to a thread's registers, which differ with the processor.

mod x86_64;

pub use x86_64::*;
