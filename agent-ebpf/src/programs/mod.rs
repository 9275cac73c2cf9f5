//! The programs, with one module for each group of kernel events, and what they share.
//!
//! A causal experiment runs through them in this order. [`sampler`] finds a thread in the selected code and credits it,
//! which raises the global delay. [`virtual_clock`] finds another thread behind that delay, and [`stop`] makes that
//! thread stop for the daemon's tracer. [`scheduler`] adds the time for which it was stopped to its local delay.
//! [`progress`] stamps the visits of progress points with the visiting thread's virtual time.

mod arch;
mod cgroup;
mod collectors;
mod devices;
mod events;
mod helper_ring;
mod interrupts;
mod lifecycle;
mod location_cache;
mod mappings;
mod maps;
mod open_calls;
mod probe;
mod progress;
mod python_stack;
mod regions;
mod requests;
mod sampler;
mod scheduler;
mod seccomp;
mod selected_waits;
mod signals;
mod stack_walk;
mod stop;
mod syscalls;
mod task;
mod timed_calls;
mod virtual_clock;
mod waits;
mod wake_ups;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses any program in which this loop can be reached.
    loop {}
}
