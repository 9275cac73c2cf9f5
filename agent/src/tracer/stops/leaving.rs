//! How the persistent tracer detaches: from one process while the recording goes on, or from all at its end.

use std::time::Duration;

use super::StopLoop;
use crate::{
    sys::ptrace,
    time::{MILLISECOND, SECOND, now},
};

/// Before the tracer ends, the stops that it has caused get this long to arrive.
const LAST_STOPS_DELAY: Duration = Duration::from_millis(2);
const POLL_INTERVAL: Duration = Duration::from_micros(100);
/// The longest that the tracer waits for threads to stop, at each step of detaching.
const STOP_TIMEOUT_NS: u64 = 100 * MILLISECOND;
/// A thread whose syscall was interrupted this recently is expected to be interrupted again.
const RECENT_NS: u64 = SECOND;

/// The thread that has made the tracer leave its process. It stays stopped until the other threads are detached from.
pub struct LastToLeave {
    tid: u32,
    deadline: u64,
}

impl StopLoop {
    /// Takes an unprivileged caller's probes out of a process, or of all, before the tracer stops guarding its execs.
    fn revoke_probes(&self, pid: Option<u32>) {
        let Some(guard) = &self.shared.options.guard else { return };
        // Closing probes can take a second, and is no hang.
        std::thread::scope(|scope| {
            let revoking = scope.spawn(|| guard.revoke_probes(pid));
            while !revoking.is_finished() {
                self.shared.heartbeats.of_persistent_tracer().set(now());
                std::thread::sleep(POLL_INTERVAL);
            }
        });
    }

    /// Starts to detach from a process. `cause` is a thread of it that is stopped, and must go on last.
    pub(super) fn leave_process(&mut self, pid: u32, cause: Option<u32>) {
        let tids = self.tracees.select(|tracee| tracee.pid == pid && !tracee.is_leaving);
        if tids.is_empty() {
            return;
        }
        self.revoke_probes(Some(pid));
        for tid in tids {
            if let Some(tracee) = self.tracees.get_mut(tid) {
                tracee.is_leaving = true;
            }
            if cause == Some(tid) {
                self.tracees.consume(tid);
                self.last_to_leave.insert(pid, LastToLeave { tid, deadline: now() + STOP_TIMEOUT_NS });
            } else if self.pauses.cancel(tid) {
                self.tracees.detach(tid, 0);
            } else {
                ptrace::interrupt(tid);
            }
        }
    }

    /// Detaches from each [`LastToLeave`] whose process has no other tracee left, or that has waited long enough.
    pub(super) fn release_last_to_leave(&mut self, time: u64) {
        let is_due = |&pid: &u32, last: &mut LastToLeave| {
            last.deadline <= time || self.tracees.select(|tracee| tracee.pid == pid).len() <= 1
        };
        for (_, last) in self.last_to_leave.extract_if(is_due).collect::<Vec<_>>() {
            self.tracees.detach(last.tid, 0);
        }
    }

    /// Prepares for the end of the tracing thread, at which the kernel detaches from every tracee. A syscall that is
    /// interrupted between the last stop handled and that end is not repeated.
    pub(super) fn leave_all(&mut self) {
        self.revoke_probes(None);
        self.shared.control.hold_for_new_code.set(0);
        self.shared.handle.threads().close_timers();
        self.pauses.max_pause_ns = 0;
        self.end_pauses();
        self.holds.end_all().into_iter().for_each(|(tid, signal)| self.resume(tid, signal));
        std::thread::sleep(LAST_STOPS_DELAY);
        let give_up_at = now() + STOP_TIMEOUT_NS;
        while let Some((tid, status)) = ptrace::peek(false).ok().flatten().filter(|_| now() < give_up_at) {
            self.handle_stop(tid, status);
        }
        self.holds.end_all().into_iter().for_each(|(tid, signal)| self.resume(tid, signal));

        // Threads that signals keep waking are left stopped, for the kernel to resume once they are untraced.
        let recently = now().saturating_sub(RECENT_NS);
        let mut woken = self.tracees.select(|tracee| tracee.restart.interrupted_at > recently);
        woken.retain(|&tid| self.state(tid).is_some_and(|thread| thread.does_bulk_io == 0));
        woken.iter().for_each(|&tid| ptrace::interrupt(tid));
        let give_up_at = now() + STOP_TIMEOUT_NS;
        while !woken.is_empty() && now() < give_up_at {
            std::thread::sleep(POLL_INTERVAL);
            woken.retain(|&tid| self.repair(tid).is_none());
        }
    }
}
