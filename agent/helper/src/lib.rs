//! The helpers: two small libraries that run inside a target, and report the events of Kokkos and of OpenCL.
//! This crate is internal to rprofd. It is not published, and any release may change it.
//!
//! The crate is compiled in two ways. `build.rs` compiles it with `--cfg image` into the *image* of each helper, which
//! is a `no_std` shared library. The daemon and the client link the ordinary build, which holds those images as bytes,
//! and the types of the arguments that their entry points take.

#![cfg_attr(image, no_std)]

#[cfg(image)]
mod arch;
#[cfg(kokkos_image)]
mod kokkos;
#[cfg(opencl_image)]
mod opencl;
#[cfg(image)]
#[allow(dead_code, reason = "each helper needs only a part")]
mod probe;
#[cfg(image)]
#[allow(dead_code, reason = "each helper needs only a part")]
mod ring;
#[cfg(image)]
#[path = "../../../agent-ebpf/shared/src/helper_ring.rs"]
#[expect(dead_code, reason = "only the daemon reads records")]
mod ring_format;
#[cfg(image)]
#[allow(dead_code, reason = "each helper needs only a part")]
mod syscall;

/// The Kokkos callbacks that the helper installs, each by the NAME in its setter `set_NAME_callback`. The callbacks
/// that end a span come first, so that if they are installed in this order no span can be seen to begin but not to end.
pub const KOKKOS_CALLBACKS: [&str; 18] = [
    "end_parallel_for",
    "end_parallel_reduce",
    "end_parallel_scan",
    "pop_region",
    "end_fence",
    "end_deep_copy",
    "deallocate_data",
    "stop_profile_section",
    "destroy_profile_section",
    "begin_parallel_for",
    "begin_parallel_reduce",
    "begin_parallel_scan",
    "push_region",
    "begin_fence",
    "begin_deep_copy",
    "allocate_data",
    "create_profile_section",
    "start_profile_section",
];

/// The environment variable in which the client gives a launched program the path of the Kokkos helper. The daemon
/// renames it in place to the variable that the program's Kokkos reads, so it is as long as the longest of those.
pub const KOKKOS_TOOL_VARIABLE: &str = "RPROFD_KOKKOS_TOOL_LIB";

/// The argument of the Kokkos helper's entry point: the addresses of Kokkos's functions in the target.
#[repr(C)]
pub struct KokkosArguments {
    pub is_initialized: usize,
    pub get_callbacks: usize,
    /// The `bool` that makes Kokkos fence before the callbacks of kernels and regions. Zero if it was not found.
    pub fencing_flag: usize,
    /// The function with which a tool asks for a global fence. Zero if this version of Kokkos has none.
    pub fence: usize,
    /// The setter of each callback, in the order of [`KOKKOS_CALLBACKS`]. Zero stands for a setter that this version of
    /// Kokkos lacks.
    pub setters: [usize; KOKKOS_CALLBACKS.len()],
    /// Not zero if the recording reads spans from the ring.
    pub uses_ring: usize,
}

/// How many entries, from the start of an OpenCL driver's dispatch table, the helper may read.
pub const DISPATCH_TABLE_LEN: usize = 140;

/// The argument of the OpenCL helper's entry point.
#[repr(C)]
pub struct OpenClArguments {
    /// The address of a driver's dispatch table.
    pub table: usize,
    /// A command queue of the same driver, through which the helper asks for the driver's version.
    pub queue: usize,
    /// The driver's platform, which serves in place of the queue if it is not zero.
    pub platform: usize,
    /// Not zero if the dispatch table is in read-only memory.
    pub is_read_only: usize,
    /// Not zero if commands are to be timed. Otherwise only their launches are reported.
    pub timing: usize,
    /// Not zero if the helper is to report which commands and calls wait for which commands.
    pub follows_dependencies: usize,
    /// The loader's `clGetPlatformIDs` if the helper is to report the other drivers, and otherwise zero.
    pub list_platforms: usize,
}

/// The size of the larger of [`KokkosArguments`] and [`OpenClArguments`], in words of 8 bytes.
pub const MAX_ARGUMENT_WORDS: usize = {
    let (kokkos, opencl) = (size_of::<KokkosArguments>(), size_of::<OpenClArguments>());
    (if kokkos > opencl { kokkos } else { opencl }).div_ceil(8)
};

/// The image of the Kokkos helper.
#[cfg(not(image))]
pub static KOKKOS_IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/kokkos.so"));
/// The image of the OpenCL helper.
#[cfg(not(image))]
pub static OPENCL_IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/opencl.so"));
/// The first `CODE_LEN` bytes of an image are its code, and the rest is its data.
pub const CODE_LEN: u64 = 0x7000;

/// Returns the file name of an image. The name includes a checksum, so that different builds have different names.
#[cfg(not(image))]
pub fn file_name_of(image: &[u8]) -> String {
    format!("rprofd-helper-{:08x}.so", crc32fast::hash(image))
}

/// Returns the file name of [`KOKKOS_IMAGE`].
#[cfg(not(image))]
pub fn name() -> String {
    file_name_of(KOKKOS_IMAGE)
}

#[cfg(image)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // This handler is never reached. Code that can panic would need a relocation for its source location, so it would
    // fail to link.
    loop {}
}

#[cfg(test)]
mod tests {
    use object::{Object, ObjectSegment};

    use super::*;

    #[test]
    fn each_image_is_laid_out_in_the_file_as_in_memory() {
        for image in [KOKKOS_IMAGE, OPENCL_IMAGE].map(|bytes| object::File::parse(bytes).unwrap()) {
            assert!(image.segments().all(|segment| segment.file_range() == (segment.address(), segment.size())));
            assert_eq!(image.segments().map(|segment| segment.address()).collect::<Vec<_>>(), [0, CODE_LEN]);
        }
    }
}
