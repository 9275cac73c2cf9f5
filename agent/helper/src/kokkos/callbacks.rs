//! The helper's Kokkos callbacks and its entry point.
//!
//! Each callback exists twice. Kokkos finds the exported one when it loads the helper as its tool. An injected helper
//! has [`hook`] install the private one, which also passes each event on to any tool that was there before.

use core::{
    ffi::{c_char, c_void},
    mem::transmute,
    ptr::null,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use super::{events::*, fences, hook, span_events};
use crate::probe::{self, emit};

/// A section that was created before the helper was installed has an uninitialised id. The helper's ids start at an
/// arbitrary large number, so that such a section is unlikely to be taken for another.
static NEXT_SECTION_ID: AtomicU32 = AtomicU32::new(0x9e37_79b9);

type Text = *const c_char;
type Address = *const c_void;

/// The name of a memory space, which Kokkos passes by value.
#[repr(C)]
#[derive(Clone, Copy)]
struct SpaceHandle([c_char; 64]);

/// The functions that Kokkos offers to a tool.
#[repr(C)]
struct ToolInterface {
    fence: usize,
    reserved: [usize; 31],
}

fn report_labelled(event: u32, label: Text) {
    span_events::report(event, label, 0, null());
}

fn report(event: u32) {
    report_labelled(event, null());
}

fn report_section(event: u32, label: Text, id: u32) {
    span_events::report(event, label, id.into(), null());
}

fn begin_kernel(event: u32, label: Text, device: u32, id: &mut u64) {
    fences::before_kernel(device, id);
    report_labelled(event, label);
}

fn end_kernel(id: u64) {
    fences::after_kernel(id);
    report(END_KERNEL);
}

/// Defines both forms of each callback. Each line has the callback's index in [`crate::KOKKOS_CALLBACKS`], its private
/// and exported names, its arguments, and what it does. What follows `then` is done after any tool that was there
/// before has had the event.
macro_rules! callbacks {
    ($($index:literal $private:ident $exported:ident($($argument:ident: $type:ty),*) => $first:expr $(, then $last:expr)?;)*) => {
        $(
            #[unsafe(no_mangle)]
            #[allow(unused_variables)]
            extern "C" fn $exported($($argument: $type),*) {
                $first;
                $($last;)?
            }

            extern "C" fn $private($($argument: $type),*) {
                let previous = hook::previous_callback($index);
                $first;
                if previous != 0 {
                    // SAFETY: Kokkos had this address for the same callback, so the signature is the same.
                    (unsafe { transmute::<usize, extern "C" fn($($type),*)>(previous) })($($argument),*);
                }
                $($last;)?
            }
        )*

        /// Calls `visit` with the index and the address of each private callback. A table of the addresses would need
        /// relocations.
        #[inline(always)]
        pub fn for_each_private(visit: &mut impl FnMut(usize, usize)) {
            $(visit($index, $private as *const () as usize);)*
        }
    };
}

callbacks! {
    0 end_for kokkosp_end_parallel_for(id: u64) => end_kernel(id), then hook::uninstall_if_detached();
    1 end_reduce kokkosp_end_parallel_reduce(id: u64) => end_kernel(id), then hook::uninstall_if_detached();
    2 end_scan kokkosp_end_parallel_scan(id: u64) => end_kernel(id), then hook::uninstall_if_detached();
    3 pop_region kokkosp_pop_profile_region() => report(END_REGION);
    4 end_fence kokkosp_end_fence(id: u64) => report(END_FENCE);
    5 end_copy kokkosp_end_deep_copy() => report(END_COPY);
    6 free kokkosp_deallocate_data(space: SpaceHandle, label: Text, address: Address, size: u64)
        => emit(FREE, label, size, address, space.0.as_ptr());
    7 stop_section kokkosp_stop_profile_section(id: u32) => report_section(STOP_SECTION, null(), id);
    8 destroy_section kokkosp_destroy_profile_section(id: u32) => report_section(DESTROY_SECTION, null(), id);
    9 begin_for kokkosp_begin_parallel_for(label: Text, device: u32, id: &mut u64) => begin_kernel(FOR, label, device, id);
    10 begin_reduce kokkosp_begin_parallel_reduce(label: Text, device: u32, id: &mut u64)
        => begin_kernel(REDUCE, label, device, id);
    11 begin_scan kokkosp_begin_parallel_scan(label: Text, device: u32, id: &mut u64)
        => begin_kernel(SCAN, label, device, id);
    12 push_region kokkosp_push_profile_region(label: Text) => report_labelled(REGION, label);
    13 begin_fence kokkosp_begin_fence(label: Text, device: u32, id: *mut u64) => report_labelled(FENCE, label);
    14 begin_copy kokkosp_begin_deep_copy(
        to_space: SpaceHandle, to: Text, to_address: Address, from_space: SpaceHandle, from: Text, from_address: Address, size: u64
    ) => span_events::report(COPY, to, size, from);
    15 allocate kokkosp_allocate_data(space: SpaceHandle, label: Text, address: Address, size: u64)
        => emit(ALLOCATE, label, size, address, space.0.as_ptr());
    // A tool that was there before may give the section another id, which is then the one to report.
    16 create_section kokkosp_create_profile_section(label: Text, id: &mut u32)
        => *id = NEXT_SECTION_ID.fetch_add(1, Relaxed), then report_section(CREATE_SECTION, label, *id);
    17 start_section kokkosp_start_profile_section(id: u32) => report_section(START_SECTION, null(), id);
}

/// Kokkos calls this function when it has loaded the helper as its tool, to ask whether the helper needs its fences.
#[unsafe(no_mangle)]
extern "C" fn kokkosp_request_tool_settings(_: u32, requires_global_fencing: &mut bool) {
    *requires_global_fencing = false;
}

/// Kokkos calls this function when it has loaded the helper as its tool.
#[unsafe(no_mangle)]
extern "C" fn kokkosp_provide_tool_programming_interface(_: u32, interface: ToolInterface) {
    fences::use_function(interface.fence);
}

/// Kokkos calls this function when it has loaded the helper as its tool.
#[unsafe(no_mangle)]
extern "C" fn kokkosp_init_library() {
    hook::set_loaded_as_tool();
    if probe::is_attached() && !probe::wants_synchronous_events() {
        span_events::use_ring();
    }
    emit(HOOKED, null(), 0, null(), null());
}

/// The entry point of an injected helper.
#[unsafe(no_mangle)]
extern "C" fn rprofd_hook_kokkos(kokkos: &crate::KokkosArguments) {
    match hook::install(kokkos) {
        Some(has_regions) => emit(HOOKED, null(), if has_regions { 0 } else { WITHOUT_REGIONS }, null(), null()),
        None => emit(NOT_YET, null(), 0, null(), null()),
    }
}
