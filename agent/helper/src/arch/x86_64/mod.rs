//! The helpers' knowledge of x86-64 Linux.

pub mod abi;
mod memory_functions;
pub mod syscall;
#[cfg(opencl_image)]
pub mod thunks;

/// Expands to the USDT probe `rprofd:NAME`: one `nop`, and the ELF note that gives its address and its semaphore's.
///
/// The five arguments are put in the registers of a syscall's first five, where the eBPF program reads them. The first
/// has 32 bits, and the others have 64.
macro_rules! usdt_probe {
    ($name:literal, $semaphore:path, $first:expr, $second:expr, $third:expr, $fourth:expr, $fifth:expr) => {
        // SAFETY: the only instruction is a `nop`.
        unsafe {
            core::arch::asm!(
                "2: nop",
                ".pushsection .note.stapsdt, \"\", @note",
                ".balign 4",
                ".4byte 8, 4f - 3f, 3",
                ".asciz \"stapsdt\"",
                "3: .8byte 2b, 0, {semaphore}",
                concat!(".asciz \"rprofd\", \"", $name, "\", \"\""),
                "4: .balign 4",
                ".popsection",
                semaphore = sym $semaphore,
                in("edi") $first,
                in("rsi") $second,
                in("rdx") $third,
                in("r10") $fourth,
                in("r8") $fifth,
                options(nostack, preserves_flags),
            );
        }
    };
}
pub(crate) use usdt_probe;
