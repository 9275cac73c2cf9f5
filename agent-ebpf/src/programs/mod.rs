//! One module for each group of kernel events, over the maps and the task accessors that they share.

mod interrupts;
mod kokkos;
mod lifecycle;
mod maps;
mod memory;
mod opencl;
mod pause;
mod points;
mod sampler;
mod scheduler;
mod syscalls;
mod task;
mod trace;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses any program in which this can be reached.
    loop {}
}
