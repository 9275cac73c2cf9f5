//! `memcpy` and `memset`, which the compiler may call for any large value, and which a helper cannot import.

core::arch::global_asm!(
    ".pushsection .text.memory_functions, \"ax\"",
    ".globl memcpy, memset; .hidden memcpy, memset",
    "memcpy: .cfi_startproc",
    "mov rax, rdi; mov rcx, rdx; rep movsb; ret",
    "memset: mov r8, rdi; mov eax, esi; mov rcx, rdx; rep stosb; mov rax, r8; ret",
    ".cfi_endproc",
    ".popsection",
);
