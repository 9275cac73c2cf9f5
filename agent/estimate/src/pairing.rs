//! Turns each measurement of one progress point into a gain, by comparing it with the baselines before and after it.

use std::collections::VecDeque;

use rprofd_proto::v1::{Experiment, experiment::Measurement};
use rprofd_shared::clock::SAMPLE_PERIOD;

use crate::{
    Trial,
    statistics::{MAD_TO_DEVIATION, median},
};

/// An experiment whose pauses add up to no more than this share of its duration ran at the program's own pace.
const MAX_NEGLIGIBLE_PAUSE_SHARE: f64 = 0.005;
/// How many of the latest steps between consecutive baselines are kept to estimate the noise.
const MAX_NOISE_STEPS: usize = 256;
/// The variance of a gain, divided by that of a step between two baselines. A step has the variance of two
/// measurements. A gain, which compares one measurement with the mean of two, has the variance of one and a half.
const GAIN_TO_STEP_VARIANCE: f64 = 0.75;

/// No queue is taken to matter in an experiment with more units of progress than this.
const MAX_QUEUED_UNITS: u64 = 1000;

/// The result of one experiment at one progress point. The numbers are fractions, not percentages.
#[derive(Clone, Debug)]
pub struct Observation {
    /// The fraction by which the cost of a unit of progress was lower than in the reference.
    pub gain: f64,
    /// The inserted delay fraction: the time that the speedup took off the candidate, divided by the time that the
    /// experiment's work takes in a baseline.
    pub delay_fraction: f64,
    /// The same fraction for the sleeps and wake-ups that the speedup would have made unnecessary.
    pub avoided_sleep_fraction: f64,
    /// The share by which the CPU time for a unit of progress was lower than in the baselines. Zero if the experiment had
    /// more units than a queue is likely to hold.
    pub missing_work: f64,
    pub had_long_warm_up: bool,
    pub reference: Reference,
}

/// What an experiment was compared with.
#[derive(Clone, Debug)]
pub enum Reference {
    /// The baselines before and after the experiment, by their serial numbers. The two numbers are equal if the
    /// experiment had a baseline on only one side. `variance` is that of the gain, judged from the step between these
    /// two baselines alone.
    Baselines { before: u32, after: u32, variance: f64 },
    /// The experiment's own real time. With no pause to speak of, or no sample in the candidate, the real time is what
    /// a baseline would have taken, and only the `variance` of sampling remains.
    OwnRealTime { variance: f64 },
}

/// How much the cost of a unit of progress varies between baselines.
#[derive(Clone, Copy)]
pub struct Noise {
    /// The variance that noise alone gives to the gain of an experiment that is compared with baselines.
    pub variance: f64,
    /// The number of steps between consecutive baselines that the variance was estimated from.
    pub steps: usize,
}

/// An experiment that waits for the next baseline.
struct WaitingExperiment {
    trial: Trial,
    measurement: Measurement,
    /// The time that the speedup took off the candidate, divided by the experiment's own duration.
    delay_fraction: f64,
    avoided_sleep_fraction: f64,
    /// The CPU time for each visit.
    work: f64,
    had_long_warm_up: bool,
    /// The samples that fell in the candidate.
    hits: u64,
    /// What one sample in the candidate adds to `delay_fraction`.
    delay_fraction_per_hit: f64,
    /// Whether the experiment paused threads so little that the program ran at its own pace.
    ran_at_own_pace: bool,
    is_part_of_joint: bool,
}

/// Pairs the experiments at one progress point with the baselines on either side of them.
#[derive(Default)]
pub struct Pairing {
    is_latency: bool,
    /// For a latency point: the requests that were already in flight when counting began.
    in_flight_before: u64,
    latest_baseline: Option<Measurement>,
    /// The CPU time for each visit in the latest baseline, and in the one before it.
    baseline_work: [f64; 2],
    waiting: Vec<WaitingExperiment>,
    /// The number of baselines so far, which is also the serial number of the latest.
    pub baselines: u32,
    /// The visits in all baselines together.
    baseline_visits: f64,
    /// The real time of all baselines together.
    baseline_real_ns: f64,
    /// The virtual time of all baselines together, which is their real time less the profiler's own cost.
    baseline_virtual_ns: f64,
    baseline_cpu_ns: f64,
    /// The latest steps between consecutive baselines, each as the absolute logarithm of the ratio of their costs.
    steps: VecDeque<f64>,
}

impl Pairing {
    pub fn new(is_latency: bool) -> Self {
        Self { is_latency, ..Self::default() }
    }

    /// Returns the cost of a unit of progress: the virtual time per visit or, for a latency point, the mean latency by
    /// Little's law.
    fn cost(&self, measurement: &Measurement) -> f64 {
        let virtual_ns = measurement.virtual_ns as f64;
        let total = if self.is_latency {
            measurement.in_flight_ns as f64 + self.in_flight_before as f64 * virtual_ns
        } else {
            virtual_ns
        };
        total / measurement.visits as f64
    }

    /// Takes the next measurement. An experiment with a speedup is kept for later. A baseline returns the observations
    /// of all the experiments that were waiting for it.
    pub fn add(&mut self, experiment: &Experiment, measurement: &Measurement) -> Vec<(Trial, Observation)> {
        self.in_flight_before = self.in_flight_before.max(measurement.in_flight_before);
        if measurement.visits == 0 || measurement.real_ns == 0 || experiment.duration_ns == 0 {
            return Vec::new();
        }
        let busy_cpus = experiment.cpu_ns as f64 / experiment.duration_ns as f64;
        let work = busy_cpus * measurement.real_ns as f64 / measurement.visits as f64;
        if experiment.speedup > 0 {
            let fraction_per_hit_ns = f64::from(experiment.speedup) / 100.0 / experiment.duration_ns as f64;
            self.waiting.push(WaitingExperiment {
                trial: Trial { candidate: experiment.candidate, speedup: experiment.speedup },
                measurement: *measurement,
                delay_fraction: experiment.hit_ns as f64 * fraction_per_hit_ns,
                avoided_sleep_fraction: experiment.avoided_sleep_ns as f64 / experiment.duration_ns as f64,
                work,
                had_long_warm_up: experiment.had_long_warm_up,
                hits: experiment.hits,
                delay_fraction_per_hit: SAMPLE_PERIOD as f64 * fraction_per_hit_ns,
                ran_at_own_pace: experiment.paused_ns as f64
                    <= MAX_NEGLIGIBLE_PAUSE_SHARE * experiment.duration_ns as f64,
                is_part_of_joint: experiment.is_part_of_joint,
            });
            return Vec::new();
        }
        if self.cost(measurement) <= 0.0 {
            return Vec::new();
        }
        let before = self.latest_baseline.replace(*measurement);
        self.baseline_work = [work, self.baseline_work[0]];
        if let Some(before) = &before {
            self.steps.push_front((self.cost(measurement) / self.cost(before)).ln().abs());
            self.steps.truncate(MAX_NOISE_STEPS);
        }
        self.baselines += 1;
        self.baseline_cpu_ns += work * measurement.visits as f64;
        self.baseline_visits += measurement.visits as f64;
        self.baseline_real_ns += measurement.real_ns as f64;
        self.baseline_virtual_ns += measurement.virtual_ns as f64;
        self.pair(before)
    }

    /// Ends a recording, and returns the observations of the experiments that no baseline will follow. Later
    /// measurements belong to another recording, so they are not compared with the baselines of this one.
    pub fn finish(&mut self) -> Vec<(Trial, Observation)> {
        let observations = self.pair(None);
        self.latest_baseline = None;
        self.in_flight_before = 0;
        observations
    }

    /// Turns all waiting experiments into observations, against the latest baseline and the baseline `before` it.
    fn pair(&mut self, before: Option<Measurement>) -> Vec<(Trial, Observation)> {
        let Some(latest) = self.latest_baseline else { return Vec::new() };
        let waiting = std::mem::take(&mut self.waiting);
        let sides = [before.unwrap_or(latest), latest];
        let baseline_cost = sides.iter().map(|side| self.cost(side)).sum::<f64>() / 2.0;
        // Threads are also credited for the time that the daemon takes from them, with or without a speedup. The
        // baselines show how large that share of the real time is.
        let credited_share = |side: &Measurement| 1.0 - side.virtual_ns as f64 / side.real_ns as f64;
        let baseline_credited_share = sides.iter().map(credited_share).sum::<f64>() / 2.0;

        let pace = |side: &Measurement| side.real_ns as f64 / side.visits as f64;
        let baseline_pace = sides.iter().map(pace).sum::<f64>() / 2.0;

        let baseline_work = (self.baseline_work[0] + self.baseline_work[usize::from(before.is_some())]) / 2.0;

        let observe = |waiting: WaitingExperiment| {
            let own_real_time = Reference::OwnRealTime {
                variance: waiting.delay_fraction_per_hit.powi(2) * waiting.hits.max(1) as f64,
            };
            let (gain, reference) = if waiting.hits == 0 {
                (0.0, own_real_time)
            } else if waiting.is_part_of_joint {
                (credited_share(&waiting.measurement), own_real_time)
            } else if waiting.ran_at_own_pace && !self.is_latency {
                let credited_for_speedup = credited_share(&waiting.measurement) - baseline_credited_share;
                (credited_for_speedup / (1.0 - baseline_credited_share), own_real_time)
            } else {
                let first = self.baselines - u32::from(before.is_some());
                let variance = GAIN_TO_STEP_VARIANCE * (self.cost(&sides[1]) / self.cost(&sides[0])).ln().powi(2);
                let reference = Reference::Baselines { before: first, after: self.baselines, variance };
                (1.0 - self.cost(&waiting.measurement) / baseline_cost, reference)
            };
            // The experiment's duration includes its pauses, so its delay fraction is rescaled to the pace of a
            // baseline.
            let slowdown = if matches!(reference, Reference::OwnRealTime { .. }) {
                1.0
            } else {
                pace(&waiting.measurement) / baseline_pace
            };
            let [delay_fraction, avoided_sleep_fraction] =
                [waiting.delay_fraction, waiting.avoided_sleep_fraction].map(|fraction| fraction * slowdown);
            let may_queue =
                baseline_work > 0.0 && waiting.measurement.visits <= MAX_QUEUED_UNITS && !waiting.is_part_of_joint;
            let missing_work = if may_queue { 1.0 - waiting.work / baseline_work } else { 0.0 };
            let had_long_warm_up = waiting.had_long_warm_up;
            (
                waiting.trial,
                Observation { gain, delay_fraction, avoided_sleep_fraction, missing_work, had_long_warm_up, reference },
            )
        };
        waiting.into_iter().map(observe).collect()
    }

    /// Returns the visits per second of real time during baselines.
    pub fn rate(&self) -> f64 {
        1e9 * self.baseline_visits / self.baseline_real_ns.max(1.0)
    }

    /// Returns how many CPUs the targets keep busy during baselines.
    pub fn busy_cpus(&self) -> f64 {
        self.baseline_cpu_ns / self.baseline_real_ns.max(1.0)
    }

    /// Returns the percentage by which the profiler's own cost has lengthened the baselines.
    pub fn overhead(&self) -> f64 {
        if self.baseline_virtual_ns > 0.0 {
            (100.0 * self.baseline_real_ns / self.baseline_virtual_ns - 100.0).max(0.0)
        } else {
            0.0
        }
    }

    /// Estimates the noise from the median step between consecutive baselines.
    pub fn noise(&self) -> Noise {
        let deviation = MAD_TO_DEVIATION * median(self.steps.iter().copied().collect());
        Noise { variance: GAIN_TO_STEP_VARIANCE * deviation.powi(2), steps: self.steps.len() }
    }
}
