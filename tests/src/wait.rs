//! Waiting for a time or for a condition.

use std::{
    thread,
    time::{Duration, Instant},
};

/// How long a test waits for a condition. It is far more than a loaded host needs, so only a real fault reaches it.
pub(crate) fn timeout() -> Duration {
    Duration::from_secs(60) * slowness()
}

/// How many times slower than usual everything runs. `cargo xtask test --vm` sets the variable in its emulated guest.
pub(crate) fn slowness() -> u32 {
    if std::env::var_os("RPROFD_GUEST").is_some() { 10 } else { 1 }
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
