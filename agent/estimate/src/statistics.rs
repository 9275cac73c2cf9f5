//! The two statistical functions that several modules use.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// The factor from the median absolute deviation of normally distributed values to their standard deviation.
pub const MAD_TO_DEVIATION: f64 = 1.4826;

/// Returns the median of `values`, or zero if there are none.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    let middle = |index: usize| values.get(index / 2).copied().unwrap_or(0.0);
    (middle(values.len().saturating_sub(1)) + middle(values.len())) / 2.0
}

/// Returns half the width of a two-sided interval by Student's t, for an estimate with this `variance`. The result is
/// infinite if there is no degree of freedom.
pub fn t_half_width(confidence: f64, variance: f64, degrees_of_freedom: f64) -> f64 {
    let half_width = |t: StudentsT| t.inverse_cdf((1.0 + confidence) / 2.0) * variance.sqrt();
    let distribution = StudentsT::new(0.0, 1.0, degrees_of_freedom).ok();
    distribution.map(half_width).filter(|half_width| !half_width.is_nan()).unwrap_or(f64::INFINITY)
}
