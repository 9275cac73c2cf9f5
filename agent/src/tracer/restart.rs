//! Hides the interruptions that only a traced thread suffers.
//!
//! Some calls, `epoll_wait` among them, fail with EINTR whenever the thread is woken for a stop, and under ptrace
//! even an ignored signal causes one. Changing the result to `ERESTARTNOHAND` has the kernel repeat the call unless a
//! handler runs, which is just when the program would have seen EINTR without us.

use nix::{sys::ptrace, unistd::Pid};
use rprofd_shared::{arch::fails_when_stopped, task::Thread};

use crate::arch::Registers;

const INTERRUPTED: i64 = -libc::EINTR as i64;
const RESTART_UNLESS_HANDLED: i64 = -514;

/// Calls are told apart by the thread's count of finished syscalls.
#[derive(Default)]
pub struct Restart {
    /// The call whose result was changed.
    changed: Option<u64>,
    /// When that call would have timed out, had it not been repeated.
    deadline: Option<u64>,
    /// The call that job control interrupted. It fails with EINTR with or without us.
    stopped_by_job_control: Option<u64>,
    /// When a call was last interrupted.
    pub interrupted_at: u64,
}

impl Restart {
    /// Call at each stop for a signal or an interrupt. Returns when to interrupt the repeated call to time it out.
    pub fn repair(&mut self, tid: u32, registers: Registers, thread: &Thread, now: u64) -> Option<u64> {
        let call = thread.syscall_count;
        if registers.syscall_result() != INTERRUPTED
            || !registers.syscall().is_some_and(fails_when_stopped)
            || self.stopped_by_job_control == Some(call)
        {
            return None;
        }
        self.interrupted_at = now;
        if self.changed.is_none_or(|changed| changed + 1 != call) {
            // A call can be interrupted before it sleeps, and counting from an older sleep would end it early.
            let began = if thread.slept_at != 0 && thread.slept_in_syscall == call { thread.slept_at } else { now };
            self.deadline = timeout(tid, &registers).map(|timeout| began.saturating_add(timeout));
        }
        let timed_out = self.deadline.is_some_and(|deadline| deadline <= now);
        self.changed = (!timed_out).then_some(call);
        registers.with_syscall_result(if timed_out { 0 } else { RESTART_UNLESS_HANDLED }).write(tid);
        self.deadline.filter(|_| !timed_out)
    }

    /// Whether the thread is still in the repeated call, and that has run out of time.
    pub fn is_due(&self, thread: &Thread, now: u64) -> bool {
        self.changed == Some(thread.syscall_count) && self.deadline.is_some_and(|deadline| deadline <= now)
    }

    /// Call when the thread stops for job control.
    pub fn undo(&mut self, tid: u32, registers: Registers, thread: &Thread) {
        if self.changed == Some(thread.syscall_count) && registers.syscall_result() == RESTART_UNLESS_HANDLED {
            registers.with_syscall_result(INTERRUPTED).write(tid);
        }
        *self = Self { stopped_by_job_control: Some(thread.syscall_count), ..Self::default() };
    }
}

/// The timeout of an epoll call, in nanoseconds.
fn timeout(tid: u32, registers: &Registers) -> Option<u64> {
    let word = |offset: u64| {
        u64::try_from(
            ptrace::read(Pid::from_raw(tid as i32), registers.syscall_arguments()[3].checked_add(offset)? as _).ok()?,
        )
        .ok()
    };
    match registers.syscall()? as i64 {
        libc::SYS_epoll_wait | libc::SYS_epoll_pwait => {
            u64::try_from(registers.syscall_arguments()[3] as i32).ok().map(|ms| ms * 1_000_000)
        }
        libc::SYS_epoll_pwait2 => word(0)?.checked_mul(1_000_000_000)?.checked_add(word(8)?),
        _ => None,
    }
}
