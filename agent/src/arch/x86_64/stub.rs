//! The code that a thread runs when the helper is injected. The stub maps the helper, calls it, and returns to where
//! the thread was with every register as it was. The stub needs nothing more from the daemon, so it ends well whenever
//! the daemon dies.
//!
//! The stub starts with the stack pointer at a [`Frame`], which lies below the red zone.

use std::{arch::global_asm, mem::offset_of};

use rprofd_helper::{CODE_LEN, MAX_ARGUMENT_WORDS};
use zerocopy::{FromZeros, Immutable, IntoBytes};

/// The bytes below the stack pointer that a function may use without moving the pointer.
pub const RED_ZONE: usize = 128;

/// Why this processor cannot run the stub, if it cannot.
pub fn unsupported_reason() -> Option<&'static str> {
    (!is_x86_feature_detected!("xsave")).then_some("this processor lacks XSAVE")
}

#[repr(C)]
#[derive(FromZeros, Immutable, IntoBytes)]
pub struct Frame {
    /// Where the helper is mapped; zero if it has yet to be.
    pub base: u64,
    /// The offset of the helper's entry point from `base`.
    pub entry: u64,
    pub image_len: u64,
    pub name: [u8; 64],
    /// The helper's entry point is given the address of this array.
    pub arguments: [u64; MAX_ARGUMENT_WORDS],
    pub image: [u8; 40 << 10],
    pub return_address: u64,
}

global_asm!(
    ".pushsection .rodata.rprofd_stub, \"a\"",
    ".globl rprofd_stub, rprofd_stub_end",
    ".hidden rprofd_stub, rprofd_stub_end",
    "rprofd_stub:",
    "pushfq; cld",
    "push rax; push rcx; push rdx; push rsi; push rdi; push r8; push r9; push r10; push r11",
    "push rbx; push rbp; push r12",
    "mov rbp, rsp",
    "lea rbx, [rsp + 13 * 8]",
    // The vector registers up to AVX-512 fit in 4096 bytes. The header of the area must be zero.
    "sub rsp, 4096; and rsp, -64",
    "xor eax, eax; lea rdi, [rsp + 512]; mov ecx, 8; rep stosq",
    "mov al, 0xff; xor edx, edx; xsave64 [rsp]",
    "mov r12, [rbx + {base}]; test r12, r12; jnz 3f",
    // The descriptor stays in r8, where mmap wants it.
    "lea rdi, [rbx + {name}]; mov esi, {memfd_flags}; mov eax, {memfd_create}; syscall",
    "test eax, eax; js 4f",
    "mov r8d, eax",
    "mov edi, eax; lea rsi, [rbx + {image}]; mov rdx, [rbx + {image_len}]; mov eax, {write}; syscall",
    "cmp rax, rdx; jne 2f",
    "mov esi, {add_seals}; mov edx, {seals}; mov eax, {fcntl}; syscall",
    // The data comes first, so that the probe finds its semaphore.
    "xor edi, edi; mov rsi, [rbx + {image_len}]; mov edx, {data}; mov r10d, {private}; xor r9d, r9d",
    "mov eax, {mmap}; syscall",
    "test rax, rax; js 2f",
    "mov rdi, rax; mov esi, {code_len}; mov edx, {code}; mov r10d, {fixed}; mov eax, {mmap}; syscall",
    "test rax, rax; cmovns r12, rax",
    "2: mov edi, r8d; mov eax, {close}; syscall",
    "test r12, r12; jz 4f",
    "3: lea rdi, [rbx + {arguments}]; add r12, [rbx + {entry}]; call r12",
    "4: mov eax, 0xff; xor edx, edx; xrstor64 [rsp]",
    "mov rsp, rbp",
    "pop r12; pop rbp; pop rbx",
    "pop r11; pop r10; pop r9; pop r8; pop rdi; pop rsi; pop rdx; pop rcx; pop rax",
    "popfq",
    // QEMU's emulator takes the operand of `ret` as signed, so that operand cannot span the whole frame.
    "lea rsp, [rsp + {return_address}]",
    "ret {red_zone}",
    "rprofd_stub_end:",
    ".popsection",
    base = const offset_of!(Frame, base),
    entry = const offset_of!(Frame, entry),
    image_len = const offset_of!(Frame, image_len),
    name = const offset_of!(Frame, name),
    arguments = const offset_of!(Frame, arguments),
    image = const offset_of!(Frame, image),
    return_address = const offset_of!(Frame, return_address),
    red_zone = const RED_ZONE,
    code_len = const CODE_LEN,
    memfd_create = const libc::SYS_memfd_create,
    memfd_flags = const libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING,
    write = const libc::SYS_write,
    fcntl = const libc::SYS_fcntl,
    add_seals = const libc::F_ADD_SEALS,
    seals = const libc::F_SEAL_SEAL | libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_WRITE,
    mmap = const libc::SYS_mmap,
    data = const libc::PROT_READ | libc::PROT_WRITE,
    code = const libc::PROT_READ | libc::PROT_EXEC,
    private = const libc::MAP_PRIVATE,
    fixed = const libc::MAP_PRIVATE | libc::MAP_FIXED,
    close = const libc::SYS_close,
);

/// The machine code of the stub, which works at any address.
pub fn code() -> &'static [u8] {
    unsafe extern "C" {
        static rprofd_stub: u8;
        static rprofd_stub_end: u8;
    }
    let (start, end) = (&raw const rprofd_stub, &raw const rprofd_stub_end);
    // SAFETY: the two labels enclose constant bytes.
    unsafe { std::slice::from_raw_parts(start, end.addr() - start.addr()) }
}
