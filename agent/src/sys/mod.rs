//! Safe wrappers around raw syscalls and shared memory. Apart from [`crate::arch`], no other module may use `unsafe`.

#![allow(unsafe_code)]

pub mod alarm;
pub mod bpf;
pub mod bpf_map;
pub mod heap;
pub mod perf;
pub mod ptrace;
pub mod ring_backlog;
pub mod shared_memory;
pub mod thread;

use std::{
    io,
    os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd},
};

fn checked(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// # Safety
/// `result` must come straight from a call that returns a new descriptor.
unsafe fn descriptor(result: libc::c_long) -> io::Result<OwnedFd> {
    // SAFETY: nothing else owns a new descriptor.
    checked(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

/// The daemon's id for the process that `namespace` calls `pid`.
pub fn pid_from_namespace(namespace: impl AsFd, pid: u32) -> io::Result<u32> {
    // SAFETY: this request takes its argument by value.
    let result =
        unsafe { libc::ioctl(namespace.as_fd().as_raw_fd(), libc::NS_GET_PID_FROM_PIDNS, libc::c_ulong::from(pid)) };
    checked(result.into()).map(|pid| pid as u32)
}
