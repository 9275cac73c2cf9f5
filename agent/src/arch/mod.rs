//! All that the daemon knows of the processor. Another architecture would provide the same names.

#![allow(unsafe_code)]

mod x86_64;

pub use x86_64::*;
