//! The syscalls of x86-64 that can block, by number.

use crate::wait::{BlockingCall, Timeout};

#[inline(always)]
pub fn blocking_call(syscall: u64) -> BlockingCall {
    match syscall {
        // semop, futex, semtimedop, futex_waitv, futex_wait
        65 | 202 | 220 | 449 | 455 => BlockingCall::Lock,
        // fcntl, flock
        72 | 73 => BlockingCall::FileLock,
        // read, pread64, readv, accept, recvfrom, recvmsg, accept4, preadv, recvmmsg, preadv2
        0 | 17 | 19 | 43 | 45 | 47 | 288 | 295 | 299 | 327 => BlockingCall::Read,
        // write, pwrite64, writev, sendfile, connect, sendto, sendmsg, shutdown, pwritev, sendmmsg, pwritev2
        1 | 18 | 20 | 40 | 42 | 44 | 46 | 48 | 296 | 307 | 328 => BlockingCall::Write,
        // fstat, lseek, ioctl, fsync, fdatasync, ftruncate, readahead, getdents64, fadvise64, splice, tee,
        // sync_file_range, vmsplice, fallocate, syncfs, copy_file_range
        5 | 8 | 16 | 74 | 75 | 77 | 187 | 217 | 221 | 275..=278 | 285 | 306 | 326 => BlockingCall::OnDescriptor,
        // open, close, stat, lstat, access, msync, truncate, rename to chmod, sync, the calls that end in "at",
        // renameat2, statx, openat2
        2..=4 | 6 | 21 | 26 | 76 | 82..=90 | 162 | 257..=269 | 316 | 332 | 437 => BlockingCall::OnPath,
        // io_getevents, io_submit, io_pgetevents
        208 | 209 | 333 => BlockingCall::AsyncDisk,
        // nanosleep, clock_nanosleep
        35 | 230 => BlockingCall::Sleep,
        // pause, rt_sigtimedwait, rt_sigsuspend
        34 | 128 | 130 => BlockingCall::AwaitSignal,
        // select, pselect6
        23 | 270 => BlockingCall::Select,
        // poll, ppoll
        7 | 271 => BlockingCall::Poll,
        // epoll_wait, epoll_pwait, io_uring_enter, epoll_pwait2
        232 | 281 | 426 | 441 => BlockingCall::EventQueue,
        // clone, vfork, wait4, waitid, clone3
        56 | 58 | 61 | 247 | 435 => BlockingCall::Child,
        219 => BlockingCall::Restart,
        _ => BlockingCall::Other,
    }
}

#[inline(always)]
pub fn timeout_of(syscall: u64) -> Timeout {
    match syscall {
        // nanosleep, clock_nanosleep
        35 | 230 => Timeout::Always,
        // poll
        7 => Timeout::Milliseconds(3),
        // epoll_wait, epoll_pwait
        232 | 281 => Timeout::Milliseconds(4),
        // select
        23 => Timeout::Timeval(5),
        // rt_sigtimedwait, ppoll
        128 | 271 => Timeout::Timespec(3),
        // epoll_pwait2
        441 => Timeout::Timespec(4),
        // io_getevents, pselect6, io_pgetevents
        208 | 270 | 333 => Timeout::Timespec(5),
        // futex, semtimedop, futex_waitv
        202 | 220 | 449 => Timeout::Pointer(4),
        // futex_wait
        455 => Timeout::Pointer(5),
        _ => Timeout::None,
    }
}
