//! Picks a progress point for a simulation with slow steps: a kernel that runs once in each step. The function that takes
//! a step is often inlined, and the functions that are left are called in bursts, which span only a part of the step.

use std::collections::BTreeMap;

use crate::time::{MILLISECOND, SECOND};

/// The kernels are watched for this long before any point is chosen.
const MIN_WATCH_NS: u64 = 700 * MILLISECOND;
const MAX_WATCH_NS: u64 = 20 * SECOND;
/// Samples show every launch of a kernel only if the launches last about this long.
const MIN_RUN_NS: u64 = 5 * MILLISECOND;
/// Only a kernel with at least one of this many samples is considered.
const MAX_SAMPLE_RATIO: u64 = 20;
const MIN_RUNS: u64 = 3;

/// A *run* is a series of samples in one kernel.
#[derive(Default)]
struct Runs {
    count: u64,
    samples: u64,
    total_ns: u64,
}

#[derive(Debug, PartialEq)]
pub enum Choice {
    Undecided,
    /// The kernel's number, and the time between its runs.
    Kernel(u32, u64),
    NoSlowSteps,
}

#[derive(Default)]
pub struct StepKernel {
    began_at: Option<u64>,
    /// The kernel and the time of the last sample.
    last: (u32, u64),
    samples: u64,
    by_kernel: BTreeMap<u32, Runs>,
}

impl StepKernel {
    /// `kernel` is zero for a sample outside every kernel.
    pub fn add_sample(&mut self, time: u64, kernel: u32) {
        self.began_at.get_or_insert(time);
        self.samples += 1;
        let (last_kernel, last_time) = std::mem::replace(&mut self.last, (kernel, time));
        if kernel != 0 {
            let runs = self.by_kernel.entry(kernel).or_default();
            runs.samples += 1;
            match kernel == last_kernel {
                true => runs.total_ns += time.saturating_sub(last_time),
                false => runs.count += 1,
            }
        }
    }

    pub fn choose(&self, time: u64) -> Choice {
        let watched_ns = self.began_at.map_or(0, |began_at| time.saturating_sub(began_at));
        if watched_ns < MIN_WATCH_NS {
            return Choice::Undecided;
        }
        let is_long =
            |runs: &Runs| MAX_SAMPLE_RATIO * runs.samples >= self.samples && runs.total_ns >= MIN_RUN_NS * runs.count;
        let long: Vec<_> = self.by_kernel.iter().filter(|(_, runs)| is_long(runs)).collect();
        let fewest = long.iter().map(|(_, runs)| runs.count).min().unwrap_or(0);
        // The runs of a program's only kernel cannot be told apart.
        if long.is_empty() || self.by_kernel.len() < 2 || watched_ns > MAX_WATCH_NS {
            return Choice::NoSlowSteps;
        }
        let once_a_step = long.iter().filter(|(_, runs)| fewest >= MIN_RUNS && runs.count <= fewest + 1);
        let longest = once_a_step.max_by_key(|(_, runs)| runs.samples);
        longest.map_or(Choice::Undecided, |&(&kernel, runs)| Choice::Kernel(kernel, watched_ns / runs.count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first decision on a program that repeats `step`, which has the kernel of each millisecond.
    fn choose(step: &[u32]) -> Choice {
        let mut watch = StepKernel::default();
        let mut choices = (1..).zip(step.iter().cycle()).map(|(ms, &kernel)| {
            watch.add_sample(ms * MILLISECOND, kernel);
            watch.choose(ms * MILLISECOND)
        });
        choices.find(|choice| *choice != Choice::Undecided).unwrap()
    }

    #[test]
    fn the_longest_kernel_that_runs_once_in_a_slow_step_is_chosen() {
        let inner_loop = [[3; 20], [4; 20]].concat().repeat(5);
        assert!(matches!(choose(&[inner_loop, vec![1; 40], vec![2; 80]].concat()), Choice::Kernel(2, _)));
        assert_eq!([choose(&[1, 1, 2, 0]), choose(&[1])], [Choice::NoSlowSteps, Choice::NoSlowSteps]);
    }
}
