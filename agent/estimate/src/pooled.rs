//! Experiments that Coz has run. They are not paired with baselines, so all at one speedup are pooled, as Coz does.

use std::collections::BTreeMap;

use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::Estimate;

/// The scatter of all the experiments at a point counts as this many of each speedup's own.
const PRIOR_WEIGHT: f64 = 3.0;

/// The experiments at one speedup: the time of each, and its units of progress.
#[derive(Default)]
struct Pool(Vec<(f64, f64)>);

impl Pool {
    /// The time for each unit of progress.
    fn cost(&self) -> Option<f64> {
        let (time, units) = self.0.iter().fold((0.0, 0.0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
        (time >= 0.0 && units > 0.0).then(|| time / units)
    }

    /// The sum of the squares of the residuals, relative to the mean time, and its degrees of freedom.
    fn scatter(&self) -> Option<(f64, f64)> {
        let (cost, count) = (self.cost().filter(|&cost| cost > 0.0)?, self.0.len() as f64);
        let mean = self.0.iter().map(|one| one.0).sum::<f64>() / count;
        Some((self.0.iter().map(|(time, units)| ((time - cost * units) / mean).powi(2)).sum(), count - 1.0))
    }
}

/// For one point, by candidate and speedup.
#[derive(Default)]
pub struct Pools(BTreeMap<(u32, u32), Pool>);

impl Pools {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, candidate: u32, speedup: u32, time_ns: f64, units: f64) {
        self.0.entry((candidate, speedup)).or_default().0.push((time_ns, units));
    }

    /// Units of progress a second, with no speedup.
    pub fn rate(&self) -> f64 {
        let baselines = self.0.iter().filter(|((_, speedup), _)| *speedup == 0).flat_map(|(_, pool)| &pool.0);
        Pool(baselines.copied().collect()).cost().filter(|&cost| cost > 0.0).map_or(0.0, |cost| 1e9 / cost)
    }

    /// How many speedups were tried and have no estimate.
    pub fn left_out(&self) -> usize {
        self.0.keys().filter(|(_, speedup)| *speedup > 0).count() - self.estimates().count()
    }

    /// Each with its candidate and speedup. Like Coz, it drops a loss of over 100%, and code with no baseline of its own.
    pub fn estimates(&self) -> impl Iterator<Item = (u32, u32, Estimate)> {
        let (squares, freedom) =
            self.0.values().filter_map(Pool::scatter).fold((0.0, 0.0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
        let weight = PRIOR_WEIGHT.min(freedom);
        let variance = move |pool: &Pool| {
            let (own, own_freedom) = pool.scatter().unwrap_or_default();
            ((own + weight * squares / freedom) / (own_freedom + weight) / pool.0.len() as f64, own_freedom)
        };
        self.0.iter().filter(|((_, speedup), _)| *speedup > 0).filter_map(move |(&(candidate, speedup), pool)| {
            let baseline = self.0.get(&(candidate, 0))?;
            let ratio = Some(pool.cost()? / baseline.cost()?).filter(|ratio| (0.0..=2.0).contains(ratio))?;
            let [own, base] = [pool, baseline].map(variance);
            let quantile = StudentsT::new(0.0, 1.0, own.1.min(base.1) + weight).map(|t| t.inverse_cdf(0.975));
            let (gain, half_width) =
                (1.0 - ratio, quantile.map_or(f64::INFINITY, |quantile| quantile * ratio * (own.0 + base.0).sqrt()));
            let (low, high) = ((gain - half_width).max(gain.min(0.0) - 1.0), (gain + half_width).min(1.0));
            Some((
                candidate,
                speedup,
                Estimate { gain: 100.0 * gain, low: 100.0 * low, high: 100.0 * high, experiments: pool.0.len() },
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_progress_are_summed_before_they_are_divided() {
        let mut pools = Pools::default();
        [(0, 100.0, 1.0), (0, 300.0, 3.0), (50, 90.0, 1.0), (50, 210.0, 3.0)]
            .iter()
            .for_each(|&(speedup, time, units)| pools.add(1, speedup, time, units));
        pools.add(2, 50, 1.0, 1.0);
        let [(1, 50, estimate)] = pools.estimates().collect::<Vec<_>>()[..] else { panic!() };
        assert!((estimate.gain - 25.0).abs() < 1e-9 && estimate.low < 20.0 && estimate.high > 30.0, "{estimate:?}");
    }
}
