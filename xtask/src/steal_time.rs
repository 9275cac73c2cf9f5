//! Measures steal time: the time for which a hypervisor withheld CPUs that had work to do.

use procfs::{CurrentSI, KernelStats};

/// The counters of `/proc/stat`, summed over all CPUs, at the start of a measurement.
pub struct StealMeter {
    stolen_ticks: u64,
    busy_ticks: u64,
}

impl StealMeter {
    pub fn start() -> Self {
        let total = KernelStats::current().expect("/proc/stat is readable").total;
        Self { stolen_ticks: total.steal.unwrap_or(0), busy_ticks: total.user + total.nice + total.system }
    }

    /// The percentage of the CPU time wanted since the start that was stolen.
    pub fn stolen_percent(&self) -> f64 {
        let now = Self::start();
        let stolen = now.stolen_ticks.saturating_sub(self.stolen_ticks);
        let busy = now.busy_ticks.saturating_sub(self.busy_ticks);
        100.0 * stolen as f64 / (stolen + busy).max(1) as f64
    }
}
