//! The numbers of the x86-64 Linux ABI.

pub const PAGE_SIZE: usize = 4096;
/// Addresses with this bit, the highest, belong to the kernel.
pub const KERNEL_SPACE_START: u64 = 1 << 63;
/// The bytes that a call pushes. At the entry of a function, its canonical frame address is this far above the stack pointer.
pub const RETURN_ADDRESS_SIZE: u64 = 8;

/// The general-purpose registers, in the order of their encoding in instructions.
pub type GeneralRegisters = [u64; 16];
/// The index of the stack pointer in [`GeneralRegisters`].
pub const STACK_POINTER: usize = 4;
/// The indices of `rbp` and `rbx` in [`GeneralRegisters`].
pub const FRAME_POINTER: usize = 5;
pub const BASE_POINTER: usize = 3;
/// The addresses of a process fit in this many bits, unless the process has asked for higher ones.
pub const USER_ADDRESS_BITS: u32 = 47;

// Where a signal frame keeps the interrupted registers, in bytes from the stack pointer at the return trampoline.
pub const SIGNAL_FRAME_BP: u64 = 120;
pub const SIGNAL_FRAME_BX: u64 = 128;
pub const SIGNAL_FRAME_SP: u64 = 160;
pub const SIGNAL_FRAME_IP: u64 = 168;

/// The member of the kernel's `thread_struct` that holds the thread pointer.
pub const THREAD_POINTER_FIELD: &str = "fsbase";

/// The offset of `stack.hi`, the top of a goroutine's stack, in Go's `g` structure.
pub const GO_STACK_TOP: u64 = 8;
/// The offset of `stack.lo`, which `stack.hi` follows.
pub const GO_STACK_BOUNDS: u64 = 0;

/// The bit that is set in the saved flags of a thread whose instruction has faulted, until that instruction has run.
pub const RESUME_FLAG: u64 = 1 << 16;
/// The bits of the flags register that conditional jumps read: carry, parity, zero, sign and overflow.
pub const BRANCH_FLAGS: u32 = 0b1000_1100_0101;

/// A different bit for each of the 32 settings of the [`BRANCH_FLAGS`], so that one word can hold a jump's condition.
#[inline(always)]
pub fn branch_flags_bit(flags: u32) -> u32 {
    1 << (flags & 1 | flags >> 1 & 2 | flags >> 4 & 12 | flags >> 7 & 16)
}

/// The size of the frame of a procedure linkage table entry at `ip`. Each entry pushes a word after 11 of its 16 bytes.
#[inline(always)]
pub fn plt_frame_size(ip: u64) -> u64 {
    if ip & 15 >= 11 { 16 } else { 8 }
}

pub const MAP_ANONYMOUS: u64 = 0x20;

pub const SYS_MMAP: u64 = 9;
pub const SYS_MPROTECT: u64 = 10;
pub const SYS_MUNMAP: u64 = 11;
pub const SYS_RT_SIGRETURN: u64 = 15;
pub const SYS_MREMAP: u64 = 25;
pub const SYS_CLONE: u64 = 56;
pub const SYS_KILL: u64 = 62;
pub const SYS_RT_SIGQUEUEINFO: u64 = 129;
pub const SYS_PRCTL: u64 = 157;
pub const SYS_FUTEX: u64 = 202;
pub const SYS_TGKILL: u64 = 234;

/// Whether a syscall can change a thread's ids, capabilities or user namespace.
#[inline(always)]
pub fn changes_credentials(syscall: u64) -> bool {
    // setuid, setgid, setreuid, setregid, setgroups, setresuid, setresgid, setfsuid, setfsgid, capset, unshare, setns
    matches!(syscall, 105 | 106 | 113 | 114 | 116 | 117 | 119 | 122 | 123 | 126 | 272 | 308)
}

/// Whether a syscall returns fewer bytes than it was asked for when it is interrupted part of the way through.
#[inline(always)]
pub fn may_transfer_partially(syscall: u64) -> bool {
    // write, writev, sendfile, sendto, recvfrom, sendmsg, recvmsg, splice, getrandom, copy_file_range, pwritev2
    matches!(syscall, 1 | 20 | 40 | 44..=47 | 275 | 318 | 326 | 328)
}

/// Whether a syscall that has failed with EINTR can be repeated. By the kernel's convention such a syscall has done
/// nothing, so only the exceptions are listed.
#[inline(always)]
pub fn fails_when_stopped(syscall: u64) -> bool {
    match syscall {
        // close, dup2, dup3 and close_range have closed a descriptor, whose number another thread may have by now.
        3 | 33 | 292 | 436 => false,
        // rt_sigreturn, uretprobe and uprobe return whatever the program had in the register.
        SYS_RT_SIGRETURN | 335 | 336 => false,
        // restart_syscall fails with EINTR when there is nothing to restart.
        219 => false,
        // Higher numbers belong to the x32 ABI, or are the -1 that rt_sigreturn leaves.
        _ => syscall < 512,
    }
}

/// Whether the tracer must see a thread stop after a syscall with this result, which tracing may have caused.
#[inline(always)]
pub fn may_need_repair(syscall: u64, result: i64) -> bool {
    const EINTR: i64 = 4;
    const EALREADY: i64 = 114;
    const SYS_CONNECT: u64 = 42;
    (result == -EINTR && fails_when_stopped(syscall)) || (result == -EALREADY && syscall == SYS_CONNECT)
}
