//! The parts of the System V ABI that the helpers rely on.

use core::arch::asm;

/// Returns the thread pointer, which no two living threads share.
pub fn thread_pointer() -> usize {
    let pointer: usize;
    // SAFETY: the ABI keeps the thread pointer at `fs:0`, in every program that has a C library.
    unsafe { asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly, preserves_flags)) };
    pointer
}

/// Calls a function that takes no argument and returns a large struct by value. The struct is written to `result`.
///
/// # Safety
///
/// `function` must be the address of such a function, and `result` must have room for the struct.
#[cfg(kokkos_image)]
#[inline(always)]
pub unsafe fn call_returning_struct(function: usize, result: *mut usize) {
    // SAFETY: the ABI passes the address for such a result as a hidden first argument. The caller promises the rest.
    unsafe { core::mem::transmute::<usize, extern "C" fn(*mut usize)>(function)(result) }
}
