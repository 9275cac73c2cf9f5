//! The numbers of the x86-64 Linux ABI that the programs depend on.

/// Where a signal frame keeps the interrupted registers, from the stack pointer at the return trampoline.
pub const SIGNAL_BP: u64 = 120;
pub const SIGNAL_SP: u64 = 160;
pub const SIGNAL_IP: u64 = 168;

/// Where Go keeps the top of a goroutine's stack, from the pointer in `r14`.
pub const GO_STACK_TOP: u64 = 8;

pub const MAP_ANONYMOUS: u64 = 0x20;

pub const MMAP: u64 = 9;
pub const MPROTECT: u64 = 10;
pub const MUNMAP: u64 = 11;
pub const RT_SIGRETURN: u64 = 15;
pub const MREMAP: u64 = 25;

/// Syscalls that return less than they were asked for when they are interrupted part of the way through.
#[inline(always)]
pub fn moves_data(syscall: u64) -> bool {
    // write, writev, sendfile, sendto, recvfrom, sendmsg, recvmsg, splice, getrandom
    matches!(syscall, 1 | 20 | 40 | 44..=47 | 275 | 318)
}

/// Syscalls that fail with EINTR even when no handler runs, having done nothing, so that they can be repeated.
#[inline(always)]
pub fn fails_when_stopped(syscall: u64) -> bool {
    // read, write, readv, writev, accept to recvmsg, semop, rt_sigtimedwait, io_getevents, semtimedop,
    // epoll_wait, epoll_pwait, accept4, recvmmsg, sendmmsg, io_uring_enter, epoll_pwait2
    matches!(syscall, 0 | 1 | 19 | 20 | 43..=47 | 65 | 128 | 208 | 220 | 232 | 281 | 288 | 299 | 307 | 426 | 441)
}
