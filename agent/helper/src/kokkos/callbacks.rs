//! Each callback twice: exported, for Kokkos to find when it loads the helper as its tool, and private, for
//! [`hook`] to put in front of whichever tool there is.

use core::{
    ffi::{c_char, c_void},
    mem::transmute,
    ptr::null,
};

use super::{events::*, hook};
use crate::sys::emit;

type Text = *const c_char;
type Address = *const c_void;

/// The name of a memory space, which Kokkos passes by value.
#[repr(C)]
#[derive(Clone, Copy)]
struct Space([c_char; 64]);

fn begin(what: u32, label: Text) {
    emit(what, label, 0, null(), null());
}

fn end(what: u32) {
    begin(what, null());
}

/// The index is that in [`crate::CALLBACKS`].
macro_rules! callbacks {
    ($($index:literal $private:ident $exported:ident($($argument:ident: $type:ty),*) => $report:expr;)*) => {
        $(
            #[unsafe(no_mangle)]
            #[allow(unused_variables)]
            extern "C" fn $exported($($argument: $type),*) {
                $report
            }

            extern "C" fn $private($($argument: $type),*) {
                let previous = hook::previous($index);
                $report;
                if previous != 0 {
                    // SAFETY: Kokkos held this address for the same callback.
                    (unsafe { transmute::<usize, extern "C" fn($($type),*)>(previous) })($($argument),*);
                }
                if $index < 3 {
                    hook::leave_if_unheard();
                }
            }
        )*

        /// Visits the index and address of each private one. A table of them would need relocations.
        #[inline(always)]
        pub fn each(visit: &mut impl FnMut(usize, usize)) {
            $(visit($index, $private as *const () as usize);)*
        }
    };
}

callbacks! {
    0 end_for kokkosp_end_parallel_for(id: u64) => end(END_KERNEL);
    1 end_reduce kokkosp_end_parallel_reduce(id: u64) => end(END_KERNEL);
    2 end_scan kokkosp_end_parallel_scan(id: u64) => end(END_KERNEL);
    3 pop_region kokkosp_pop_profile_region() => end(END_REGION);
    4 end_fence kokkosp_end_fence(id: u64) => end(END_FENCE);
    5 end_copy kokkosp_end_deep_copy() => end(END_COPY);
    6 free kokkosp_deallocate_data(space: Space, label: Text, address: Address, size: u64)
        => emit(FREE, label, size, address, space.0.as_ptr());
    7 begin_for kokkosp_begin_parallel_for(label: Text, device: u32, id: *mut u64) => begin(FOR, label);
    8 begin_reduce kokkosp_begin_parallel_reduce(label: Text, device: u32, id: *mut u64) => begin(REDUCE, label);
    9 begin_scan kokkosp_begin_parallel_scan(label: Text, device: u32, id: *mut u64) => begin(SCAN, label);
    10 push_region kokkosp_push_profile_region(label: Text) => begin(REGION, label);
    11 begin_fence kokkosp_begin_fence(label: Text, device: u32, id: *mut u64) => begin(FENCE, label);
    12 begin_copy kokkosp_begin_deep_copy(
        to_space: Space, to: Text, to_address: Address, from_space: Space, from: Text, from_address: Address, size: u64
    ) => emit(COPY, to, size, to_address, from);
    13 allocate kokkosp_allocate_data(space: Space, label: Text, address: Address, size: u64)
        => emit(ALLOCATE, label, size, address, space.0.as_ptr());
}

#[unsafe(no_mangle)]
extern "C" fn kokkosp_init_library() {
    hook::become_tool();
    end(HOOKED);
}

/// The entry point of an injected helper.
#[unsafe(no_mangle)]
extern "C" fn rprofd_hook_kokkos(kokkos: &crate::Kokkos) {
    end(if hook::install(kokkos) { HOOKED } else { NOT_YET });
}
