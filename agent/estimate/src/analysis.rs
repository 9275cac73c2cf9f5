//! Everything known about a causal recording, built up one record at a time.

use std::collections::BTreeMap;

use rprofd_proto::v1::{Activity, Candidate, Point, Warning, point, record::Kind};
use rprofd_shared::clock::SAMPLE_PERIOD;

use crate::{
    Curve, Estimate, Trial,
    doubts::Conditions,
    interval,
    pairing::{Observation, Pairing},
    pooled::Pools,
};

const FROM_COZ: &str =
    "Coz does not record what disturbed it, so these intervals cover only the scatter of its experiments";

/// The experiments of one trial at one point.
#[derive(Default)]
struct Arm {
    observations: Vec<Observation>,
    /// Renewed whenever there are a twentieth more observations, which keeps the total work linear.
    recent: Option<Estimate>,
}

struct Measure {
    point: Point,
    pairing: Pairing,
    visits: u64,
    unpaired: Pools,
    arms: BTreeMap<Trial, Arm>,
}

impl Measure {
    fn file(&mut self, observations: Vec<(Trial, Observation)>) {
        for (trial, observation) in observations {
            let arm = self.arms.entry(trial).or_default();
            arm.observations.push(observation);
            if arm.recent.is_none_or(|recent| arm.observations.len() > recent.experiments + recent.experiments / 20) {
                arm.recent = Some(interval::estimate(&arm.observations, self.pairing.noise(), 0.0, None));
            }
        }
    }
}

#[derive(Default)]
pub struct Analysis {
    candidates: BTreeMap<u32, Candidate>,
    samples: BTreeMap<u32, f64>,
    measures: BTreeMap<u32, Measure>,
    conditions: Conditions,
    experiments: usize,
    has_unpaired: bool,
}

impl Analysis {
    pub fn add(&mut self, record: &Kind) {
        match record {
            Kind::Candidate(candidate) => drop(self.candidates.insert(candidate.id, candidate.clone())),
            Kind::Point(point) => {
                let pairing = Pairing::new(point.kind() == point::Kind::Latency);
                self.measures.insert(
                    point.id,
                    Measure {
                        point: point.clone(),
                        pairing,
                        visits: 0,
                        arms: BTreeMap::new(),
                        unpaired: Pools::default(),
                    },
                );
            }
            Kind::Experiment(experiment) => {
                self.experiments += usize::from(experiment.speedup > 0);
                for measurement in &experiment.measurements {
                    if let Some(measure) = self.measures.get_mut(&measurement.point) {
                        let observations = measure.pairing.add(experiment, measurement);
                        measure.file(observations);
                    }
                }
            }
            Kind::Activity(activity) => self.add_activity(activity),
            _ => {}
        }
    }

    /// Counts the experiments in a profile of Coz, other than baselines.
    pub fn count_unpaired(&mut self, experiments: usize) {
        (self.experiments, self.has_unpaired) = (self.experiments + experiments, true);
    }

    /// Takes what an experiment of Coz has measured at a point: a time, and the units of progress made in it.
    pub fn add_unpaired(&mut self, point: u32, candidate: u32, speedup: u32, time_ns: f64, units: f64) {
        self.measures.entry(point).and_modify(|measure| measure.unpaired.add(candidate, speedup, time_ns, units));
    }

    fn add_activity(&mut self, activity: &Activity) {
        self.conditions.add(activity);
        for (&candidate, &cpu_ns) in &activity.candidate_cpu_ns {
            *self.samples.entry(candidate).or_default() += cpu_ns as f64 / SAMPLE_PERIOD as f64;
        }
        for (point, &visits) in &activity.point_visits {
            self.measures.entry(*point).and_modify(|measure| measure.visits = measure.visits.saturating_add(visits));
        }
    }

    /// Call after the last record of each recording.
    pub fn finish(&mut self) {
        for measure in self.measures.values_mut() {
            let observations = measure.pairing.finish();
            measure.file(observations);
        }
    }

    /// For how long the targets were sampled.
    pub fn seconds(&self) -> f64 {
        self.conditions.elapsed / 1e9
    }

    /// Not counting baselines.
    pub fn experiments(&self) -> usize {
        self.experiments
    }

    pub fn candidates(&self) -> impl Iterator<Item = &Candidate> {
        self.candidates.values()
    }

    /// Visits a second, in the baselines of a point.
    pub fn rate(&self, point: u32) -> f64 {
        self.measures.get(&point).map_or(0.0, |measure| {
            if measure.pairing.baselines > 0 { measure.pairing.rate() } else { measure.unpaired.rate() }
        })
    }

    /// Each with its visits.
    pub fn points(&self) -> impl Iterator<Item = (&Point, u64)> {
        self.measures.values().map(|measure| (&measure.point, measure.visits))
    }

    /// Its CPU time, in samples of the mean period.
    pub fn samples(&self, candidate: u32) -> f64 {
        self.samples.get(&candidate).copied().unwrap_or(0.0)
    }

    /// How many CPUs the candidate keeps busy. Making it take no time at all could gain no larger a fraction.
    pub(crate) fn load(&self, candidate: u32) -> f64 {
        self.samples(candidate) * SAMPLE_PERIOD as f64 / self.conditions.elapsed.max(1.0)
    }

    /// The running estimates of a trial, at the points that most experiments measure.
    pub(crate) fn progress(&self, trial: Trial) -> impl Iterator<Item = Estimate> {
        let most = self.measures.values().map(|measure| measure.pairing.baselines).max().unwrap_or(0);
        let regular = self.measures.values().filter(move |measure| 2 * measure.pairing.baselines >= most);
        regular.filter_map(move |measure| measure.arms.get(&trial)?.recent)
    }

    /// Best first.
    pub fn curves(&self) -> Vec<Curve<'_>> {
        let mut effort: BTreeMap<u32, usize> = BTreeMap::new();
        let mut gains: BTreeMap<(u32, u32), Vec<(u32, Estimate)>> = BTreeMap::new();
        for (&point, measure) in &self.measures {
            let noise = measure.pairing.noise();
            for (trial, arm) in &measure.arms {
                *effort.entry(trial.speedup).or_default() += 1;
                let time_per_visit =
                    self.samples(trial.candidate) * SAMPLE_PERIOD as f64 / measure.visits.max(1) as f64;
                let dose = time_per_visit * measure.pairing.rate() / 1e9 * f64::from(trial.speedup) / 100.0;
                let dose = (measure.point.kind() == point::Kind::Throughput).then_some(dose);
                let estimate = interval::estimate(&arm.observations, noise, self.conditions.doubt(), dose);
                gains.entry((point, trial.candidate)).or_default().push((trial.speedup, estimate));
            }
            let is_new = |&(candidate, speedup, _): &_| !measure.arms.contains_key(&Trial { candidate, speedup });
            for (candidate, speedup, estimate) in measure.unpaired.estimates().filter(is_new) {
                *effort.entry(speedup).or_default() += 1;
                gains.entry((point, candidate)).or_default().push((speedup, estimate));
            }
        }
        gains.values_mut().for_each(|gains| gains.sort_by_key(|(speedup, _)| *speedup));
        // The speedup that most curves have; of several, the one that the planner screens at.
        let common =
            effort.into_iter().max_by_key(|&(speedup, curves)| (curves, crate::planner::screening_merit(speedup)));
        let common = common.map_or(0, |(speedup, _)| speedup);

        let curve = |((point, candidate), gains): ((u32, u32), Vec<(u32, Estimate)>)| {
            Some(Curve {
                candidate: self.candidates.get(&candidate)?,
                point: &self.measures[&point].point,
                cpu_share: 100.0 * self.samples(candidate) * SAMPLE_PERIOD as f64 / self.conditions.cpu.max(1.0),
                headline: *gains.iter().min_by_key(|(speedup, _)| speedup.abs_diff(common))?,
                gains,
            })
        };
        let mut curves: Vec<_> = gains.into_iter().filter_map(curve).collect();
        curves.sort_by(|a, b| b.rank().0.cmp(&a.rank().0).then(b.rank().1.total_cmp(&a.rank().1)));
        curves
    }

    /// For the experiments that Coz has run.
    fn caveat(&self) -> Warning {
        let left_out: usize = self.measures.values().map(|measure| measure.unpaired.left_out()).sum();
        let message = match left_out {
            _ if self.measures.is_empty() => {
                "the profile of Coz has no progress point, so there is nothing to estimate".to_owned()
            }
            0 => FROM_COZ.to_owned(),
            _ => format!(
                "{FROM_COZ}; as in its viewer, {left_out} estimates are left out for having no baseline, no progress, or a loss of over 100%"
            ),
        };
        Warning::new("from_coz", message)
    }

    /// Why results are missing, or not to be believed.
    pub fn warnings(&self) -> Vec<Warning> {
        if self.has_unpaired && self.conditions.samples == 0.0 {
            return vec![self.caveat()];
        }
        let mut warnings = self.conditions.warnings();
        warnings.extend(self.has_unpaired.then(|| self.caveat()));
        let seconds = self.seconds();
        for Measure { point, visits, arms, .. } in self.measures.values().filter(|measure| measure.unpaired.is_empty())
        {
            let name = &point.name;
            if *visits == 0 {
                let message =
                    format!("the point {name} was never reached in {seconds:.1} s; is the program under load?");
                warnings.push(Warning::new("point_never_hit", message));
            } else if arms.values().all(|arm| arm.observations.len() < crate::curve::LEAST_EXPERIMENTS) {
                let message = format!(
                    "too little data: the point {name} was reached {visits} times in {seconds:.1} s, which is too few experiments; \
                     record for longer, or use a point that is reached more often"
                );
                warnings.push(Warning::new("too_little_data", message));
            }
        }
        if self.conditions.samples == 0.0 {
            warnings
                .push(Warning::new("no_samples", format!("the target used no CPU time to speak of in {seconds:.1} s")));
            return warnings;
        }
        for candidate in self.candidates().filter(|candidate| candidate.selected && self.samples(candidate.id) == 0.0) {
            warnings.push(Warning::new("never_sampled", format!("{} was never seen running", candidate.name)));
        }
        if self.measures.is_empty() {
            let message = format!(
                "no progress point was found in {seconds:.1} s; record for longer, name one with --progress, or use `run --end-to-end`"
            );
            warnings.push(Warning::new("too_little_data", message));
        }
        if self.candidates.is_empty() {
            let message =
                "no sample fell in code that is in scope; widen the scope, for instance with --binary-scope '*'";
            warnings.push(Warning::new("nothing_in_scope", message));
        }
        warnings
    }
}
