//! Notes when an interrupt runs on top of one of our threads, since what it wakes was not woken by that thread.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};

use super::{maps, task::Task};

/// Loopback traffic is delivered in the sender's own soft interrupt, so that one does act for the thread.
const NET_RX_SOFTIRQ: u32 = 3;

#[inline(always)]
fn nest(by: i32) -> u32 {
    if let Some(thread) = maps::thread(Task::current()) {
        thread.interrupts = thread.interrupts.saturating_add_signed(by);
    }
    0
}

#[btf_tracepoint(function = "hrtimer_expire_entry")]
pub fn hrtimer_expire_entry(_: BtfTracePointContext) -> u32 {
    nest(1)
}

#[btf_tracepoint(function = "hrtimer_expire_exit")]
pub fn hrtimer_expire_exit(_: BtfTracePointContext) -> u32 {
    nest(-1)
}

#[btf_tracepoint(function = "irq_handler_entry")]
pub fn irq_handler_entry(_: BtfTracePointContext) -> u32 {
    nest(1)
}

#[btf_tracepoint(function = "irq_handler_exit")]
pub fn irq_handler_exit(_: BtfTracePointContext) -> u32 {
    nest(-1)
}

#[btf_tracepoint(function = "softirq_entry")]
pub fn softirq_entry(context: BtfTracePointContext) -> u32 {
    nest((context.arg::<u32>(0) != NET_RX_SOFTIRQ).into())
}

#[btf_tracepoint(function = "softirq_exit")]
pub fn softirq_exit(context: BtfTracePointContext) -> u32 {
    nest(-i32::from(context.arg::<u32>(0) != NET_RX_SOFTIRQ))
}
