//! A gain with its confidence interval, and the sizes of gain that matter.

/// The fewest experiments that give an estimate an interval.
pub const MIN_EXPERIMENTS: usize = 3;
/// The percentage that the low end of an interval must reach for the gain to count.
pub const MIN_NOTABLE_GAIN: f64 = 0.5;

/// Returns the largest gain, in percent, that is not worth the work of making code `speedup` percent faster.
pub fn max_negligible_gain(speedup: u32) -> f64 {
    let speedup = f64::from(speedup);
    (speedup / 10.0).max(2.0).min(speedup / 4.0)
}

/// A predicted gain with its 95% confidence interval, in percent of the time that a unit of progress takes.
///
/// One or two experiments give [no interval](Self::has_interval). `low` is then -100 or less, and `high` is the most
/// that the code could gain.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    /// The percentage of time that would be saved. It is negative if the program would be slower.
    pub gain: f64,
    /// The low end of the interval.
    pub low: f64,
    /// The high end of the interval.
    pub high: f64,
    /// The number of experiments that the estimate rests on.
    pub experiments: usize,
}

impl Estimate {
    /// Makes an estimate from fractions. Without enough experiments, the interval is every gain up to `max_high`.
    pub(crate) fn from_fractions(gain: f64, [low, high]: [f64; 2], max_high: f64, experiments: usize) -> Self {
        let min_low = gain.min(0.0) - 1.0;
        let [low, high] = if experiments < MIN_EXPERIMENTS { [min_low, max_high] } else { [low, high] };
        Self { gain: 100.0 * gain, low: 100.0 * low.max(min_low), high: 100.0 * high.min(max_high), experiments }
    }

    /// Returns whether there are enough experiments for `low` and `high` to be a confidence interval.
    pub fn has_interval(&self) -> bool {
        self.experiments >= MIN_EXPERIMENTS
    }

    /// Returns half the width of the interval, in percentage points.
    pub fn half_width(&self) -> f64 {
        (self.high - self.low) / 2.0
    }
}
