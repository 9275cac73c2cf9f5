//! A timer that interrupts one thread's blocking call. `waitid` has no timeout, and SIGCHLD cannot tell tracers apart.

use std::{io, mem, ptr};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

use super::checked;

/// The alarm repeats, because a signal that arrives just before the call would otherwise be lost.
const REPEAT_NS: i64 = 100_000;

pub struct Alarm(libc::c_int);

extern "C" fn do_nothing(_: libc::c_int) {}

impl Alarm {
    pub fn for_this_thread() -> io::Result<Self> {
        let action = SigAction::new(SigHandler::Handler(do_nothing), SaFlags::empty(), SigSet::empty());
        SigSet::from(Signal::SIGALRM).thread_unblock()?;
        let mut id: libc::c_int = 0;
        // SAFETY: the handler does nothing, all zeros is a valid `sigevent`, and both pointers outlive the call.
        unsafe {
            sigaction(Signal::SIGALRM, &action)?;
            let mut event: libc::sigevent = mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, libc::SIGALRM);
            event.sigev_notify_thread_id = nix::unistd::gettid().as_raw();
            checked(libc::syscall(libc::SYS_timer_create, libc::CLOCK_MONOTONIC, &raw const event, &raw mut id))?;
        }
        Ok(Self(id))
    }

    /// Makes the alarm fire from `time` on, by [`crate::time::now`]. `None` switches it off.
    pub fn set(&self, time: Option<u64>) {
        let spec = |ns: i64| libc::timespec { tv_sec: ns / 1_000_000_000, tv_nsec: ns % 1_000_000_000 };
        let setting = libc::itimerspec {
            it_interval: spec(REPEAT_NS),
            it_value: spec(time.map_or(0, |time| time.max(1) as i64)),
        };
        // SAFETY: the timer is ours, and the setting outlives the call.
        unsafe {
            libc::syscall(libc::SYS_timer_settime, self.0, libc::TIMER_ABSTIME, &raw const setting, ptr::null::<()>())
        };
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        // SAFETY: the timer is ours.
        unsafe { libc::syscall(libc::SYS_timer_delete, self.0) };
    }
}
