//! The error of a mean, by the method of batch means. Consecutive events are alike, so the scatter of single events
//! would understate the error, and the scatter of long batches does not.

/// The most batches. When there are so many, neighbours are merged.
const MAX_BATCHES: usize = 16;

/// The standard error of a measure, as a fraction of the measure.
#[derive(Clone, Copy)]
pub struct RelativeError {
    pub error: f64,
    pub degrees_of_freedom: f64,
}

/// A series of measurements in the order of time, summed into a bounded number of batches.
#[derive(Clone, Default)]
pub struct Batches {
    /// The time and the number of events in each batch.
    sums: Vec<(f64, f64)>,
    /// A batch has two to this power measurements.
    merges: u32,
    measurements: u64,
}

impl Batches {
    /// Adds a measurement: `count` events that took `total_ns` together.
    pub fn add(&mut self, total_ns: f64, count: f64) {
        if (self.measurements >> self.merges) as usize == MAX_BATCHES {
            self.sums = self.sums.chunks(2).map(|pair| (pair[0].0 + pair[1].0, pair[0].1 + pair[1].1)).collect();
            self.merges += 1;
        }
        let index = (self.measurements >> self.merges) as usize;
        self.sums.resize(index + 1, (0.0, 0.0));
        self.sums[index] = (self.sums[index].0 + total_ns, self.sums[index].1 + count);
        self.measurements += 1;
    }

    /// Returns the mean time of an event.
    pub fn mean(&self) -> f64 {
        self.sums.iter().map(|sum| sum.0).sum::<f64>() / self.sums.iter().map(|sum| sum.1).sum::<f64>()
    }

    /// Returns the error of [`Self::mean`], or `None` if there are fewer than three batches.
    pub fn error(&self) -> Option<RelativeError> {
        let (mean, batches) = (self.mean(), self.sums.len() as f64);
        let squares: f64 = self.sums.iter().map(|(ns, count)| (ns - mean * count).powi(2)).sum();
        let error = (squares * batches / (batches - 1.0)).sqrt() / self.sums.iter().map(|sum| sum.0).sum::<f64>().abs();
        (batches >= 3.0 && error.is_finite()).then_some(RelativeError { error, degrees_of_freedom: batches - 1.0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_changes_count_as_error_and_quick_ones_average_out() {
        let error = |period: u32| {
            let mut batches = Batches::default();
            (0..1024).for_each(|index| batches.add(f64::from(90 + index / period % 2 * 20), 1.0));
            assert_eq!((batches.mean(), batches.sums.len()), (100.0, MAX_BATCHES));
            batches.error().unwrap().error
        };
        assert!(error(1) == 0.0 && (error(512) - 0.1 / 15f64.sqrt()).abs() < 1e-9);
    }
}
