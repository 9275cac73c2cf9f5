//! Two functions to time probes on. The kernel emulates the first instruction of one, and single-steps the other's.

use std::arch::naked_asm;

#[unsafe(naked)]
pub extern "C" fn emulated() {
    naked_asm!("nop", "ret")
}

#[unsafe(naked)]
pub extern "C" fn single_stepped() {
    naked_asm!("lea rax, [rdi + 1]", "ret")
}
