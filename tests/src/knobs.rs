//! Measures what a speedup really gains, in the workloads whose two functions have a knob: a setting, changed
//! through standard input, that makes the function do less work.

use crate::{Running, sleep};

/// Waits for the next unit of progress, and returns the workload's counts: units, time and total latency.
fn next_unit(target: &mut Running) -> Vec<f64> {
    let units = target.ask_numbers("")[0];
    loop {
        sleep(0.003);
        let counts = target.ask_numbers("");
        if counts[0] > units {
            return counts;
        }
    }
}

/// Measures the time for each unit of progress, or the mean latency if the workload reports one, while the workload's
/// two functions are faster by the given percentages.
pub fn cost(target: &mut Running, [first, second]: [u32; 2]) -> f64 {
    target.ask(&format!("{first} {second}"));
    // The workload's queues need a moment to fill or drain.
    sleep(0.025);
    let before = next_unit(target);
    sleep(0.06);
    let after = next_unit(target);
    target.ask("0 0");
    let total = if after[2] > 0.0 { 2 } else { 1 };
    (after[total] - before[total]) / (after[0] - before[0])
}
