//! Makes glibc's allocator give freed memory back to the kernel. By default it raises its thresholds for that each time
//! a large block is freed, until each of its arenas keeps up to 64 MB. Other C libraries need no help.

/// A block of this size is a mapping of its own, and an arena keeps at most this much free memory at its end.
#[cfg(target_env = "gnu")]
const THRESHOLD_BYTES: libc::c_int = 1 << 20;

/// Fixes the allocator's thresholds. Call this before a second thread starts.
pub fn limit_free_memory() {
    #[cfg(target_env = "gnu")]
    for parameter in [libc::M_MMAP_THRESHOLD, libc::M_TRIM_THRESHOLD] {
        // SAFETY: the call takes only integers.
        unsafe { libc::mallopt(parameter, THRESHOLD_BYTES) };
    }
}

/// Gives back the free pages between the blocks that are in use.
pub fn release_free_memory() {
    // SAFETY: the call takes only an integer.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
