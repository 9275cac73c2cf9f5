//! Thunks: many small entry points that all call one handler, each with its own number. They let one Rust function
//! stand in for many functions of a dispatch table.

/// The distance in bytes from one thunk to the next.
pub const THUNK_LEN: usize = 16;

/// Defines `$count` thunks. Each calls `$handler`, an `extern "C" fn(u32, &mut [usize; 14]) -> usize`, with its own
/// number and with the arguments of its caller laid out as an array, and returns what the handler returns.
///
/// The array always has six arguments from registers and eight from the stack. If the caller passed fewer, the rest of
/// the array is whatever those places held.
macro_rules! define_thunks {
    ($count:expr, $handler:path) => {
        core::arch::global_asm!(
            ".pushsection .text.thunks, \"ax\"",
            ".balign {thunk_len}; .globl rprofd_thunks; .hidden rprofd_thunks",
            "rprofd_thunks: .cfi_startproc",
            ".set .Lnumber, 0",
            ".rept {count}",
            "endbr64; mov r11d, offset .Lnumber; jmp 2f; .balign {thunk_len}",
            ".set .Lnumber, .Lnumber + 1",
            ".endr",
            "2: push rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16",
            "mov rbp, rsp; .cfi_def_cfa_register rbp",
            ".rept 8",
            "push qword ptr [rsp + 72]",
            ".endr",
            "push r9; push r8; push rcx; push rdx; push rsi; push rdi",
            "mov edi, r11d; mov rsi, rsp; call {handler}",
            "leave; .cfi_def_cfa rsp, 8",
            "ret; .cfi_endproc",
            ".popsection",
            thunk_len = const $crate::arch::thunks::THUNK_LEN,
            count = const $count,
            handler = sym $handler,
        );
    };
}
pub(crate) use define_thunks;

/// Returns the address of the thunk with this `number`, among those that [`define_thunks`] has defined.
pub fn address(number: usize) -> usize {
    let first: usize;
    // SAFETY: the instruction only computes an address.
    unsafe { core::arch::asm!("lea {}, [rip + rprofd_thunks]", out(reg) first, options(pure, nomem, nostack)) };
    first + number * THUNK_LEN
}
