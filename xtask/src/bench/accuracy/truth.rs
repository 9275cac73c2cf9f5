//! What really speeding a function up gains, from pairs of measurements with the function really made faster and not.

use std::{collections::BTreeMap, time::Instant};

use statrs::{
    distribution::{ContinuousCDF, StudentsT},
    statistics::Statistics,
};

/// A function, by its index, and the percentage by which it is faster.
pub type Speedup = (usize, u32);

/// The measured gains in percent.
#[derive(Default)]
pub struct Truth(BTreeMap<Speedup, Vec<f64>>);

impl Truth {
    /// Measures every speedup at least three times, and until `seconds` have passed. `cost` gives the time for a unit
    /// of progress under a speedup.
    pub fn measure(&mut self, speedups: &[Speedup], seconds: f64, mut cost: impl FnMut(Speedup) -> f64) {
        let began = Instant::now();
        let mut before = cost((0, 0));
        for round in 1.. {
            for &speedup in speedups {
                let (faster, after) = (cost(speedup), cost((0, 0)));
                self.0.entry(speedup).or_default().push(100.0 - 200.0 * faster / (before + after));
                before = after;
            }
            if round >= 3 && began.elapsed().as_secs_f64() >= seconds {
                return;
            }
        }
    }

    /// The mean gain with a fifth trimmed from each end, and the half-width of its 95% interval (Tukey and McLaughlin).
    pub fn gain(&self, speedup: Speedup) -> (f64, f64) {
        let mut gains = self.0[&speedup].clone();
        gains.sort_by(f64::total_cmp);
        let kept = &gains[gains.len() / 5..gains.len() - gains.len() / 5];
        let spread = gains.iter().map(|gain| gain.clamp(kept[0], kept[kept.len() - 1])).std_dev();
        let t = StudentsT::new(0.0, 1.0, kept.len() as f64 - 1.0).unwrap().inverse_cdf(0.975);
        (kept.mean(), t * spread * (gains.len() as f64).sqrt() / kept.len() as f64)
    }
}
