//! The percentiles of a latency point, and the gain in the 99th, from the virtual times of matched requests.
//!
//! One experiment has too few requests for a 99th percentile, so all the experiments of a trial are pooled, and so are
//! all the baselines. Each percentile gets Woodruff's interval: the share of requests above the percentile has an error,
//! which is judged from the scatter between groups of experiments, and the percentile is read again at both ends of it.

use std::{collections::BTreeMap, sync::OnceLock};

use rprofd_proto::v1::experiment::Requests;
use rprofd_shared::clock::SAMPLE_PERIOD;

use crate::{
    Estimate, Histogram, Trial, estimate::MIN_EXPERIMENTS, method_error::MethodError, statistics::t_half_width,
};

/// The share of the requests that are slower than the 99th percentile.
const TAIL: f64 = 0.01;
/// The fewest requests from which a 99th percentile gets an interval. Five of them are then in the tail.
const MIN_REQUESTS: f64 = 500.0;
/// The experiments of a pool are dealt into this many groups, which keeps memory flat.
const GROUPS: usize = 12;
/// Short requests whose durations are within this factor are taken to have the same share of selected code.
const SIMILAR_DURATION: f64 = 1.5;
/// The error that the buckets of two histograms leave in the ratio of their percentiles.
const ROUNDING_ERROR: f64 = 0.02;

/// Some experiments' requests. The fields are those of [`Requests`].
#[derive(Default)]
struct Group {
    counts: Histogram,
    short_counts: Histogram,
}

/// The requests of all the experiments with one trial, or of all baselines.
#[derive(Default)]
struct Pool {
    groups: Vec<Group>,
    /// Not a count of events, but the sum of the credits in each bucket.
    short_credits: Histogram,
    experiments: usize,
    carried_over: f64,
}

/// A 99th percentile, with the ends of its 95% interval.
#[derive(Clone, Copy)]
struct Percentile {
    ns: f64,
    low: f64,
    high: f64,
}

impl Pool {
    fn add(&mut self, requests: &Requests) {
        if self.groups.len() < GROUPS {
            self.groups.push(Group::default());
        }
        let group = &mut self.groups[self.experiments % GROUPS];
        group.counts.add(requests.counts.clone());
        group.short_counts.add(requests.short_counts.clone());
        self.short_credits.add(requests.short_credits_ns.clone());
        self.experiments += 1;
        self.carried_over += requests.carried_over as f64;
    }

    /// For each duration of short requests: the credit and the time of all those with a similar duration.
    fn credit_near_each_duration(&self) -> BTreeMap<u64, (f64, f64)> {
        let counts: Histogram = self.groups.iter().flat_map(|group| group.short_counts.buckets()).collect();
        let mut sums: BTreeMap<u64, (f64, f64)> =
            counts.buckets().map(|(ns, count)| (ns, (0.0, ns as f64 * count as f64))).collect();
        self.short_credits.buckets().for_each(|(ns, credit)| sums.entry(ns).or_default().0 = credit as f64);
        let near = |ns: u64| {
            let similar = sums.range((ns as f64 / SIMILAR_DURATION) as u64..=(ns as f64 * SIMILAR_DURATION) as u64);
            (ns, similar.fold((0.0, 0.0), |sum, (_, more)| (sum.0 + more.0, sum.1 + more.1)))
        };
        sums.keys().copied().map(near).collect()
    }

    /// Returns the 99th percentile of the requests' virtual times, or `None` if it cannot be known.
    fn p99(&self, speedup: u32) -> Option<Percentile> {
        let (credits, speedup) = (self.credit_near_each_duration(), f64::from(speedup) / 100.0);
        // Each bucket's virtual time, its requests, its group, and the standard error that sampling leaves in that time.
        let mut buckets: Vec<(f64, f64, usize, f64)> = Vec::new();
        for (index, group) in self.groups.iter().enumerate() {
            buckets.extend(group.counts.buckets().map(|(ns, count)| (ns as f64, count as f64, index, 0.0)));
            for (ns, count) in group.short_counts.buckets() {
                let (credit, time) = credits.get(&ns).map(|&(credit, time)| (credit, time.max(1.0)))?;
                let (ns, sample) = (ns as f64, speedup * SAMPLE_PERIOD as f64);
                let error = (credit.max(sample) * sample).sqrt() / time;
                buckets.push((ns * (1.0 - (credit / time).min(speedup)), count as f64, index, ns * error));
            }
        }
        let total: f64 = buckets.iter().map(|bucket| bucket.1).sum();
        if total < MIN_REQUESTS || self.experiments < MIN_EXPERIMENTS || self.carried_over > TAIL * total {
            return None;
        }
        buckets.sort_by(|a, b| b.0.total_cmp(&a.0));
        // The index of the slowest bucket that is not wholly among this share of the slowest requests.
        let below = |share: f64| {
            let mut seen = 0.0;
            let is_beyond = |bucket: &(f64, f64, usize, f64)| {
                seen += bucket.1;
                seen > share * total
            };
            buckets.iter().position(is_beyond).unwrap_or(buckets.len() - 1)
        };
        let (ns, _, _, sampling_error) = buckets[below(TAIL)];

        let (mut slower, mut all) = (vec![0.0; self.groups.len()], vec![0.0; self.groups.len()]);
        for &(time, count, group, _) in &buckets {
            all[group] += count;
            slower[group] += if time > ns { count } else { 0.0 };
        }
        let (share, groups) = (slower.iter().sum::<f64>() / total, self.groups.len() as f64);
        let squares: f64 = slower.iter().zip(all).map(|(slower, all)| (slower - share * all).powi(2)).sum();
        let between_groups = t_half_width(0.95, squares * groups / (groups - 1.0) / total.powi(2), groups - 1.0);
        let margin = between_groups.max(2.0 * (TAIL * (1.0 - TAIL) / total).sqrt());
        let distance = |share: f64| (buckets[below(share)].0 - ns).hypot(2.0 * sampling_error);
        Some(Percentile { ns, low: (ns - distance(TAIL + margin)).max(0.0), high: ns + distance(TAIL - margin) })
    }
}

/// The matched requests of one latency point.
#[derive(Default)]
pub struct Latencies {
    baselines: Pool,
    /// Worked out once, for all trials.
    baseline_p99: OnceLock<Option<Percentile>>,
    trials: BTreeMap<Trial, Pool>,
    matched: f64,
    unmatched: f64,
}

impl Latencies {
    /// Adds the requests of one experiment. A trial with a speedup of zero is a baseline.
    pub(crate) fn add(&mut self, trial: Trial, requests: &Requests) {
        let counts = requests.counts.values().chain(requests.short_counts.values());
        self.matched += counts.map(|&count| count as f64).sum::<f64>();
        self.unmatched += requests.unmatched as f64;
        self.baseline_p99.take();
        if trial.speedup == 0 { &mut self.baselines } else { self.trials.entry(trial).or_default() }.add(requests);
    }

    /// Returns whether so many begins and ends found no partner on their thread or goroutine that they could make up
    /// the whole tail. There are then no percentiles.
    pub fn is_unmatched(&self) -> bool {
        self.unmatched > TAIL * self.matched
    }

    /// Returns the latencies during baselines, without the profiler's own cost. It is empty if they are not known.
    pub fn histogram(&self) -> Histogram {
        let groups = self.baselines.groups.iter().filter(|_| !self.is_unmatched());
        groups.flat_map(|group| group.counts.buckets().chain(group.short_counts.buckets())).collect()
    }

    fn baseline_p99(&self) -> Option<Percentile> {
        self.baseline_p99.get_or_init(|| self.baselines.p99(0)).filter(|p99| p99.ns > 0.0 && !self.is_unmatched())
    }

    /// Returns the 95% interval of the 99th percentile of [`Self::histogram`], if there are enough requests.
    pub fn p99_interval(&self) -> Option<[f64; 2]> {
        self.baseline_p99().map(|p99| [p99.low, p99.high])
    }

    /// Returns the percentage by which a trial lowers the 99th percentile, if there are enough requests.
    pub(crate) fn p99_gain(&self, trial: Trial, method_error: MethodError) -> Option<Estimate> {
        let pool = self.trials.get(&trial)?;
        let (after, before) = (pool.p99(trial.speedup)?, self.baseline_p99()?);
        let ratio = after.ns / before.ns;
        let fixed = (ROUNDING_ERROR * ratio).hypot(method_error.half_width((1.0 - ratio).abs(), 0.0));
        let error = |after_end: f64, before_end: f64| {
            (after_end / before.ns - ratio).hypot(after.ns / before_end.max(1.0) - ratio).hypot(fixed)
        };
        let ends = [1.0 - ratio - error(after.high, before.low), 1.0 - ratio + error(after.low, before.high)];
        Some(Estimate::from_fractions(1.0 - ratio, ends, 1.0, pool.experiments))
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::StdRng};

    use super::*;

    const TRIAL: Trial = Trial { candidate: 1, speedup: 50 };

    /// Simulates requests of about 100 us, of which one in twenty takes 600 us more. `selected` has the share of
    /// selected code in each of the two parts.
    fn simulate(seed: u64, selected: [f64; 2], experiments: usize) -> Latencies {
        let (mut random, mut latencies) = (StdRng::seed_from_u64(seed), Latencies::default());
        for trial in [Trial { candidate: 0, speedup: 0 }, TRIAL].repeat(experiments) {
            let mut requests = Requests::default();
            for _ in 0..1000 {
                let rare = if random.random_bool(0.05) { random.random_range(500e3..700e3) } else { 0.0 };
                let common = random.random_range(90e3..110e3);
                let is_sampled = random.random_bool((common * selected[0] + rare * selected[1]) / SAMPLE_PERIOD as f64);
                let ns = (common + rare) as u64;
                *requests.short_counts.entry(ns).or_default() += 1;
                *requests.short_credits_ns.entry(ns).or_default() +=
                    u64::from(is_sampled) * SAMPLE_PERIOD * u64::from(trial.speedup) / 100;
            }
            latencies.add(trial, &requests);
        }
        latencies
    }

    #[test]
    fn the_gain_goes_to_the_code_that_the_slow_requests_run() {
        // The 99th percentile is 760 us, of which 100 are common and 660 are rare.
        for (selected, truth) in [([1.0, 0.0], 6.6), ([0.0, 1.0], 43.4)] {
            let holds = |&seed: &u64| {
                let gain = simulate(seed, selected, 12).p99_gain(TRIAL, MethodError::default()).unwrap();
                (gain.low..gain.high).contains(&truth) && gain.half_width() < 8.0
            };
            assert!((0..20).filter(holds).count() >= 18, "{selected:?}");
        }
    }

    #[test]
    fn nothing_is_said_of_requests_that_are_few_unmatched_or_carried_over() {
        let gain = |latencies: &Latencies| latencies.p99_gain(TRIAL, MethodError::default());
        assert!(gain(&simulate(1, [1.0, 0.0], 2)).is_none());
        let [mut unmatched, mut carried_over] = [1, 2].map(|seed| simulate(seed, [1.0, 0.0], 3));
        assert!(gain(&unmatched).is_some() && unmatched.histogram().count() == 3000);
        unmatched.add(TRIAL, &Requests { unmatched: 100, ..Requests::default() });
        carried_over.add(TRIAL, &Requests { carried_over: 50, ..Requests::default() });
        assert!(gain(&unmatched).is_none() && unmatched.histogram().count() == 0 && gain(&carried_over).is_none());
    }
}
