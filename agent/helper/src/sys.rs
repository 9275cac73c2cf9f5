//! The probe through which a helper reports.

use core::{
    arch::asm,
    ffi::{c_char, c_void},
    sync::atomic::{AtomicU16, Ordering},
};

/// The semaphore of the probe. The kernel keeps it above zero for as long as a daemon listens, however that ends.
/// It must lie in the file, which a section of nothing but zeros would not.
#[unsafe(link_section = ".data.listeners")]
static LISTENERS: AtomicU16 = AtomicU16::new(0);

pub fn has_listeners() -> bool {
    LISTENERS.load(Ordering::SeqCst) != 0
}

/// The USDT probe `rprofd:helper`, with its arguments where a syscall has them.
#[inline(never)]
pub fn emit(what: u32, label: *const c_char, size: u64, address: *const c_void, other: *const c_char) {
    // SAFETY: the only instruction does nothing.
    unsafe {
        asm!(
            "2: nop",
            ".pushsection .note.stapsdt, \"\", @note",
            ".balign 4",
            ".4byte 8, 4f - 3f, 3",
            ".asciz \"stapsdt\"",
            "3: .8byte 2b, 0, {semaphore}",
            ".asciz \"rprofd\", \"helper\", \"\"",
            "4: .balign 4",
            ".popsection",
            semaphore = sym LISTENERS,
            in("edi") what,
            in("rsi") label,
            in("rdx") size,
            in("r10") address,
            in("r8") other,
            options(nostack, preserves_flags),
        );
    }
}
