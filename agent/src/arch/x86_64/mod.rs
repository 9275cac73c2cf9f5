//! What is specific to x86-64.

mod parser_syscalls;

pub use self::parser_syscalls::{PARSER_SYSCALLS, SECCOMP_ARCH};
