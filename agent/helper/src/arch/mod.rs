//! Everything in the helpers that depends on the processor: inline assembly, syscall numbers, calling conventions and
//! the page size. A new architecture is a module with the same items as `x86_64`.

#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "x86_64")]
pub(crate) use self::x86_64::*;

#[cfg(not(target_arch = "x86_64"))]
compile_error!("the helpers support only x86-64");
