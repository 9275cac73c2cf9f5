//! What the seccomp filter of the parser process allows.

use seccompiler::TargetArch;

/// The architecture for which the filter is compiled.
pub const SECCOMP_ARCH: TargetArch = TargetArch::x86_64;

/// The syscalls that the parser needs to read the files that it is given, to talk to the daemon, and to allocate.
pub const PARSER_SYSCALLS: [i64; 23] = {
    use libc::*;
    [
        SYS_read,
        SYS_pread64,
        SYS_lseek,
        SYS_statx,
        SYS_fstat,
        SYS_newfstatat,
        SYS_close,
        SYS_write,
        SYS_recvmsg,
        SYS_sendmsg,
        SYS_recvfrom,
        SYS_sendto,
        SYS_brk,
        SYS_mmap,
        SYS_mremap,
        SYS_munmap,
        SYS_madvise,
        SYS_futex,
        SYS_getrandom,
        SYS_sigaltstack,
        SYS_rt_sigreturn,
        SYS_rt_sigaction,
        SYS_exit_group,
    ]
};
