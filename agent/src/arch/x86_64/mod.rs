//! x86-64.

pub mod calibration_target;
mod parser_syscalls;
mod registers;
pub mod stub;
mod timed_calls;

pub use self::{
    parser_syscalls::{PARSER_SYSCALLS, SECCOMP_ARCH},
    registers::Registers,
    timed_calls::{SYSCALL_INSTRUCTION_SIZE, TimeoutSource, restarts_with_whole_timeout, timeout_source},
};

/// Whether a thread has a hardware shadow stack, by the text of its `status` file in `/proc`.
pub fn has_shadow_stack(status: &str) -> bool {
    status.lines().any(|line| line.strip_prefix("x86_Thread_features:").is_some_and(|list| list.contains("shstk")))
}
