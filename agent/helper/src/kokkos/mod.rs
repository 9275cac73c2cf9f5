//! The helper that passes the events of Kokkos to a probe.

mod callbacks;
#[path = "../../../../agent-ebpf/shared/src/kokkos.rs"]
#[expect(dead_code, reason = "the helper needs only the events")]
mod events;
mod hook;

/// A number that no other living thread has.
fn thread() -> usize {
    let pointer: usize;
    // SAFETY: the ABI keeps a thread's own address there, in every program that has a C++ runtime.
    unsafe { core::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly, preserves_flags)) };
    pointer
}
