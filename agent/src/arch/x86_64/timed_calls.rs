//! The syscalls whose timeout starts afresh when they are repeated, and where each one takes its timeout from.
//!
//! The kernel itself keeps the deadline of every other timed call: `nanosleep`, `poll` and `futex` through a restart
//! block, `select`, `pselect6` and `ppoll` by writing back the time that is left, and the rest by an absolute time.

/// The kernel repeats a call by moving the instruction pointer back by this many bytes.
pub const SYSCALL_INSTRUCTION_SIZE: u64 = 2;

/// The libc crate lacks this number.
const SYS_IO_PGETEVENTS: i64 = 333;

const IORING_ENTER_EXT_ARG: u64 = 1 << 3;
const IORING_ENTER_ABS_TIMER: u64 = 1 << 5;
const IORING_ENTER_EXT_ARG_REG: u64 = 1 << 6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TimeoutSource {
    /// An argument, which is negative for no timeout. The call returns zero when it times out.
    Milliseconds(i32),
    /// A `timespec`, or null for no timeout. The call times out with `errno`, or returns zero if that is zero.
    Timespec { address: u64, errno: i32 },
    /// The address of a `struct io_uring_getevents_arg`.
    IoUringArgument(u64),
    /// `SO_RCVTIMEO` of one descriptor or `SO_SNDTIMEO` of another, whichever is a socket.
    Transfer { receives_from: Option<i32>, sends_to: Option<i32> },
    /// `SO_SNDTIMEO` of the socket that is being connected.
    Connect(i32),
}

/// Where a syscall with these arguments takes its relative timeout from.
pub fn timeout_source(syscall: u64, arguments: [u64; 6]) -> Option<TimeoutSource> {
    let timespec = |index: usize, errno| TimeoutSource::Timespec { address: arguments[index], errno };
    let transfer = |from: Option<usize>, to: Option<usize>| TimeoutSource::Transfer {
        receives_from: from.map(|index| arguments[index] as i32),
        sends_to: to.map(|index| arguments[index] as i32),
    };
    Some(match syscall as i64 {
        libc::SYS_epoll_wait | libc::SYS_epoll_pwait => TimeoutSource::Milliseconds(arguments[3] as i32),
        libc::SYS_epoll_pwait2 => timespec(3, 0),
        libc::SYS_rt_sigtimedwait => timespec(2, libc::EAGAIN),
        libc::SYS_semtimedop => timespec(3, libc::EAGAIN),
        libc::SYS_io_getevents | SYS_IO_PGETEVENTS => timespec(4, 0),
        libc::SYS_io_uring_enter if has_relative_io_uring_timeout(arguments[3]) => {
            TimeoutSource::IoUringArgument(arguments[4])
        }
        libc::SYS_read
        | libc::SYS_readv
        | libc::SYS_preadv2
        | libc::SYS_recvfrom
        | libc::SYS_recvmsg
        | libc::SYS_recvmmsg
        | libc::SYS_accept
        | libc::SYS_accept4 => transfer(Some(0), None),
        libc::SYS_write
        | libc::SYS_writev
        | libc::SYS_pwritev2
        | libc::SYS_sendto
        | libc::SYS_sendmsg
        | libc::SYS_sendmmsg => transfer(None, Some(0)),
        libc::SYS_sendfile => transfer(Some(1), Some(0)),
        libc::SYS_splice => transfer(Some(0), Some(2)),
        libc::SYS_connect => TimeoutSource::Connect(arguments[0] as i32),
        _ => return None,
    })
}

/// Whether the flags of `io_uring_enter` say that its fifth argument is an address, which leads to a relative timeout.
fn has_relative_io_uring_timeout(flags: u64) -> bool {
    flags & (IORING_ENTER_EXT_ARG | IORING_ENTER_ABS_TIMER | IORING_ENTER_EXT_ARG_REG) == IORING_ENTER_EXT_ARG
}

/// Whether the kernel repeats an interrupted syscall by itself, but forgets how long the syscall has waited.
pub fn restarts_with_whole_timeout(syscall: u64) -> bool {
    syscall as i64 == SYS_IO_PGETEVENTS
}
