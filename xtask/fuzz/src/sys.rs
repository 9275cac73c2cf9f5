//! An allocator that makes a huge allocation a failure. libFuzzer's own `-malloc_limit_mb` needs a sanitizer, and its
//! limit on resident memory misses an allocation that is never written to.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};

const MAX_ALLOCATION_BYTES: usize = 256 << 20;

struct LimitedAllocator;

#[global_allocator]
static ALLOCATOR: LimitedAllocator = LimitedAllocator;

/// Aborts if `size` is over the limit. An allocator must not unwind, and a null result could be handled and so missed.
fn check(size: usize) {
    if size > MAX_ALLOCATION_BYTES {
        eprintln!("ERROR: an allocation of {size} bytes\n{}", std::backtrace::Backtrace::capture());
        std::process::abort();
    }
}

// SAFETY: Every method passes its arguments to the system's allocator unchanged, and none unwinds.
unsafe impl GlobalAlloc for LimitedAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        check(layout.size());
        // SAFETY: The caller meets the same conditions for `System`.
        unsafe { System.alloc(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        check(size);
        // SAFETY: `block` came from `System`, with `layout`.
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `block` came from `System`, with `layout`.
        unsafe { System.dealloc(block, layout) }
    }
}
