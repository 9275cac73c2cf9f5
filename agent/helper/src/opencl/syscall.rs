//! The few syscalls that the OpenCL helper makes. They bypass the C library, so the program's `errno` is never changed.

use core::sync::atomic::AtomicU32;

use crate::arch::syscall::{FUTEX, MMAP, MPROTECT, PAGE_LEN, syscall};

pub const PROT_READ: usize = 1;
pub const PROT_WRITE: usize = 2;
const MAP_PRIVATE: usize = 0x2;
const MAP_ANONYMOUS: usize = 0x20;
const MAP_NORESERVE: usize = 0x4000;
const FUTEX_WAIT_PRIVATE: usize = 128;
const FUTEX_WAKE_PRIVATE: usize = 129;

/// Maps `len` bytes of zeros, and returns their address. The pages take memory only once they are written, and do not
/// count against the commit limit.
pub fn map_zeros(len: usize) -> Option<usize> {
    let flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    // SAFETY: the kernel chooses a free address, so no existing memory is affected.
    usize::try_from(unsafe { syscall(MMAP, [0, len, PROT_READ | PROT_WRITE, flags]) }).ok()
}

/// Sets the protection of the pages from `start` to `end`, and returns whether that succeeded.
///
/// # Safety
/// Nothing may need more rights to these pages than `protection` gives.
pub unsafe fn protect(start: usize, end: usize, protection: usize) -> bool {
    let page = start & !(PAGE_LEN - 1);
    // SAFETY: the caller promises that the protection is sufficient.
    unsafe { syscall(MPROTECT, [page, end - page, protection, 0]) == 0 }
}

/// Sleeps until [`futex_wake_one`] is called on `word`, unless `word` no longer holds `value`. It may return early.
pub fn futex_wait(word: &AtomicU32, value: u32) {
    // SAFETY: the word outlives the call.
    unsafe { syscall(FUTEX, [word.as_ptr() as usize, FUTEX_WAIT_PRIVATE, value as usize, 0]) };
}

pub fn futex_wake_one(word: &AtomicU32) {
    // SAFETY: the word outlives the call.
    unsafe { syscall(FUTEX, [word.as_ptr() as usize, FUTEX_WAKE_PRIVATE, 1, 0]) };
}
