//! The error of virtual speedups themselves, which no number of repeats removes. All its constants are in this file.

/// The systematic error of a gain, as a share of the inserted delay fraction.
const SYSTEMATIC_ERROR: f64 = 0.05;
/// What is added to [`SYSTEMATIC_ERROR`] if the credit of every sample was spread over several iterations.
const SPREADING_ERROR: f64 = 0.05;
/// What a disturbance adds to [`SYSTEMATIC_ERROR`], as a share of the disturbance's own size.
const DISTURBANCE_ERROR: f64 = 0.5;
/// The error of the credit for avoided sleeps, as a share of that credit, which rests on costs measured elsewhere.
const AVOIDED_SLEEP_ERROR: f64 = 0.5;
/// The most that a gain can be off because threads still have pending delay when a measurement ends.
const MAX_PENDING_DELAY_ERROR: f64 = 0.01;
/// The error from pending delay is also no more than this share of the inserted delay fraction.
const MAX_PENDING_DELAY_SHARE: f64 = 0.25;

/// The conditions of a recording on which the error of the method depends.
#[derive(Clone, Copy, Default)]
pub struct MethodError {
    /// The share of the selected samples whose credit was spread over several iterations.
    pub spread_share: f64,
    /// The sizes of all disturbances together, each as a share.
    pub disturbed_share: f64,
}

impl MethodError {
    /// Returns half the width of the interval that the method alone leaves for a gain with this inserted delay
    /// fraction, and this fraction of avoided sleeps.
    pub fn half_width(&self, delay_fraction: f64, avoided_sleep_fraction: f64) -> f64 {
        let relative =
            SYSTEMATIC_ERROR + SPREADING_ERROR * self.spread_share + DISTURBANCE_ERROR * self.disturbed_share;
        (relative * delay_fraction)
            .hypot(MAX_PENDING_DELAY_ERROR.min(MAX_PENDING_DELAY_SHARE * delay_fraction))
            .hypot(AVOIDED_SLEEP_ERROR * avoided_sleep_fraction)
    }
}

/// How busy the CPUs are in a baseline.
#[derive(Clone, Copy, Default)]
pub struct CpuUse {
    /// Zero if the recording does not say.
    pub cpus: f64,
    pub busy_cpus: f64,
    /// The share of their runnable time that the targets' threads wait for each other's CPUs.
    pub queued_share: f64,
}

impl CpuUse {
    /// Returns by how much `gain` may be understated because threads would queue while CPUs are idle. The kernel places
    /// threads by their real CPU time, so after a real speedup it may place them better than in the experiment.
    pub fn placement_error(&self, gain: f64, delay_fraction: f64, speedup: f64) -> f64 {
        if self.cpus == 0.0 {
            return 0.0;
        }
        let idle_share = 1.0 - (self.busy_cpus - delay_fraction) / ((1.0 - gain) * self.cpus).max(f64::EPSILON);
        idle_share.clamp(0.0, self.queued_share) * delay_fraction.min(speedup)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placement_matters_only_where_threads_queue_and_cpus_are_idle() {
        let error =
            |busy_cpus, queued_share| CpuUse { cpus: 2.0, busy_cpus, queued_share }.placement_error(0.25, 0.5, 0.5);
        assert_eq!([error(2.0, 0.5), error(1.0, 0.0), error(1.625, 0.5)], [0.0, 0.0, 0.125]);
    }
}
