//! Waiting for a time or for a condition.

use std::{
    thread,
    time::{Duration, Instant},
};

/// How long a test waits for a condition. It is far more than a loaded host needs, so only a real fault reaches it.
pub(crate) fn timeout() -> Duration {
    Duration::from_secs(60) * slowness()
}

/// Whether this is the emulated guest of `cargo xtask test --vm`.
pub(crate) fn is_guest() -> bool {
    std::env::var_os("RPROFD_GUEST").is_some()
}

/// How many times slower than usual everything runs.
pub(crate) fn slowness() -> u32 {
    if is_guest() { 10 } else { 1 }
}

pub fn sleep(seconds: f64) {
    thread::sleep(Duration::from_secs_f64(seconds));
}

/// Polls until `holds` returns true, and panics after a minute. `what` describes the condition in the panic message.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < timeout(), "gave up waiting until {what}");
        sleep(0.005);
    }
}
