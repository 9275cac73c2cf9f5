//! The program on the `sys_exit` tracepoint. While any program is attached there, every syscall on the host takes a
//! slower path, so a recording attaches this one only from the moment that it is needed.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    sync::{Mutex, PoisonError},
};

use super::ControlPage;
use crate::{sys::bpf::attach_tracepoint, time::median_duration};

pub struct SyscallHook {
    program: OwnedFd,
    link: Mutex<Option<OwnedFd>>,
    control: ControlPage,
}

impl SyscallHook {
    pub(super) fn new(program: OwnedFd, control: ControlPage) -> Self {
        Self { program, link: Mutex::default(), control }
    }

    pub fn is_attached(&self) -> bool {
        self.control.syscall_hook.is_attached.get() != 0
    }

    /// What the hook adds to a syscall, in nanoseconds.
    pub fn cost_ns(&self) -> u64 {
        self.control.costs.syscall.get()
    }

    /// Attaches the hook for the rest of the recording, and measures what it adds to a syscall.
    fn attach(&self) -> io::Result<()> {
        let mut link = self.link.lock().unwrap_or_else(PoisonError::into_inner);
        if link.is_none() {
            let time_syscall = || median_duration(|| _ = nix::unistd::getppid());
            let before = time_syscall();
            *link = Some(attach_tracepoint(self.program.as_fd())?);
            self.control.syscall_hook.is_attached.set(1);
            self.control.costs.syscall.set(time_syscall().saturating_sub(before));
        }
        Ok(())
    }

    /// Asks for the hook, which the persistent tracer then attaches before it resumes another thread.
    pub fn request(&self) {
        self.control.syscall_hook.is_wanted.set(1);
    }

    pub fn is_wanted(&self) -> bool {
        self.control.syscall_hook.is_wanted.get() != 0
    }

    pub fn attach_if_wanted(&self) -> io::Result<()> {
        if self.is_wanted() && !self.is_attached() { self.attach() } else { Ok(()) }
    }
}
