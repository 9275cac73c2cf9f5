//! Hides the interruptions that only a traced thread suffers.
//!
//! Some calls, `epoll_wait` among them, fail with EINTR whenever the thread is woken for a stop, and under ptrace
//! even an ignored signal causes one. Changing the result to `ERESTARTNOHAND` has the kernel repeat the call unless a
//! handler runs, which is just when the program would have seen EINTR without us. The kernel gives the repeated call its
//! whole timeout again, so the tracer interrupts the call at the first deadline and gives it the result of a timeout.
//!
//! Only the result is ever changed, so the thread is sound whenever the daemon dies. For that reason a call that is cut
//! short after a partial transfer is not continued: its arguments would have to be changed, and later changed back.

mod timeout;

use nix::{sys::ptrace, unistd::Pid};
use rprofd_shared::{
    arch::fails_when_stopped,
    task::{LIBC_SIGNAL, Thread},
};

use self::timeout::Deadline;
use crate::arch::{Registers, SYSCALL_INSTRUCTION_SIZE, restarts_with_whole_timeout};

const INTERRUPTED: i64 = -libc::EINTR as i64;
const ALREADY_CONNECTING: i64 = -libc::EALREADY as i64;
/// The kernel's `ERESTARTNOHAND`.
const RESTART_UNLESS_HANDLED: i64 = -514;

/// How many failures in a row, with neither a sleep nor a signal, show that EINTR is a call's true result, as under a
/// seccomp filter or for `KVM_RUN` with `immediate_exit`. One failure does not show it, because a signal can interrupt
/// the call before it sleeps and then be taken by another thread.
const MAX_FAILURES_WITHOUT_SLEEP: u32 = 8;
/// The same limit for a call that sleeps before each failure, as when a FUSE server answers with EINTR.
const MAX_FAILURES_WITHOUT_SIGNAL: u32 = 1000;
/// The least time that an overdue call is given to enter the kernel again before it is interrupted.
const MIN_REENTRY_NS: u64 = 100_000;

/// What the tracer knows of the interrupted calls of one thread. Calls are told apart by the thread's count of finished
/// syscalls.
#[derive(Default)]
pub struct Restart {
    /// The call that was last interrupted.
    call: Option<InterruptedCall>,
    /// The call that job control interrupted. That call fails with EINTR with or without us.
    stopped_by_job_control: Option<u64>,
    /// When a call was last interrupted.
    pub interrupted_at: u64,
}

/// One call by the program, over all the attempts that the kernel makes at it.
struct InterruptedCall {
    /// The thread's count of finished syscalls after the latest attempt.
    syscall_count: u64,
    /// The registers as the first attempt left them.
    registers: Registers,
    deadline: Option<Deadline>,
    /// Whether another attempt follows the latest, unless a signal handler runs.
    is_repeated: bool,
    failures_without_sleep: u32,
    failures_without_signal: u32,
}

impl Restart {
    /// Has an interrupted call repeated, or ends it if its time is up. Call this at each stop for a signal or an
    /// interrupt. Returns when to interrupt the repeated call to time it out.
    pub fn repair(&mut self, tid: u32, registers: Registers, thread: &Thread, now: u64) -> Option<u64> {
        let count = thread.syscall_count;
        if self.stopped_by_job_control == Some(count) {
            return None;
        }
        if let Some(call) = self.call.as_mut().filter(|call| call.is_repeated && call.syscall_count == count) {
            // The thread has stopped again before the next attempt.
            call.note_cause_of_stop(tid, thread);
            return call.next_interrupt(now).filter(|_| call.is_about_to_repeat(&registers));
        }

        let (syscall, result) = (registers.syscall()?, registers.syscall_result());
        let earlier = self.call.take().filter(|call| call.is_continued_by(&registers, count));
        if result == ALREADY_CONNECTING {
            // A repeated `connect` has timed out by itself, and found the connection that its first attempt began.
            registers.with_syscall_result(earlier?.deadline?.result).write(tid);
            return None;
        }
        let is_interrupted = match result {
            INTERRUPTED => fails_when_stopped(syscall),
            RESTART_UNLESS_HANDLED => restarts_with_whole_timeout(syscall),
            _ => false,
        };
        if !is_interrupted {
            return None;
        }

        self.interrupted_at = now;
        let call = self.call.insert(earlier.unwrap_or_else(|| InterruptedCall::new(tid, registers, thread, now)));
        call.count_failure(thread);
        call.note_cause_of_stop(tid, thread);
        // What the call waits for may have come since the call failed, and in time. So the time of the failure decides.
        let failed_at = if thread.stop_request != 0 { thread.stop_requested_at } else { now };
        if let Some(deadline) = call.deadline.filter(|deadline| deadline.at <= failed_at) {
            registers.with_syscall_result(deadline.result).write(tid);
            self.call = None;
            return None;
        }
        call.is_repeated = !call.fails_by_itself();
        if !call.is_repeated {
            return None;
        }
        registers.with_syscall_result(RESTART_UNLESS_HANDLED).write(tid);
        call.next_interrupt(now)
    }

    /// Whether the thread is still in the repeated call, and that call has run out of time.
    pub fn is_due(&self, thread: &Thread, now: u64) -> bool {
        self.repeated_call(thread).and_then(|call| call.deadline).is_some_and(|deadline| deadline.at <= now)
    }

    /// Whether the thread is in a repeated call, or about to repeat one.
    pub fn is_repeating(&self, thread: &Thread) -> bool {
        self.repeated_call(thread).is_some()
    }

    /// Gives a call that was to be repeated its own result back. Call this when the thread stops for job control.
    pub fn undo(&mut self, tid: u32, registers: Registers, thread: &Thread) {
        if let Some(call) = self.repeated_call(thread)
            && registers.syscall_result() == RESTART_UNLESS_HANDLED
        {
            registers.with_syscall_result(call.registers.syscall_result()).write(tid);
        }
        *self = Self { stopped_by_job_control: Some(thread.syscall_count), ..Self::default() };
    }

    /// The call that the thread is repeating, or is about to repeat.
    fn repeated_call(&self, thread: &Thread) -> Option<&InterruptedCall> {
        self.call.as_ref().filter(|call| call.is_repeated && call.syscall_count == thread.syscall_count)
    }
}

impl InterruptedCall {
    fn new(tid: u32, registers: Registers, thread: &Thread, now: u64) -> Self {
        // A call can be interrupted before it sleeps, and counting from an older sleep would end it early.
        let began = if has_slept_in_call(thread) { thread.slept_at } else { now };
        Self {
            syscall_count: thread.syscall_count,
            registers,
            deadline: Deadline::of_call(tid, &registers, began),
            is_repeated: false,
            failures_without_sleep: 0,
            failures_without_signal: 0,
        }
    }

    /// Whether a thread with these registers and this count of syscalls is leaving an attempt at this call.
    fn is_continued_by(&self, registers: &Registers, syscall_count: u64) -> bool {
        let identity = |of: &Registers| (of.syscall(), of.syscall_arguments(), of.ip(), of.sp());
        syscall_count == self.syscall_count + u64::from(self.is_repeated)
            && identity(registers) == identity(&self.registers)
    }

    /// Whether the thread is still at the syscall instruction, and not in a signal handler.
    fn is_about_to_repeat(&self, registers: &Registers) -> bool {
        registers.sp() == self.registers.sp()
            && [registers.ip(), registers.ip().wrapping_add(SYSCALL_INSTRUCTION_SIZE)].contains(&self.registers.ip())
    }

    fn count_failure(&mut self, thread: &Thread) {
        self.syscall_count = thread.syscall_count;
        self.failures_without_signal += 1;
        self.failures_without_sleep = if has_slept_in_call(thread) { 0 } else { self.failures_without_sleep + 1 };
    }

    /// Forgets the failures so far if the thread has stopped for something that explains the latest. The signal that the
    /// eBPF programs send after each failure explains nothing.
    fn note_cause_of_stop(&mut self, tid: u32, thread: &Thread) {
        let is_ours = ptrace::getsiginfo(Pid::from_raw(tid as i32)).is_ok_and(|info| {
            info.si_code == libc::SI_KERNEL && [thread.stop_request, LIBC_SIGNAL].contains(&(info.si_signo as u32))
        });
        if !is_ours {
            self.failures_without_sleep = 0;
            self.failures_without_signal = 0;
        }
    }

    /// Whether the call would fail with EINTR if the thread were not traced.
    fn fails_by_itself(&self) -> bool {
        self.failures_without_sleep >= MAX_FAILURES_WITHOUT_SLEEP
            || self.failures_without_signal >= MAX_FAILURES_WITHOUT_SIGNAL
    }

    /// When to interrupt the next attempt. An interrupt that comes before the attempt has begun is wasted, so an overdue
    /// call gets as long again as it is overdue, which in the end is enough on any busy host.
    fn next_interrupt(&self, now: u64) -> Option<u64> {
        let deadline = self.deadline?.at;
        Some(if deadline > now { deadline } else { now + (now - deadline).max(MIN_REENTRY_NS) })
    }
}

/// Whether the thread slept in the syscall that it is leaving.
fn has_slept_in_call(thread: &Thread) -> bool {
    // The count of syscalls leaves this one out if the syscall hook was not attached in time.
    thread.slept_at != 0 && (thread.syscall_count.max(1) == thread.slept_in_syscall)
}
