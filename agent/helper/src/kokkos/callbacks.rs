//! The helper's Kokkos callbacks and its entry point.
//!
//! Each callback exists twice. Kokkos finds the exported one when it loads the helper as its tool. An injected helper
//! has [`hook`] install the private one, which also passes each event on to any tool that was there before.

use core::{
    ffi::{c_char, c_void},
    mem::transmute,
    ptr::null,
};

use super::{events::*, hook};
use crate::probe::emit;

/// The first three of [`crate::KOKKOS_CALLBACKS`] each end a kernel.
const KERNEL_END_CALLBACKS: usize = 3;

type Text = *const c_char;
type Address = *const c_void;

/// The name of a memory space, which Kokkos passes by value.
#[repr(C)]
#[derive(Clone, Copy)]
struct SpaceHandle([c_char; 64]);

fn emit_labelled(event: u32, label: Text) {
    emit(event, label, 0, null(), null());
}

fn emit_event(event: u32) {
    emit_labelled(event, null());
}

/// Defines both forms of each callback. Each line has the callback's index in [`crate::KOKKOS_CALLBACKS`], its private
/// and exported names, its arguments, and how it reports its event.
macro_rules! callbacks {
    ($($index:literal $private:ident $exported:ident($($argument:ident: $type:ty),*) => $report:expr;)*) => {
        $(
            #[unsafe(no_mangle)]
            #[allow(unused_variables)]
            extern "C" fn $exported($($argument: $type),*) {
                $report
            }

            extern "C" fn $private($($argument: $type),*) {
                let previous = hook::previous_callback($index);
                $report;
                if previous != 0 {
                    // SAFETY: Kokkos had this address for the same callback, so the signature is the same.
                    (unsafe { transmute::<usize, extern "C" fn($($type),*)>(previous) })($($argument),*);
                }
                if $index < KERNEL_END_CALLBACKS {
                    hook::uninstall_if_detached();
                }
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
    0 end_for kokkosp_end_parallel_for(id: u64) => emit_event(END_KERNEL);
    1 end_reduce kokkosp_end_parallel_reduce(id: u64) => emit_event(END_KERNEL);
    2 end_scan kokkosp_end_parallel_scan(id: u64) => emit_event(END_KERNEL);
    3 pop_region kokkosp_pop_profile_region() => emit_event(END_REGION);
    4 end_fence kokkosp_end_fence(id: u64) => emit_event(END_FENCE);
    5 end_copy kokkosp_end_deep_copy() => emit_event(END_COPY);
    6 free kokkosp_deallocate_data(space: SpaceHandle, label: Text, address: Address, size: u64)
        => emit(FREE, label, size, address, space.0.as_ptr());
    7 begin_for kokkosp_begin_parallel_for(label: Text, device: u32, id: *mut u64) => emit_labelled(FOR, label);
    8 begin_reduce kokkosp_begin_parallel_reduce(label: Text, device: u32, id: *mut u64) => emit_labelled(REDUCE, label);
    9 begin_scan kokkosp_begin_parallel_scan(label: Text, device: u32, id: *mut u64) => emit_labelled(SCAN, label);
    10 push_region kokkosp_push_profile_region(label: Text) => emit_labelled(REGION, label);
    11 begin_fence kokkosp_begin_fence(label: Text, device: u32, id: *mut u64) => emit_labelled(FENCE, label);
    12 begin_copy kokkosp_begin_deep_copy(
        to_space: SpaceHandle, to: Text, to_address: Address, from_space: SpaceHandle, from: Text, from_address: Address, size: u64
    ) => emit(COPY, to, size, to_address, from);
    13 allocate kokkosp_allocate_data(space: SpaceHandle, label: Text, address: Address, size: u64)
        => emit(ALLOCATE, label, size, address, space.0.as_ptr());
}

/// Kokkos calls this function when it has loaded the helper as its tool.
#[unsafe(no_mangle)]
extern "C" fn kokkosp_init_library() {
    hook::set_loaded_as_tool();
    emit_event(HOOKED);
}

/// The entry point of an injected helper.
#[unsafe(no_mangle)]
extern "C" fn rprofd_hook_kokkos(kokkos: &crate::KokkosArguments) {
    emit_event(if hook::install(kokkos) { HOOKED } else { NOT_YET });
}
