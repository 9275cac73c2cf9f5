//! Turns the measurements of one progress point into gains, each against the baselines on either side of it.

use std::collections::VecDeque;

use rprofd_proto::v1::{Experiment, experiment::Measurement};
use rprofd_shared::clock::SAMPLE_PERIOD;

use crate::{Trial, interval::median};

/// With less than this share of its time paused, an experiment ran at the program's own pace.
const UNDISTURBED: f64 = 0.005;
/// Steps between baselines that are kept to judge the noise by.
const NOISE_MEMORY: usize = 256;

/// One experiment's result, as fractions.
#[derive(Clone, Debug)]
pub struct Observation {
    pub gain: f64,
    /// The time taken off the candidate, over the time that the experiment's work takes in a baseline.
    pub dose: f64,
    pub reference: Reference,
}

/// What an experiment was compared with.
#[derive(Clone, Debug)]
pub enum Reference {
    /// The baselines with these numbers, which are the same if it had only one neighbour.
    Baselines(u32, u32),
    /// Its own real time, since nobody was paused. Only the variance of sampling is left.
    Itself { variance: f64 },
}

struct Pending {
    trial: Trial,
    measurement: Measurement,
    dose: f64,
    hits: u64,
    /// The dose of one hit.
    grain: f64,
    undisturbed: bool,
}

#[derive(Default)]
pub struct Pairing {
    latency: bool,
    in_flight_before: u64,
    previous: Option<Measurement>,
    pending: Vec<Pending>,
    pub baselines: u32,
    /// The visits and the real time of all baselines.
    totals: (f64, f64),
    steps: VecDeque<f64>,
}

impl Pairing {
    pub fn new(latency: bool) -> Self {
        Self { latency, ..Self::default() }
    }

    /// Virtual time for each visit, or mean latency.
    fn cost(&self, measurement: &Measurement) -> f64 {
        let span = measurement.virtual_ns as f64;
        let total =
            if self.latency { measurement.in_flight_ns as f64 + self.in_flight_before as f64 * span } else { span };
        total / measurement.visits as f64
    }

    /// Takes a measurement, and returns the experiments that now have a baseline on both sides.
    pub fn add(&mut self, experiment: &Experiment, measurement: &Measurement) -> Vec<(Trial, Observation)> {
        self.in_flight_before = self.in_flight_before.max(measurement.in_flight_before);
        if measurement.visits == 0 || measurement.real_ns == 0 || experiment.duration_ns == 0 {
            return Vec::new();
        }
        if experiment.speedup > 0 {
            let per_ns = f64::from(experiment.speedup) / 100.0 / experiment.duration_ns as f64;
            self.pending.push(Pending {
                trial: Trial { candidate: experiment.candidate, speedup: experiment.speedup },
                measurement: *measurement,
                dose: experiment.hit_ns as f64 * per_ns,
                hits: experiment.hits,
                grain: SAMPLE_PERIOD as f64 * per_ns,
                undisturbed: experiment.paused_ns as f64 <= UNDISTURBED * experiment.duration_ns as f64,
            });
            return Vec::new();
        }
        if self.cost(measurement) <= 0.0 {
            return Vec::new();
        }
        let before = self.previous.replace(*measurement);
        if let Some(before) = &before {
            self.steps.push_front((self.cost(measurement) / self.cost(before)).ln().abs());
            self.steps.truncate(NOISE_MEMORY);
        }
        self.baselines += 1;
        self.totals = (self.totals.0 + measurement.visits as f64, self.totals.1 + measurement.real_ns as f64);
        self.pair(before)
    }

    /// Settles the experiments that no baseline will follow. Any later ones are from another recording.
    pub fn finish(&mut self) -> Vec<(Trial, Observation)> {
        let observations = self.pair(None);
        (self.previous, self.in_flight_before) = (None, 0);
        observations
    }

    fn pair(&mut self, before: Option<Measurement>) -> Vec<(Trial, Observation)> {
        let Some(last) = self.previous else { return Vec::new() };
        let pending = std::mem::take(&mut self.pending);
        let sides = [before.unwrap_or(last), last];
        let baseline = sides.iter().map(|side| self.cost(side)).sum::<f64>() / 2.0;
        // Clocks are also credited for the time that the daemon takes from a thread, with or without a speedup.
        let credited = |side: &Measurement| 1.0 - side.virtual_ns as f64 / side.real_ns as f64;
        let background = sides.iter().map(credited).sum::<f64>() / 2.0;

        let pace = |side: &Measurement| side.real_ns as f64 / side.visits as f64;
        let baseline_pace = sides.iter().map(pace).sum::<f64>() / 2.0;

        let observe = |pending: Pending| {
            let itself = Reference::Itself { variance: pending.grain.powi(2) * pending.hits.max(1) as f64 };
            let (gain, reference) = if pending.hits == 0 {
                (0.0, itself)
            } else if pending.undisturbed && !self.latency {
                ((credited(&pending.measurement) - background) / (1.0 - background), itself)
            } else {
                let first = self.baselines - u32::from(before.is_some());
                (1.0 - self.cost(&pending.measurement) / baseline, Reference::Baselines(first, self.baselines))
            };
            let stretched = if matches!(reference, Reference::Itself { .. }) {
                1.0
            } else {
                pace(&pending.measurement) / baseline_pace
            };
            (pending.trial, Observation { gain, dose: pending.dose * stretched, reference })
        };
        pending.into_iter().map(observe).collect()
    }

    pub fn rate(&self) -> f64 {
        1e9 * self.totals.0 / self.totals.1.max(1.0)
    }

    /// The variance that noise alone gives a paired gain, and how many steps between baselines say so.
    pub fn noise(&self) -> (f64, usize) {
        let deviation = crate::interval::MAD_TO_DEVIATION * median(self.steps.iter().copied().collect());
        // A step has the variance of two measurements, a gain that of one and a half.
        (0.75 * deviation.powi(2), self.steps.len())
    }
}
