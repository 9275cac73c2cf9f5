//! Real-time priority, so that pauses end on time, within a bound, so that a storm of signals cannot take a CPU.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

use crate::sys::thread::set_real_time;

/// A tracer that was busy for half of one such period runs at ordinary priority through the next.
const PERIOD_NS: u64 = 100_000_000;

#[derive(Default)]
pub struct Priority {
    /// When the present period began, and the thread's CPU time then.
    since: u64,
    cpu_then: u64,
}

impl Priority {
    /// Sets the calling thread's priority, if a period has ended.
    pub fn review(&mut self, now: u64) {
        if now - self.since < PERIOD_NS {
            return;
        }
        let cpu =
            clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map_or(0, |time| Duration::from(time).as_nanos() as u64);
        // Where real-time priority is refused, pauses merely overshoot, and the clocks account for that.
        let _ = set_real_time(2 * cpu.saturating_sub(self.cpu_then) < now - self.since);
        *self = Self { since: now, cpu_then: cpu };
    }
}
