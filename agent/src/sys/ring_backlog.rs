//! Tells how full an eBPF ring buffer is, without taking anything out of it.

use std::{
    io,
    num::NonZeroUsize,
    os::fd::BorrowedFd,
    ptr::NonNull,
    sync::atomic::{AtomicUsize, Ordering},
};

use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use rprofd_shared::arch::PAGE_SIZE;

/// The ring's first page begins with the position of its reader, and the second with that of its writers.
const LEN: NonZeroUsize = NonZeroUsize::new(2 * PAGE_SIZE).unwrap();

pub struct RingBacklog(NonNull<libc::c_void>);

// SAFETY: the mapping belongs to no thread, and is only read, atomically.
unsafe impl Send for RingBacklog {}

impl RingBacklog {
    pub fn map(ring: BorrowedFd) -> io::Result<Self> {
        // SAFETY: the kernel chooses a free address.
        Ok(Self(unsafe { mmap(None, LEN, ProtFlags::PROT_READ, MapFlags::MAP_SHARED, ring, 0) }?))
    }

    /// The bytes that have been written to the ring and not yet read.
    pub fn bytes(&self) -> usize {
        // SAFETY: both positions are aligned words within the mapping, and a relaxed load does not write.
        let [read, written] = [0, PAGE_SIZE]
            .map(|offset| unsafe { self.0.byte_add(offset).cast::<AtomicUsize>().as_ref() }.load(Ordering::Relaxed));
        written.saturating_sub(read)
    }
}

impl Drop for RingBacklog {
    fn drop(&mut self) {
        // SAFETY: no reference into the mapping outlives a call of `bytes`.
        let _ = unsafe { munmap(self.0, LEN.get()) };
    }
}
