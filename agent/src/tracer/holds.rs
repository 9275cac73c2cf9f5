//! Threads that are stopped while the recording places probes or injects a helper. The thread that traces them ends
//! each hold at its deadline, so a target never waits for a recording that is busy.

use std::sync::{Arc, Mutex};

use rprofd_shared::hold;

use super::{Notice, Shared, lock};
use crate::{
    arch::Registers,
    seccomp::Filter,
    time::{MILLISECOND, now},
};

/// The longest hold for an injection or a trap. These are rare, and fail if they are cut short.
const MAX_LONG_HOLD_NS: u64 = 900 * MILLISECOND;

#[derive(Clone, Copy)]
enum State {
    /// The thread goes on at this time at the latest.
    Waiting { deadline: u64 },
    /// The recording is writing to the thread's stack, so the thread must not go on.
    Pinned,
    /// The recording is done with the thread.
    Released,
    /// The thread has gone on, or has died.
    Over,
}

/// What the recording and the tracing thread both know of one hold.
struct SharedHold {
    state: State,
    /// The signal that the thread was about to be given, or zero. It gets the signal unless it is redirected.
    signal: i32,
    /// The registers that the thread goes on with, if they are to change.
    registers: Option<Registers>,
}

/// Releases the thread when it is dropped.
struct ReleaseOnDrop {
    shared_hold: Arc<Mutex<SharedHold>>,
    wake_tracer: Waker,
}

impl Drop for ReleaseOnDrop {
    fn drop(&mut self) {
        let mut shared_hold = lock(&self.shared_hold);
        if let State::Waiting { .. } | State::Pinned = shared_hold.state {
            shared_hold.state = State::Released;
            drop(shared_hold);
            (self.wake_tracer)();
        }
    }
}

/// A thread that is stopped for the recording. The thread goes on when the last clone of this is dropped, or at the
/// deadline.
#[derive(Clone)]
pub struct Held {
    pub pid: u32,
    pub tid: u32,
    /// See [`rprofd_shared::hold`].
    pub reason: u8,
    pub registers: Registers,
    pub requested_at: u64,
    /// Whether the thread ran on for a moment after the request, before it stopped.
    pub is_late: bool,
    pub deadline: u64,
    /// The thread's seccomp filters. The recording reads them, and only for an injection.
    pub seccomp_filters: Arc<[Filter]>,
    release: Arc<ReleaseOnDrop>,
}

impl Held {
    /// Keeps the thread stopped until it is released, whatever happens, and tells whether it is still stopped.
    /// Do nothing slow between this and the release.
    pub fn pin(&self) -> bool {
        let mut shared_hold = lock(&self.release.shared_hold);
        let is_stopped = matches!(shared_hold.state, State::Waiting { .. });
        if is_stopped {
            shared_hold.state = State::Pinned;
        }
        is_stopped
    }

    /// Makes the thread go on with other registers. Call [`Self::pin`] first.
    pub fn redirect(&self, registers: Registers) {
        let mut shared_hold = lock(&self.release.shared_hold);
        (shared_hold.signal, shared_hold.registers) = (0, Some(registers));
    }
}

/// A thread that has stopped for a hold.
pub struct StoppedThread {
    pub pid: u32,
    pub tid: u32,
    pub reason: u8,
    /// For a fork, the id of the parent process.
    pub parent: u32,
    pub registers: Registers,
    pub requested_at: u64,
    pub is_late: bool,
}

pub type Waker = Arc<dyn Fn() + Send + Sync>;

/// The holds of one tracing thread.
pub struct Holds {
    shared: Arc<Shared>,
    wake_tracer: Waker,
    /// Each with the id of its thread.
    open: Vec<(u32, Arc<Mutex<SharedHold>>)>,
}

impl Holds {
    /// `wake_tracer` must make the tracing thread call [`Self::end_due`] soon.
    pub fn new(shared: Arc<Shared>, wake_tracer: Waker) -> Self {
        Self { shared, wake_tracer, open: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    fn deadline(&self, stop: &StoppedThread) -> u64 {
        let options = &self.shared.options;
        let is_injecting = || {
            let redirected_at = lock(&self.shared.injecting).remove(&stop.tid);
            redirected_at.is_some_and(|time| now() - time < MAX_LONG_HOLD_NS)
        };
        // An exec clears the thread pointer, and the dynamic loader sets it once it has mapped the program's libraries.
        let has_not_begun = match stop.reason {
            hold::FOR_FORK => options.launchers.contains(&stop.parent),
            _ => !options.launchers.is_empty() && stop.registers.thread_pointer() == 0,
        };
        if has_not_begun {
            u64::MAX
        } else if stop.reason == hold::FOR_TRAP || hold::is_for_injection(stop.reason) || is_injecting() {
            stop.requested_at + options.max_hold_ns.max(MAX_LONG_HOLD_NS)
        } else {
            stop.requested_at + options.max_hold_ns
        }
    }

    /// Hands a stopped thread to the recording.
    pub fn begin(&mut self, stop: StoppedThread) {
        let deadline = self.deadline(&stop);
        let StoppedThread { pid, tid, reason, registers, requested_at, is_late, .. } = stop;
        let signal = if reason == hold::FOR_TRAP { libc::SIGTRAP } else { 0 };
        let shared_hold =
            Arc::new(Mutex::new(SharedHold { state: State::Waiting { deadline }, signal, registers: None }));
        self.open.push((tid, Arc::clone(&shared_hold)));
        let release = Arc::new(ReleaseOnDrop { shared_hold, wake_tracer: Arc::clone(&self.wake_tracer) });
        let seccomp_filters = Arc::default();
        let held = Held { pid, tid, reason, registers, requested_at, is_late, deadline, seccomp_filters, release };
        self.shared.notify(Notice::Held(Box::new(held)));
    }

    pub fn next_deadline(&self) -> Option<u64> {
        let deadline = |(_, shared_hold): &(u32, Arc<Mutex<SharedHold>>)| match lock(shared_hold).state {
            State::Waiting { deadline } => deadline,
            State::Pinned => u64::MAX,
            State::Released | State::Over => 0,
        };
        self.open.iter().map(deadline).min().filter(|&deadline| deadline != u64::MAX)
    }

    /// Ends the holds that are released or whose deadline is at most `time`. Returns each thread, with the signal to
    /// resume it with.
    pub fn end_due(&mut self, time: u64) -> Vec<(u32, i32)> {
        let is_due = |(tid, shared_hold): &mut (u32, Arc<Mutex<SharedHold>>)| {
            let mut shared_hold = lock(shared_hold);
            match shared_hold.state {
                State::Waiting { deadline } if deadline > time => return false,
                State::Pinned => return false,
                _ => shared_hold.state = State::Over,
            }
            if let Some(registers) = shared_hold.registers {
                registers.write(*tid);
                lock(&self.shared.injecting).insert(*tid, now());
            }
            true
        };
        self.open.extract_if(.., is_due).map(|(tid, shared_hold)| (tid, lock(&shared_hold).signal)).collect()
    }

    /// Ends every hold, as [`Self::end_due`] does. A pinned hold is waited for.
    pub fn end_all(&mut self) -> Vec<(u32, i32)> {
        let mut threads = self.end_due(u64::MAX);
        while !self.is_empty() {
            std::thread::sleep(std::time::Duration::from_micros(100));
            threads.extend(self.end_due(u64::MAX));
        }
        threads
    }

    /// Forgets the hold of a thread that has died.
    pub fn cancel(&mut self, tid: u32) {
        for (_, shared_hold) in self.open.extract_if(.., |(held, _)| *held == tid) {
            lock(&shared_hold).state = State::Over;
        }
    }
}
