//! The syscall instruction, the numbers of the syscalls that the helpers make, and the page size.

use core::arch::asm;

pub const MMAP: usize = 9;
pub const MPROTECT: usize = 10;
pub const MADVISE: usize = 28;
pub const FUTEX: usize = 202;
pub const CLOCK_GETTIME: usize = 228;

pub const PAGE_LEN: usize = 4096;

/// Makes a syscall, and returns its result or a negated error number. The fifth and sixth arguments are always -1 and
/// 0, which are the descriptor and the offset of an anonymous `mmap`.
///
/// # Safety
/// The arguments must be valid for the syscall `number`.
#[inline(always)]
pub unsafe fn syscall(number: usize, [a, b, c, d]: [usize; 4]) -> isize {
    let result;
    // SAFETY: the caller promises valid arguments, and the registers that the kernel overwrites are declared.
    unsafe {
        asm!(
            "syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d,
            in("r8") -1isize, in("r9") 0, out("rcx") _, out("r11") _, options(nostack),
        );
    }
    result
}
