//! A word of memory that the kernel and the daemon both write, and the promises that aya wants about our layouts.

#![allow(unsafe_code)]

/// 64 bits of shared memory. Arithmetic wraps.
#[cfg(not(target_arch = "bpf"))]
#[repr(transparent)]
pub struct Word(core::sync::atomic::AtomicU64);

#[cfg(not(target_arch = "bpf"))]
impl Word {
    pub fn get(&self) -> u64 {
        self.0.load(core::sync::atomic::Ordering::Acquire)
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, core::sync::atomic::Ordering::Release);
    }
}

/// 64 bits of shared memory. Arithmetic wraps. The BPF target offers no atomic types, only the instructions.
#[cfg(target_arch = "bpf")]
#[repr(transparent)]
pub struct Word(core::cell::UnsafeCell<u64>);

#[cfg(target_arch = "bpf")]
impl Word {
    #[inline(always)]
    pub fn get(&self) -> u64 {
        // SAFETY: the cell is aligned, and an aligned 64-bit load is indivisible.
        unsafe { self.0.get().read_volatile() }
    }

    #[inline(always)]
    pub fn set(&self, value: u64) {
        // SAFETY: as in `get`.
        unsafe { self.0.get().write_volatile(value) }
    }

    /// Returns the value before the addition.
    #[inline(always)]
    pub fn add(&self, amount: u64) -> u64 {
        use core::intrinsics::{AtomicOrdering::SeqCst, atomic_xadd};
        // SAFETY: the pointer comes from a live, aligned cell.
        unsafe { atomic_xadd::<u64, u64, { SeqCst }>(self.0.get(), amount) }
    }

    /// Stores `new` if the word holds `old`, and tells whether it did.
    #[inline(always)]
    pub fn compare_and_swap(&self, old: u64, new: u64) -> bool {
        use core::intrinsics::{AtomicOrdering::SeqCst, atomic_cxchg};
        // SAFETY: as in `add`.
        unsafe { atomic_cxchg::<u64, { SeqCst }, { SeqCst }>(self.0.get(), old, new).1 }
    }

    /// Raises the word to at least `value`. The method gives up after two lost races, since a program may not spin.
    #[inline(always)]
    pub fn raise(&self, value: u64) {
        for _ in 0..2 {
            let seen = self.get();
            if seen >= value || self.compare_and_swap(seen, value) {
                return;
            }
        }
    }
}

// The types below are `repr(C)` integers with no padding, which their zerocopy derives check.
#[cfg(feature = "aya")]
const _: () = {
    // SAFETY: any bit pattern is a valid value, and no byte is padding.
    unsafe impl aya::Pod for crate::task::Thread {}
    // SAFETY: any bit pattern is a valid value, and no byte is padding.
    unsafe impl aya::Pod for crate::address::AddressSpace {}
    // SAFETY: any bit pattern is a valid value, and no byte is padding.
    unsafe impl aya::Pod for crate::wait::ThreadWait {}
};
