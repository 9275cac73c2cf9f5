//! Repeats a measurement during which a hypervisor withheld the CPUs.

use rprofd_tests::{Report, Running, record_causal};

use crate::steal_time::StealMeter;

/// A run is repeated if more than this percentage of the CPUs' busy time was stolen.
const MAX_STOLEN_PERCENT: f64 = 4.0;
const ATTEMPTS: usize = 3;

/// Repeats `run` until the kernel counts little steal time during it, or the attempts are used up. Returns the last
/// result, and the earlier results with the percentage that was stolen.
pub fn repeat_while_stolen<T>(mut run: impl FnMut() -> T) -> (T, Vec<(T, f64)>) {
    let mut discarded = Vec::new();
    loop {
        let meter = StealMeter::start();
        let result = run();
        let percent = meter.stolen_percent();
        if percent <= MAX_STOLEN_PERCENT || discarded.len() + 1 == ATTEMPTS {
            return (result, discarded);
        }
        discarded.push((result, percent));
    }
}

/// Repeats `record` while its report warns of steal time, and returns the last report.
pub fn repeat_while_warned(record: impl Fn() -> Report) -> Report {
    repeat_while(record, |report| report.warns("steal_time"))
}

/// Makes a causal recording of `target`, and repeats it while it both finds no gain and warns of steal time.
pub fn record_for_verdict(target: &Running, options: &str) -> Report {
    let has_gain = |report: &Report| report.causal.curves.first().is_some_and(|best| best.verdict == "gain");
    repeat_while(|| record_causal(target, options), |report| !has_gain(report) && report.warns("steal_time"))
}

fn repeat_while(record: impl Fn() -> Report, is_disturbed: impl Fn(&Report) -> bool) -> Report {
    for _ in 1..ATTEMPTS {
        let report = record();
        if !is_disturbed(&report) {
            return report;
        }
        eprintln!("recording again, because the report warns of steal time");
    }
    record()
}
