//! Measures what a speedup really gains, in the workloads that have a knob for it.

use crate::{Running, pause};

/// The counts at the next unit of progress.
fn next_unit(target: &mut Running) -> Vec<f64> {
    let units = target.ask_numbers("")[0];
    loop {
        pause(0.003);
        let counts = target.ask_numbers("");
        if counts[0] > units {
            return counts;
        }
    }
}

/// The time for each unit of progress, or the mean latency if the workload tells that, with its two functions faster
/// by these percentages.
pub fn cost(target: &mut Running, [first, second]: [u32; 2]) -> f64 {
    target.ask(&format!("{first} {second}"));
    // Queues fill or drain.
    pause(0.025);
    let before = next_unit(target);
    pause(0.06);
    let after = next_unit(target);
    target.ask("0 0");
    let total = if after[2] > 0.0 { 2 } else { 1 };
    (after[total] - before[total]) / (after[0] - before[0])
}
