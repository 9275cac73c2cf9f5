//! An eBPF array, mapped into the daemon.

use std::{io, marker::PhantomData, num::NonZeroUsize, ops::Deref, os::fd::AsFd, ptr::NonNull};

use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use rprofd_shared::{Word, control::Control, seccomp::FilterCopy};

/// # Safety
/// The type must consist of nothing but [`Word`]s, which may hold any value and change at any time.
pub unsafe trait Words: Sync {}
// SAFETY: `Control` is `repr(C)`, and nests only words, arrays of them and structures of them.
unsafe impl Words for Control {}
// SAFETY: `FilterCopy` is `repr(C)`, and has only words and arrays of them.
unsafe impl Words for FilterCopy {}
// SAFETY: the type is an array of words.
unsafe impl<const N: usize> Words for [Word; N] {}

pub struct SharedMemory<T: Words>(NonNull<libc::c_void>, PhantomData<T>);

// SAFETY: the memory is reached only through `&T`, and `T` is `Sync`.
unsafe impl<T: Words> Send for SharedMemory<T> {}
// SAFETY: the memory is reached only through `&T`, and `T` is `Sync`.
unsafe impl<T: Words> Sync for SharedMemory<T> {}

impl<T: Words> SharedMemory<T> {
    pub fn map(array: impl AsFd) -> io::Result<Self> {
        let len = const { NonZeroUsize::new(size_of::<T>()).unwrap() };
        // SAFETY: the kernel chooses a free address, and refuses a length beyond the array's.
        let start =
            unsafe { mmap(None, len, ProtFlags::PROT_READ | ProtFlags::PROT_WRITE, MapFlags::MAP_SHARED, array, 0) }?;
        Ok(Self(start, PhantomData))
    }
}

impl<T: Words> Deref for SharedMemory<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the mapping is aligned, as large as `T`, and lasts as long as `self`.
        unsafe { self.0.cast().as_ref() }
    }
}

impl<T: Words> Drop for SharedMemory<T> {
    fn drop(&mut self) {
        // SAFETY: no reference into the mapping outlives `self`.
        let _ = unsafe { munmap(self.0, size_of::<T>()) };
    }
}
