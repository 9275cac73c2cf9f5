//! Tells a quiet run from one during which a hypervisor withheld the CPUs, by the kernel's own count.

use procfs::{CurrentSI, KernelStats};

/// Percent of the busy time.
const MOST_STOLEN: f64 = 4.0;
const ATTEMPTS: usize = 3;

/// Ticks that were stolen, and ticks that the CPUs were busy.
fn ticks() -> [f64; 2] {
    let total = KernelStats::current().unwrap().total;
    [total.steal.unwrap_or(0), total.user + total.nice + total.system].map(|ticks| ticks as f64)
}

/// Repeats `run` until it is left in peace, or has had its attempts. Returns its last result, and the earlier ones
/// with the percentage that was stolen.
pub fn avoid<T>(mut run: impl FnMut() -> T) -> (T, Vec<(T, f64)>) {
    let mut spoiled = Vec::new();
    loop {
        let (before, result, after) = (ticks(), run(), ticks());
        let [stolen, busy] = [0, 1].map(|what| after[what] - before[what]);
        let percent = 100.0 * stolen / (stolen + busy);
        if percent <= MOST_STOLEN || spoiled.len() + 1 == ATTEMPTS {
            return (result, spoiled);
        }
        spoiled.push((result, percent));
    }
}
