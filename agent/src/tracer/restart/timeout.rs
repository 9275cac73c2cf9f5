//! Reads the timeout of a stopped thread's syscall from the thread's registers, memory or sockets.

use std::{fs, os::fd::OwnedFd, time::Duration};

use rustix::{
    net::{
        AddressFamily,
        sockopt::{Timeout, socket_domain, socket_timeout},
    },
    process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open},
};

use crate::{
    arch::{Registers, TimeoutSource, timeout_source},
    process::Process,
    sys::ptrace::read_word,
};

/// The offset of `ts`, the address of the timeout, in `struct io_uring_getevents_arg`.
const IO_URING_TIMEOUT_OFFSET: u64 = 16;

/// When a call times out, and what it returns then.
#[derive(Clone, Copy)]
pub struct Deadline {
    pub at: u64,
    pub result: i64,
}

impl Deadline {
    /// The deadline of the call that a stopped thread is leaving, if the call has a relative timeout.
    pub fn of_call(tid: u32, registers: &Registers, began: u64) -> Option<Self> {
        let (timeout, errno) = match timeout_source(registers.syscall()?, registers.syscall_arguments())? {
            TimeoutSource::Milliseconds(count) => (Duration::from_millis(count.try_into().ok()?), 0),
            TimeoutSource::Timespec { address, errno } => (read_timespec(tid, address)?, errno),
            TimeoutSource::IoUringArgument(address) => {
                (read_timespec(tid, read_word(tid, address.checked_add(IO_URING_TIMEOUT_OFFSET)?)?)?, libc::ETIME)
            }
            TimeoutSource::Transfer { receives_from, sends_to } => {
                let option = |fd: Option<i32>, which| socket_timeout(copy_socket(tid, fd?)?, which).ok()?;
                (option(receives_from, Timeout::Recv).or_else(|| option(sends_to, Timeout::Send))?, libc::EAGAIN)
            }
            TimeoutSource::Connect(fd) => {
                let socket = copy_socket(tid, fd)?;
                let errno = match socket_domain(&socket).ok()? {
                    AddressFamily::UNIX => libc::EAGAIN,
                    AddressFamily::INET | AddressFamily::INET6 => libc::EINPROGRESS,
                    _ => return None,
                };
                (socket_timeout(&socket, Timeout::Send).ok()??, errno)
            }
        };
        Some(Self { at: began.checked_add(timeout.as_nanos().try_into().ok()?)?, result: -i64::from(errno) })
    }
}

fn read_timespec(tid: u32, address: u64) -> Option<Duration> {
    if address == 0 {
        return None;
    }
    let (seconds, nanoseconds) = (read_word(tid, address)?, read_word(tid, address.checked_add(8)?)?);
    Duration::from_secs(seconds).checked_add(Duration::from_nanos(nanoseconds))
}

/// Copies a descriptor of the thread into the daemon, if the descriptor is a socket.
fn copy_socket(tid: u32, fd: i32) -> Option<OwnedFd> {
    // No other kind of file is copied, because closing the copy would flush the file, which can block.
    let link = fs::read_link(format!("/proc/{tid}/fd/{fd}")).ok()?;
    let inode: u64 = link.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()?;
    let pidfd = pidfd_open(Pid::from_raw(Process::status_of(tid)?.tgid)?, PidfdFlags::empty()).ok()?;
    let socket = pidfd_getfd(pidfd, fd, PidfdGetfdFlags::empty()).ok()?;
    // The copy comes from the main thread's table of descriptors, which the thread need not share.
    (rustix::fs::fstat(&socket).ok()?.st_ino == inode).then_some(socket)
}
