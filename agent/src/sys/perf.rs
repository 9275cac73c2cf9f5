//! A timer on one thread's CPU time that runs an eBPF program. The timer needs no hardware counter.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd, OwnedFd},
};

use perf_event_open_sys::{bindings, ioctls, perf_event_open};

use rprofd_shared::clock::SAMPLE_PERIOD;

use super::{checked, descriptor};
use crate::time::now;

pub struct CpuTimer(OwnedFd);

impl CpuTimer {
    /// Opens a timer that is disabled. Thread 0 is the calling thread.
    pub fn open(tid: u32, period_ns: u64) -> io::Result<Self> {
        let mut attributes = bindings::perf_event_attr::default();
        attributes.size = size_of_val(&attributes) as u32;
        attributes.type_ = bindings::PERF_TYPE_SOFTWARE;
        attributes.config = bindings::PERF_COUNT_SW_TASK_CLOCK.into();
        attributes.__bindgen_anon_1.sample_period = period_ns;
        attributes.set_disabled(1);
        let flags = bindings::PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: the attributes outlive the call, which returns a new descriptor.
        unsafe { descriptor(perf_event_open(&raw mut attributes, tid as i32, -1, -1, flags).into()) }.map(Self)
    }

    pub fn attach_program(&self, program: BorrowedFd) -> io::Result<()> {
        // SAFETY: the request takes a descriptor by value.
        checked(unsafe { ioctls::SET_BPF(self.0.as_raw_fd(), program.as_raw_fd() as u32) }.into()).map(drop)
    }

    /// What it costs to start a timer, as the kernel does whenever a sampled thread gets a CPU. Under a hypervisor
    /// that is several microseconds. Zero if timers are refused.
    pub fn starting_cost() -> u64 {
        let Ok(timer) = Self::open(0, SAMPLE_PERIOD) else { return 0 };
        let time = |on: bool| {
            timer.set_enabled(false);
            let began = now();
            timer.set_enabled(on);
            now() - began
        };
        let mut costs = [(); 31].map(|()| time(true).saturating_sub(time(false)));
        *costs.select_nth_unstable(15).1
    }

    pub fn set_enabled(&self, on: bool) {
        let request = if on { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: neither request takes a pointer. Both fail only for a thread that is gone.
        unsafe { request(self.0.as_raw_fd(), 0) };
    }
}
