//! The helper that passes the events of Kokkos to a probe. To the daemon and the client, this crate is the helper's
//! image; `build.rs` makes that image from this same crate.

#![cfg_attr(image, no_std)]

#[cfg(image)]
mod callbacks;
#[cfg(image)]
mod hook;
#[cfg(image)]
#[path = "../../../agent-ebpf/shared/src/kokkos.rs"]
#[expect(dead_code, reason = "the helper needs only the events")]
mod kokkos;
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

/// What the helper's entry point takes: the addresses of functions of Kokkos.
#[repr(C)]
pub struct Kokkos {
    pub is_initialized: usize,
    pub get_callbacks: usize,
    /// In the order of [`CALLBACKS`]. Zero for one that this version lacks.
    pub setters: [usize; CALLBACKS.len()],
}

#[cfg(not(image))]
pub static IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/helper.so"));
/// So much of the image is code, and the rest is data.
pub const CODE_LEN: u64 = 0x2000;

/// The image's file name, which differs for each build that differs.
#[cfg(not(image))]
pub fn name() -> String {
    format!("rprofd-helper-{:08x}.so", crc32fast::hash(IMAGE))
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
    fn the_image_is_laid_out_in_the_file_as_in_memory() {
        let image = object::File::parse(IMAGE).unwrap();
        assert!(image.segments().all(|segment| segment.file_range() == (segment.address(), segment.size())));
        assert_eq!(image.segments().map(|segment| segment.address()).collect::<Vec<_>>(), [0, CODE_LEN]);
    }
}
