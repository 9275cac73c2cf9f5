//! Notes when an interrupt runs on top of a recorded thread, since a task that the interrupt wakes was not woken by that
//! thread.
//!
//! Other soft interrupts are not hooked: every packet of the host would pay, and loopback traffic, which is delivered in
//! the sender's soft interrupt, does act for the thread. A soft interrupt counts as the thread's
//! own work only while the thread is in a syscall.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};

use super::{maps, task::Task};

#[inline(always)]
fn change_depth(by: i32) -> u32 {
    if let Some(thread) = maps::traced_thread(Task::current()) {
        thread.interrupt_depth = thread.interrupt_depth.saturating_add_signed(by);
    }
    0
}

#[btf_tracepoint(function = "hrtimer_expire_entry")]
pub fn hrtimer_expire_entry(_: BtfTracePointContext) -> u32 {
    change_depth(1)
}

#[btf_tracepoint(function = "hrtimer_expire_exit")]
pub fn hrtimer_expire_exit(_: BtfTracePointContext) -> u32 {
    change_depth(-1)
}

#[btf_tracepoint(function = "irq_handler_entry")]
pub fn irq_handler_entry(_: BtfTracePointContext) -> u32 {
    change_depth(1)
}

#[btf_tracepoint(function = "irq_handler_exit")]
pub fn irq_handler_exit(_: BtfTracePointContext) -> u32 {
    change_depth(-1)
}

#[btf_tracepoint(function = "timer_expire_entry")]
pub fn timer_expire_entry(_: BtfTracePointContext) -> u32 {
    change_depth(1)
}

#[btf_tracepoint(function = "timer_expire_exit")]
pub fn timer_expire_exit(_: BtfTracePointContext) -> u32 {
    change_depth(-1)
}
