//! x86-64.

pub mod calibration_target;
pub mod hazard_trials;
pub mod helper_syscalls;
mod parser_syscalls;
mod registers;
pub mod stub;
mod timed_calls;

pub use self::{
    parser_syscalls::{PARSER_SYSCALLS, SECCOMP_ARCH},
    registers::Registers,
    timed_calls::{SYSCALL_INSTRUCTION_SIZE, TimeoutSource, restarts_with_whole_timeout, timeout_source},
};

/// Whether the CPU and the kernel let programs have a hardware shadow stack, by the text of `/proc/cpuinfo`.
pub fn offers_shadow_stacks(cpuinfo: &str) -> bool {
    cpuinfo.split_whitespace().any(|flag| flag == "user_shstk")
}

/// Whether a thread has a hardware shadow stack, by the text of its `status` file in `/proc`.
pub fn has_shadow_stack(status: &str) -> bool {
    status.lines().any(|line| line.strip_prefix("x86_Thread_features:").is_some_and(|list| list.contains("shstk")))
}

/// The `int3` instruction, which a uprobe puts in place of the first byte of the probed instruction.
pub const BREAKPOINT: u8 = 0xcc;

/// Whether `code` ends in `int 3`, which traps like a [`BREAKPOINT`] but is always the program's own.
pub fn ends_in_explicit_trap(code: &[u8]) -> bool {
    code.ends_with(&[0xcd, 0x03])
}

/// The name of `clock_gettime` in the vDSO.
pub const VDSO_CLOCK_FUNCTION: &str = "__vdso_clock_gettime";
