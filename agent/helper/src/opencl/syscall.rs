//! The few syscalls that the helper makes. None of them touches `errno`.

use core::{arch::asm, sync::atomic::AtomicU32};

const MMAP: usize = 9;
const MPROTECT: usize = 10;
const FUTEX: usize = 202;
/// Private, anonymous, and not counted against the commit limit.
const SCRATCH: usize = 0x4022;
pub const READ: usize = 1;
pub const WRITE: usize = 2;

/// # Safety
/// The arguments must suit the call.
#[inline(always)]
unsafe fn syscall(number: usize, [a, b, c, d]: [usize; 4]) -> isize {
    let result;
    // SAFETY: the caller's promise.
    unsafe {
        asm!(
            "syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d,
            in("r8") -1isize, in("r9") 0, out("rcx") _, out("r11") _, options(nostack),
        );
    }
    result
}

/// Zeros, which take memory only where they are written.
pub fn map(len: usize) -> Option<usize> {
    // SAFETY: the kernel chooses a free address.
    usize::try_from(unsafe { syscall(MMAP, [0, len, READ | WRITE, SCRATCH]) }).ok()
}

/// # Safety
/// Nothing may need more rights to these pages than `protection` gives.
pub unsafe fn protect(start: usize, end: usize, protection: usize) -> bool {
    let page = start & !4095;
    // SAFETY: the caller's promise.
    unsafe { syscall(MPROTECT, [page, end - page, protection, 0]) == 0 }
}

pub fn sleep_while(word: &AtomicU32, value: u32) {
    // SAFETY: the word outlives the call.
    unsafe { syscall(FUTEX, [word.as_ptr() as usize, 128, value as usize, 0]) };
}

pub fn wake_one(word: &AtomicU32) {
    // SAFETY: the word outlives the call.
    unsafe { syscall(FUTEX, [word.as_ptr() as usize, 129, 1, 0]) };
}
