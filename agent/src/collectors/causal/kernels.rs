//! The kernels of a runtime such as Kokkos as candidates, and the *joint experiments* that test them all at once.
//!
//! A simulation takes few steps a second, and an experiment must span a whole step. But each step runs the same kernels,
//! one after another, and a kernel's speedup applies to every thread of its process. So unless a wait or another process
//! goes on beside the kernels, each gains its own part of the time that is saved, and one step tests them all.

use std::collections::{BTreeMap, HashMap};

use rprofd_proto::v1::{Experiment, experiment::Measurement};
use rprofd_shared::{event::NewKernelName, region::kernel_of};

use super::{candidate::CandidateKind, candidate_registry::CandidateRegistry, measurement::ActivePoint};
use crate::{collector::c_string, kernel::Sample, time::MILLISECOND};

/// With shorter steps than this, there is time to test each kernel by itself.
const MIN_STEP_NS: u64 = 40 * MILLISECOND;
/// A joint experiment counts only if it has saved at least this share of what was taken off the kernels.
const MIN_SAVED_SHARE: f64 = 0.85;
/// It also counts only if no more than this share can have been hidden behind waits and other processes.
const MAX_HIDDEN_SHARE: f64 = 0.03;
/// After this many joint experiments in a row have not counted, each kernel is tested by itself.
const MAX_FAILURES: u32 = 3;

/// The samples of one kernel in a measurement.
#[derive(Clone, Copy, Default)]
struct Tally {
    hits: u64,
    cpu_ns: u64,
    /// The time for which any thread ran the kernel.
    running_ns: u64,
}

#[derive(Default)]
pub struct Kernels {
    /// The name of each kernel, such as `kokkos:LABEL`, by the number that the eBPF programs have given it.
    names: HashMap<u32, String>,
    /// By candidate. Every kernel that has ever been sampled has an entry.
    tallies: BTreeMap<u32, Tally>,
    last_sample_at: u64,
    /// The process that was first seen to run a kernel, and the CPU time of all others in the measurement.
    first_pid: Option<u32>,
    other_processes_ns: u64,
    failures: u32,
}

impl Kernels {
    pub fn add_name(&mut self, prefix: &str, new: &NewKernelName) {
        let label = c_string(&new.key[1..]);
        let is_cut = new.key[new.key.len() - 2] != 0;
        self.names.insert(new.number as u32, format!("{prefix}:{label}{}", if is_cut { "…" } else { "" }));
    }

    pub fn name(&self, number: u32) -> Option<&str> {
        self.names.get(&number).map(String::as_str)
    }

    /// The candidate for the kernel that `sample` was taken in, if there is one.
    pub fn add_sample(&mut self, registry: &mut CandidateRegistry, sample: &Sample) -> Option<u32> {
        let since_last_ns = sample.time.saturating_sub(self.last_sample_at);
        self.last_sample_at = self.last_sample_at.max(sample.time);
        if self.first_pid.is_some_and(|pid| pid != sample.pid) {
            self.other_processes_ns += sample.cpu_ns;
        }
        let number = kernel_of(sample.open_regions);
        let text = self.names.get(&number)?.clone();
        let candidate = registry.register(CandidateKind::Kernel { number, text }, "");
        self.first_pid.get_or_insert(sample.pid);
        let tally = self.tallies.entry(candidate).or_default();
        tally.hits += 1;
        tally.cpu_ns += sample.cpu_ns;
        tally.running_ns += since_last_ns.min(sample.cpu_ns);
        Some(candidate)
    }

    /// Whether an experiment that is measured at `points` should test all kernels at once.
    pub fn wants_joint_experiment(&self, points: &[ActivePoint]) -> bool {
        points.iter().any(|point| point.period_ns >= MIN_STEP_NS)
            && points.iter().all(|point| !point.is_latency)
            && self.failures < MAX_FAILURES
    }

    /// Forgets the samples so far, because a measurement starts.
    pub fn restart_tallies(&mut self) {
        self.tallies.values_mut().for_each(|tally| *tally = Tally::default());
        self.other_processes_ns = 0;
    }

    /// Splits the record of a joint experiment into one for each kernel, or into none if the experiment does not count.
    /// `missed_ns` is the growth of [`crate::virtual_clock::Statistics::missed_by_wakers_ns`] during the measurement.
    pub fn split(&mut self, joint: &Experiment, missed_ns: u64) -> Vec<Experiment> {
        let running_ns = self.tallies.values().map(|tally| tally.running_ns).sum::<u64>().max(1) as f64;
        let speedup = f64::from(joint.speedup) / 100.0;
        let (taken_off_ns, hidden_ns) =
            (speedup * running_ns, speedup * self.other_processes_ns as f64 + missed_ns as f64);
        let delay_ns = |measurement: &Measurement| measurement.real_ns as f64 - measurement.virtual_ns as f64;
        let has_saved_all =
            joint.measurements.first().is_some_and(|slowest| delay_ns(slowest) >= MIN_SAVED_SHARE * taken_off_ns);
        if !has_saved_all || hidden_ns > MAX_HIDDEN_SHARE * taken_off_ns {
            self.failures += 1;
            return Vec::new();
        }
        self.failures = 0;
        let part = |(&candidate, tally): (&u32, &Tally)| {
            let share = tally.running_ns as f64 / running_ns;
            let scaled = |total: u64| (total as f64 * share) as u64;
            let measure = |whole: &Measurement| {
                // The rest of the delay is the profiler's own cost, and the pauses that even it out between threads.
                let saved_ns = taken_off_ns.min(delay_ns(whole));
                let usual_ns = whole.virtual_ns as f64 + saved_ns;
                Measurement { real_ns: usual_ns as u64, virtual_ns: (usual_ns - share * saved_ns) as i64, ..*whole }
            };
            Experiment {
                candidate,
                hits: tally.hits,
                hit_ns: tally.cpu_ns,
                pauses: scaled(joint.pauses),
                paused_ns: scaled(joint.paused_ns),
                avoided_sleep_ns: scaled(joint.avoided_sleep_ns),
                measurements: joint.measurements.iter().map(measure).collect(),
                is_part_of_joint: true,
                ..joint.clone()
            }
        };
        self.tallies.iter().map(part).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A step of 100 ms, and 4 ms of overhead, with kernels of 60 and 20 ms that were sped up by half.
    fn split(virtual_ms: i64, missed_ms: u64, other_processes_ms: u64) -> Vec<i64> {
        let tally = |ms: u64| Tally { hits: ms, cpu_ns: ms * MILLISECOND, running_ns: ms * MILLISECOND };
        let (tallies, other_processes_ns) = ([(1, tally(60)), (2, tally(20))].into(), other_processes_ms * MILLISECOND);
        let mut kernels = Kernels { tallies, other_processes_ns, ..Kernels::default() };
        let (real_ns, virtual_ns) = (104 * MILLISECOND, virtual_ms * MILLISECOND as i64);
        let measurements = vec![Measurement { visits: 1, real_ns, virtual_ns, ..Measurement::default() }];
        let parts =
            kernels.split(&Experiment { speedup: 50, measurements, ..Experiment::default() }, missed_ms * MILLISECOND);
        parts.iter().map(|part| part.measurements[0].virtual_ns / MILLISECOND as i64).collect()
    }

    #[test]
    fn each_kernel_gains_its_own_part_of_a_joint_experiment() {
        assert_eq!(split(60, 0, 0), [70, 90]);
    }

    #[test]
    fn a_joint_experiment_does_not_count_if_a_kernel_may_have_been_hidden() {
        assert!([split(74, 0, 0), split(60, 5, 0), split(60, 0, 10)].iter().all(Vec::is_empty));
    }
}
