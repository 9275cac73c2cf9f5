//! What really speeding a function up gains, from pairs of measurements with the function really made faster and not.

use std::{collections::BTreeMap, time::Instant};

use rprofd_tests::{Running, knobs::cost};
use statrs::{
    distribution::{ContinuousCDF, StudentsT},
    statistics::Statistics,
};

/// The measured gains in percent, by the index of the function and its speedup.
#[derive(Default)]
pub struct Truth(BTreeMap<(usize, u32), Vec<f64>>);

impl Truth {
    /// Measures every function at every speedup at least three times, and until `seconds` have passed.
    pub fn measure(&mut self, target: &mut Running, speedups: &[u32], seconds: f64) {
        let began = Instant::now();
        let mut before = cost(target, [0, 0]);
        for round in 1.. {
            for (knob, &speedup) in (0..2).flat_map(|knob| speedups.iter().map(move |speedup| (knob, speedup))) {
                let turned = cost(target, std::array::from_fn(|index| if index == knob { speedup } else { 0 }));
                let after = cost(target, [0, 0]);
                self.0.entry((knob, speedup)).or_default().push(100.0 - 200.0 * turned / (before + after));
                before = after;
            }
            if round >= 3 && began.elapsed().as_secs_f64() >= seconds {
                return;
            }
        }
    }

    /// The mean gain with a fifth trimmed from each end, and the half-width of its 95% interval (Tukey and McLaughlin).
    pub fn gain(&self, knob: usize, speedup: u32) -> (f64, f64) {
        let mut gains = self.0[&(knob, speedup)].clone();
        gains.sort_by(f64::total_cmp);
        let kept = &gains[gains.len() / 5..gains.len() - gains.len() / 5];
        let spread = gains.iter().map(|gain| gain.clamp(kept[0], kept[kept.len() - 1])).std_dev();
        let t = StudentsT::new(0.0, 1.0, kept.len() as f64 - 1.0).unwrap().inverse_cdf(0.975);
        (kept.mean(), t * spread * (gains.len() as f64).sqrt() / kept.len() as f64)
    }
}
