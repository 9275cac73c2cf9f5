//! A timer, on one thread's CPU time or on one CPU, that runs an eBPF program. The timer needs no hardware counter.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd, OwnedFd},
};

use perf_event_open_sys::{bindings, ioctls, perf_event_open};

use super::{checked, descriptor};

pub struct CpuTimer(OwnedFd);

impl CpuTimer {
    /// Opens a timer that is disabled. Thread 0 is the calling thread.
    pub fn open(tid: u32, period_ns: u64) -> io::Result<Self> {
        Self::open_event(bindings::PERF_COUNT_SW_TASK_CLOCK, tid as i32, -1, period_ns)
    }

    /// Opens a disabled timer that fires for whichever thread has `cpu`.
    pub fn open_on_cpu(cpu: u32, period_ns: u64) -> io::Result<Self> {
        Self::open_event(bindings::PERF_COUNT_SW_CPU_CLOCK, -1, cpu as i32, period_ns)
    }

    fn open_event(clock: u32, tid: i32, cpu: i32, period_ns: u64) -> io::Result<Self> {
        let mut attributes = bindings::perf_event_attr::default();
        attributes.size = size_of_val(&attributes) as u32;
        attributes.type_ = bindings::PERF_TYPE_SOFTWARE;
        attributes.config = clock.into();
        attributes.__bindgen_anon_1.sample_period = period_ns;
        attributes.set_disabled(1);
        let flags = bindings::PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: the attributes outlive the call, which returns a new descriptor.
        unsafe { descriptor(perf_event_open(&raw mut attributes, tid, cpu, -1, flags).into()) }.map(Self)
    }

    pub fn attach_program(&self, program: BorrowedFd) -> io::Result<()> {
        // SAFETY: the request takes a descriptor by value.
        checked(unsafe { ioctls::SET_BPF(self.0.as_raw_fd(), program.as_raw_fd() as u32) }.into()).map(drop)
    }

    pub fn set_enabled(&self, on: bool) {
        let request = if on { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: neither request takes a pointer. Both fail only for a thread that is gone.
        unsafe { request(self.0.as_raw_fd(), 0) };
    }
}
