//! Everything in the daemon that depends on the architecture.

mod x86_64;

pub use self::x86_64::{PARSER_SYSCALLS, SECCOMP_ARCH};
