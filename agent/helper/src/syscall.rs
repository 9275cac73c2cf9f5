//! The few syscalls that the helpers make. They bypass the C library, so the program's `errno` is never changed.

use core::sync::atomic::AtomicU32;

use crate::arch::syscall::{CLOCK_GETTIME, FUTEX, MADVISE, MMAP, MPROTECT, PAGE_LEN, syscall};

pub const PROT_READ: usize = 1;
pub const PROT_WRITE: usize = 2;
pub const CLOCK_MONOTONIC: usize = 1;
const MAP_SHARED: usize = 0x1;
const MAP_PRIVATE: usize = 0x2;
const MAP_ANONYMOUS: usize = 0x20;
const MAP_NORESERVE: usize = 0x4000;
const MADV_REMOVE: usize = 9;
const MADV_DONTFORK: usize = 10;
const MADV_WIPEONFORK: usize = 18;
const FUTEX_WAIT_PRIVATE: usize = 128;
const FUTEX_WAKE_PRIVATE: usize = 129;

/// Maps `len` bytes of zeros, and returns their address. The pages take memory only once they are written, and do not
/// count against the commit limit.
fn map_anonymous(len: usize, sharing: usize) -> Option<usize> {
    let flags = sharing | MAP_ANONYMOUS | MAP_NORESERVE;
    // SAFETY: the kernel chooses a free address, so no existing memory is affected.
    usize::try_from(unsafe { syscall(MMAP, [0, len, PROT_READ | PROT_WRITE, flags]) }).ok()
}

/// Maps `len` bytes of zeros that belong to this process alone, and returns their address.
pub fn map_zeros(len: usize) -> Option<usize> {
    map_anonymous(len, MAP_PRIVATE)
}

/// Like [`map_zeros`], but a child of `fork` finds zeros there again.
pub fn map_zeros_wiped_on_fork(len: usize) -> Option<usize> {
    // SAFETY: the advice concerns only the new mapping.
    map_zeros(len).filter(|&start| unsafe { syscall(MADVISE, [start, len, MADV_WIPEONFORK, 0]) } == 0)
}

/// Maps `len` bytes of zeros that the daemon can open as a file, and that a child of `fork` does not get. Unlike a
/// memfd, such memory takes no descriptor, and the limit on the size of files does not apply to it.
pub fn map_shared_not_inherited(len: usize) -> Option<usize> {
    // SAFETY: the advice concerns only the new mapping.
    map_anonymous(len, MAP_SHARED).filter(|&start| unsafe { syscall(MADVISE, [start, len, MADV_DONTFORK, 0]) } == 0)
}

/// Frees some pages of shared memory, which then read as zeros.
///
/// # Safety
/// Nothing may need what the pages hold.
pub unsafe fn free_shared_pages(start: usize, len: usize) {
    // SAFETY: the caller promises that the contents may go.
    unsafe { syscall(MADVISE, [start, len, MADV_REMOVE, 0]) };
}

/// Reads the seconds and the nanoseconds of the monotonic clock.
pub fn read_monotonic_clock(time: &mut [u64; 2]) {
    // SAFETY: the array has the layout of a `timespec`.
    unsafe { syscall(CLOCK_GETTIME, [CLOCK_MONOTONIC, time.as_mut_ptr() as usize, 0, 0]) };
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
