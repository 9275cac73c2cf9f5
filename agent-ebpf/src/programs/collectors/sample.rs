//! The kernel's part of a sampled stack.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::bpf_get_stack;
use rprofd_shared::{control::Control, event::KernelStack};

use crate::programs::{events, task::current_tid};

/// Sends the kernel frames of the timer sample that has this `context` and `time`, if they are wanted.
#[inline(always)]
pub fn report_kernel_stack(context: *mut c_void, control: &Control, time: u64) {
    if control.sample.wants_kernel_stacks.get() == 0 {
        return;
    }
    events::send_in_place(control, |stack: &mut KernelStack| {
        (stack.header, stack.tid, stack.time) = (events::header::<KernelStack>(), current_tid().into(), time);
        // SAFETY: the helper writes no more than the size given, and fills what it does not need with zeros.
        unsafe { bpf_get_stack(context, stack.frames.as_mut_ptr().cast(), size_of_val(&stack.frames) as u32, 0) };
    });
}
