//! The daemon's clock. Times and durations are plain nanoseconds, as in the eBPF programs.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1000 * MILLISECOND;

/// The monotonic clock, which the eBPF programs read too.
pub fn now() -> u64 {
    clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(0, |time| Duration::from(time).as_nanos() as u64)
}

/// The median time that `work` takes, over 101 calls.
pub fn median_duration(mut work: impl FnMut()) -> u64 {
    let mut times = [(); 101].map(|()| {
        let began = now();
        work();
        now() - began
    });
    *times.select_nth_unstable(50).1
}
