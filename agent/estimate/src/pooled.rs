//! Estimates gains from a profile that Coz has written. Coz's experiments have no baselines beside them to be paired
//! with, so all experiments with the same candidate and speedup are pooled, as Coz's viewer does.

use std::collections::BTreeMap;

use crate::{Estimate, statistics::t_half_width};

/// The number of experiments that the scatter of all pools at a progress point counts for, as a prior for the variance
/// of one pool.
const PRIOR_WEIGHT: f64 = 3.0;

/// The experiments with one candidate and speedup, each as its time in nanoseconds and its units of progress.
#[derive(Default)]
struct Pool(Vec<(f64, f64)>);

impl Pool {
    /// Returns the time per unit of progress, or `None` if there was no progress or the time is negative.
    fn cost(&self) -> Option<f64> {
        let (time, units) = self.0.iter().fold((0.0, 0.0), |sum, term| (sum.0 + term.0, sum.1 + term.1));
        (time >= 0.0 && units > 0.0).then(|| time / units)
    }

    /// Returns the sum of the squared residuals of the experiments' times, relative to the mean time, and the degrees
    /// of freedom of that sum.
    fn scatter(&self) -> Option<(f64, f64)> {
        let (cost, count) = (self.cost().filter(|&cost| cost > 0.0)?, self.0.len() as f64);
        let mean = self.0.iter().map(|term| term.0).sum::<f64>() / count;
        Some((self.0.iter().map(|(time, units)| ((time - cost * units) / mean).powi(2)).sum(), count - 1.0))
    }
}

/// The pools of one progress point, by candidate and speedup.
#[derive(Default)]
pub struct Pools(BTreeMap<(u32, u32), Pool>);

impl Pools {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, candidate: u32, speedup: u32, time_ns: f64, units: f64) {
        self.0.entry((candidate, speedup)).or_default().0.push((time_ns, units));
    }

    /// Returns the units of progress per second in the experiments with a speedup of zero.
    pub fn rate(&self) -> f64 {
        let baselines = self.0.iter().filter(|((_, speedup), _)| *speedup == 0).flat_map(|(_, pool)| &pool.0);
        Pool(baselines.copied().collect()).cost().filter(|&cost| cost > 0.0).map_or(0.0, |cost| 1e9 / cost)
    }

    /// Returns how many pools with a speedup above zero have no estimate.
    pub fn left_out(&self) -> usize {
        self.0.keys().filter(|(_, speedup)| *speedup > 0).count() - self.estimates().count()
    }

    /// Returns the candidates that lose over 100% at every speedup that has a cost.
    pub fn large_losses(&self) -> impl Iterator<Item = u32> {
        let baselines = self.0.iter().filter(|((_, speedup), _)| *speedup == 0);
        baselines.filter_map(|(&(candidate, _), baseline)| {
            let limit = 2.0 * baseline.cost()?;
            let costs = self.0.range((candidate, 1)..=(candidate, u32::MAX)).filter_map(|(_, pool)| pool.cost());
            (costs.min_by(f64::total_cmp)? > limit).then_some(candidate)
        })
    }

    /// Returns the candidate, the speedup and the estimate of each pool. As in Coz's viewer, a loss of over 100% is
    /// left out, and so is a candidate with no baseline of its own.
    pub fn estimates(&self) -> impl Iterator<Item = (u32, u32, Estimate)> {
        let (squares, freedom) =
            self.0.values().filter_map(Pool::scatter).fold((0.0, 0.0), |sum, term| (sum.0 + term.0, sum.1 + term.1));
        let prior_weight = PRIOR_WEIGHT.min(freedom);
        // The relative variance of a pool's cost, and the pool's degrees of freedom.
        let variance = move |pool: &Pool| {
            let (pool_squares, pool_freedom) = pool.scatter().unwrap_or_default();
            (
                (pool_squares + prior_weight * squares / freedom) / (pool_freedom + prior_weight) / pool.0.len() as f64,
                pool_freedom,
            )
        };
        self.0.iter().filter(|((_, speedup), _)| *speedup > 0).filter_map(move |(&(candidate, speedup), pool)| {
            let baseline = self.0.get(&(candidate, 0))?;
            let ratio = Some(pool.cost()? / baseline.cost()?).filter(|ratio| (0.0..=2.0).contains(ratio))?;
            let [(pool_variance, pool_freedom), (baseline_variance, baseline_freedom)] = [pool, baseline].map(variance);
            let degrees_of_freedom = pool_freedom.min(baseline_freedom) + prior_weight;
            let half_width =
                t_half_width(0.95, ratio.powi(2) * (pool_variance + baseline_variance), degrees_of_freedom);
            let gain = 1.0 - ratio;
            let estimate = Estimate::from_fractions(gain, [gain - half_width, gain + half_width], 1.0, pool.0.len());
            Some((candidate, speedup, estimate))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_progress_are_summed_before_they_are_divided() {
        let mut pools = Pools::default();
        for (speedup, time, units) in [(0, 100.0, 1.0), (0, 300.0, 3.0), (50, 90.0, 1.0), (50, 210.0, 3.0)].repeat(2) {
            pools.add(1, speedup, time, units);
        }
        pools.add(2, 50, 1.0, 1.0);
        let [(1, 50, estimate)] = pools.estimates().collect::<Vec<_>>()[..] else { panic!() };
        assert!((estimate.gain - 25.0).abs() < 1e-9 && estimate.low < 20.0 && estimate.high > 30.0, "{estimate:?}");
    }
}
