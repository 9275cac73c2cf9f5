//! Detects signals that come so fast that stopping for the tracer at each would starve the target.

use crate::time::MILLISECOND;

const WINDOW_NS: u64 = 100 * MILLISECOND;
/// A stop costs its thread tens of microseconds, so this many in a window take a fifth of a CPU or more.
const MAX_STOPS_IN_WINDOW: u32 = 500;
/// A shorter burst is borne.
const WINDOWS_IN_STORM: u32 = 3;

#[derive(Default)]
pub struct SignalStorm {
    window_began_at: u64,
    stops: u32,
    /// The number of consecutive windows before this one that had too many stops.
    busy_windows: u32,
}

impl SignalStorm {
    /// Counts a stop for one of the target's own signals, and tells whether there is a storm.
    pub fn count_stop(&mut self, now: u64) -> bool {
        let elapsed = now - self.window_began_at;
        if elapsed >= WINDOW_NS {
            let was_busy = self.stops > MAX_STOPS_IN_WINDOW && elapsed < 2 * WINDOW_NS;
            *self =
                Self { window_began_at: now, stops: 0, busy_windows: if was_busy { self.busy_windows + 1 } else { 0 } };
        }
        self.stops += 1;
        self.busy_windows >= WINDOWS_IN_STORM
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether signals at each `(interval, duration)` in turn make a storm.
    fn is_storm(phases: &[(u64, u64)]) -> bool {
        let mut storm = SignalStorm::default();
        let intervals = phases.iter().flat_map(|&(interval, duration)| (0..duration / interval).map(move |_| interval));
        intervals
            .scan(WINDOW_NS, |time, interval| {
                *time += interval;
                Some(*time)
            })
            .any(|time| storm.count_stop(time))
    }

    #[test]
    fn only_fast_signals_that_keep_coming_are_a_storm() {
        let (fast, slow) = (20_000, MILLISECOND);
        assert!(is_storm(&[(fast, 400 * MILLISECOND)]));
        assert!(!is_storm(&[(slow, 5000 * MILLISECOND)]));
        assert!(!is_storm(&[(fast, 150 * MILLISECOND), (slow, 300 * MILLISECOND)].repeat(5)));
    }
}
