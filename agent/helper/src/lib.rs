//! The helpers that pass the events of Kokkos and of OpenCL to a probe. To the daemon and the client, this crate is
//! their images; `build.rs` makes those from this same crate.

#![cfg_attr(image, no_std)]

#[cfg(kokkos_image)]
mod kokkos;
#[cfg(opencl_image)]
mod opencl;
#[cfg(image)]
mod sys;

/// The callbacks, as the names of their setters have them. Each end comes before its beginning, so that in this order
/// no span can begin and not end.
pub const CALLBACKS: [&str; 14] = [
    "end_parallel_for",
    "end_parallel_reduce",
    "end_parallel_scan",
    "pop_region",
    "end_fence",
    "end_deep_copy",
    "deallocate_data",
    "begin_parallel_for",
    "begin_parallel_reduce",
    "begin_parallel_scan",
    "push_region",
    "begin_fence",
    "begin_deep_copy",
    "allocate_data",
];

/// What the entry point for Kokkos takes: the addresses of its functions.
#[repr(C)]
pub struct Kokkos {
    pub is_initialized: usize,
    pub get_callbacks: usize,
    /// In the order of [`CALLBACKS`]. Zero for one that this version lacks.
    pub setters: [usize; CALLBACKS.len()],
}

/// The entries of an OpenCL driver's dispatch table that the helper may need.
pub const TABLE_LEN: usize = 140;

/// What the entry point for OpenCL takes.
#[repr(C)]
pub struct OpenCl {
    /// A driver's dispatch table, and a queue of that driver.
    pub table: usize,
    pub queue: usize,
    pub is_read_only: usize,
    /// Zero if commands are only to be announced.
    pub timing: usize,
}

/// The helper for Kokkos.
#[cfg(not(image))]
pub static IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/kokkos.so"));
#[cfg(not(image))]
pub static OPENCL_IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/opencl.so"));
/// So much of an image is code, and the rest is data.
pub const CODE_LEN: u64 = 0x4000;

/// An image's file name, which differs for each build that differs.
#[cfg(not(image))]
pub fn name_of(image: &[u8]) -> String {
    format!("rprofd-helper-{:08x}.so", crc32fast::hash(image))
}

/// The file name of [`IMAGE`].
#[cfg(not(image))]
pub fn name() -> String {
    name_of(IMAGE)
}

#[cfg(image)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // Nothing in the image can panic: the message's place would need a relocation.
    loop {}
}

#[cfg(test)]
mod tests {
    use object::{Object, ObjectSegment};

    use super::*;

    #[test]
    fn each_image_is_laid_out_in_the_file_as_in_memory() {
        for image in [IMAGE, OPENCL_IMAGE].map(|bytes| object::File::parse(bytes).unwrap()) {
            assert!(image.segments().all(|segment| segment.file_range() == (segment.address(), segment.size())));
            assert_eq!(image.segments().map(|segment| segment.address()).collect::<Vec<_>>(), [0, CODE_LEN]);
        }
    }
}
