//! Collects the records of a causal recording, one at a time, and turns them into curves and warnings.

use std::collections::BTreeMap;

use rprofd_proto::v1::{Activity, Candidate, Point, Warning, point, record::Kind};
use rprofd_shared::clock::SAMPLE_PERIOD;

use crate::{
    Curve, Estimate, Trial, interval,
    pairing::{Observation, Pairing},
    pooled::Pools,
    validity::Conditions,
};

const COZ_WARNING: &str =
    "Coz does not record what disturbed it, so these intervals cover only the scatter of its experiments";

/// The results of all experiments with one trial, at one progress point.
#[derive(Default)]
struct TrialResults {
    observations: Vec<Observation>,
    /// The estimate that the planner reads. It is recomputed only when the observations have grown by a twentieth,
    /// which keeps the total work linear in their number.
    running_estimate: Option<Estimate>,
}

/// Everything that has been measured at one progress point.
struct PointResults {
    point: Point,
    pairing: Pairing,
    /// The visits during the whole recording, inside experiments or not.
    visits: u64,
    /// The experiments that come from a profile of Coz.
    unpaired: Pools,
    trials: BTreeMap<Trial, TrialResults>,
}

impl PointResults {
    /// Stores each observation with its trial, and refreshes the trial's running estimate if that is due.
    fn add_observations(&mut self, observations: Vec<(Trial, Observation)>) {
        for (trial, observation) in observations {
            let results = self.trials.entry(trial).or_default();
            results.observations.push(observation);
            let is_stale = |last: Estimate| results.observations.len() > last.experiments + last.experiments / 20;
            if results.running_estimate.is_none_or(is_stale) {
                results.running_estimate =
                    Some(interval::estimate(&results.observations, self.pairing.noise(), 0.0, None));
            }
        }
    }
}

/// Everything known about a causal recording. Give it each record with [`Self::add`], call [`Self::finish`], and read
/// the result from [`Self::curves`] and [`Self::warnings`].
#[derive(Default)]
pub struct Analysis {
    candidates: BTreeMap<u32, Candidate>,
    /// The CPU time of each candidate, in sample periods, by candidate id.
    samples: BTreeMap<u32, f64>,
    /// The results at each progress point, by point id.
    points: BTreeMap<u32, PointResults>,
    conditions: Conditions,
    experiments: usize,
    /// Whether a profile of Coz has been added.
    has_unpaired: bool,
}

impl Analysis {
    /// Takes the next record of a profile. Records that say nothing about causal profiling are ignored.
    pub fn add(&mut self, record: &Kind) {
        match record {
            Kind::Candidate(candidate) => {
                self.candidates.insert(candidate.id, candidate.clone());
            }
            Kind::Point(point) => {
                let pairing = Pairing::new(point.kind() == point::Kind::Latency);
                self.points.insert(
                    point.id,
                    PointResults {
                        point: point.clone(),
                        pairing,
                        visits: 0,
                        trials: BTreeMap::new(),
                        unpaired: Pools::default(),
                    },
                );
            }
            Kind::Experiment(experiment) => {
                self.experiments += usize::from(experiment.speedup > 0);
                for measurement in &experiment.measurements {
                    if let Some(at_point) = self.points.get_mut(&measurement.point) {
                        let observations = at_point.pairing.add(experiment, measurement);
                        at_point.add_observations(observations);
                    }
                }
            }
            Kind::Activity(activity) => self.add_activity(activity),
            _ => {}
        }
    }

    /// Notes that the data comes from a profile of Coz, and adds `experiments` to the count of experiments. Baselines
    /// are not to be counted.
    pub fn count_unpaired(&mut self, experiments: usize) {
        self.experiments += experiments;
        self.has_unpaired = true;
    }

    /// Adds what one experiment of Coz has measured at a progress point: `units` of progress in `time_ns`. Such an
    /// experiment is "unpaired" because it has no baselines beside it. An unknown `point` is ignored.
    pub fn add_unpaired(&mut self, point: u32, candidate: u32, speedup: u32, time_ns: f64, units: f64) {
        self.points.entry(point).and_modify(|at_point| at_point.unpaired.add(candidate, speedup, time_ns, units));
    }

    fn add_activity(&mut self, activity: &Activity) {
        self.conditions.add(activity);
        for (&candidate, &cpu_ns) in &activity.candidate_cpu_ns {
            *self.samples.entry(candidate).or_default() += cpu_ns as f64 / SAMPLE_PERIOD as f64;
        }
        for (point, &visits) in &activity.point_visits {
            self.points.entry(*point).and_modify(|at_point| at_point.visits = at_point.visits.saturating_add(visits));
        }
    }

    /// Pairs the experiments that are still waiting for a later baseline with the last baseline alone. Call this method
    /// after the last record of each recording.
    pub fn finish(&mut self) {
        for at_point in self.points.values_mut() {
            let observations = at_point.pairing.finish();
            at_point.add_observations(observations);
        }
    }

    /// Returns for how many seconds the targets were sampled.
    pub fn seconds(&self) -> f64 {
        self.conditions.elapsed_ns / 1e9
    }

    /// Returns the number of experiments, not counting baselines.
    pub fn experiments(&self) -> usize {
        self.experiments
    }

    /// Returns all candidates, in the order of their ids.
    pub fn candidates(&self) -> impl Iterator<Item = &Candidate> {
        self.candidates.values()
    }

    /// Returns the visits per second of a progress point during baselines, or zero for an unknown point.
    pub fn rate(&self, point: u32) -> f64 {
        self.points.get(&point).map_or(0.0, |at_point| {
            if at_point.pairing.baselines > 0 { at_point.pairing.rate() } else { at_point.unpaired.rate() }
        })
    }

    /// Returns an estimate of the percentage by which recording alone slowed the program, at the progress point where
    /// that is largest. The daemon has measured this cost, and left it out of the gains.
    pub fn overhead(&self) -> f64 {
        self.points.values().map(|at_point| at_point.pairing.overhead()).fold(0.0, f64::max)
    }

    /// Returns each progress point, with its number of visits in the whole recording.
    pub fn points(&self) -> impl Iterator<Item = (&Point, u64)> {
        self.points.values().map(|at_point| (&at_point.point, at_point.visits))
    }

    /// Returns the CPU time of a candidate, as a number of samples of the mean sampling period.
    pub fn samples(&self, candidate: u32) -> f64 {
        self.samples.get(&candidate).copied().unwrap_or(0.0)
    }

    /// Returns how many CPUs a candidate keeps busy on average. The number is also an upper bound on the fraction that
    /// the program would gain if the candidate took no time at all.
    pub(crate) fn cpu_load(&self, candidate: u32) -> f64 {
        self.samples(candidate) * SAMPLE_PERIOD as f64 / self.conditions.elapsed_ns.max(1.0)
    }

    /// Returns the running estimates of a trial, one for each progress point. A point is left out if it has fewer than
    /// half as many baselines as the point that has the most.
    pub(crate) fn running_estimates(&self, trial: Trial) -> impl Iterator<Item = Estimate> {
        let most_baselines = self.points.values().map(|at_point| at_point.pairing.baselines).max().unwrap_or(0);
        let often_measured =
            self.points.values().filter(move |at_point| 2 * at_point.pairing.baselines >= most_baselines);
        often_measured.filter_map(move |at_point| at_point.trials.get(&trial)?.running_estimate)
    }

    /// Returns one curve for each candidate at each progress point, with the most promising first.
    pub fn curves(&self) -> Vec<Curve<'_>> {
        let mut curves_by_speedup: BTreeMap<u32, usize> = BTreeMap::new();
        let mut gains: BTreeMap<(u32, u32), Vec<(u32, Estimate)>> = BTreeMap::new();
        for (&point, at_point) in &self.points {
            let noise = at_point.pairing.noise();
            for (trial, results) in &at_point.trials {
                *curves_by_speedup.entry(trial.speedup).or_default() += 1;
                // The inserted delay fraction that the samples of the whole recording imply for this trial.
                let cpu_ns_per_visit =
                    self.samples(trial.candidate) * SAMPLE_PERIOD as f64 / at_point.visits.max(1) as f64;
                let delay_fraction =
                    cpu_ns_per_visit * at_point.pairing.rate() / 1e9 * f64::from(trial.speedup) / 100.0;
                let delay_fraction = (at_point.point.kind() == point::Kind::Throughput).then_some(delay_fraction);
                let estimate =
                    interval::estimate(&results.observations, noise, self.conditions.relative_error(), delay_fraction);
                gains.entry((point, trial.candidate)).or_default().push((trial.speedup, estimate));
            }
            let has_no_paired_results =
                |&(candidate, speedup, _): &_| !at_point.trials.contains_key(&Trial { candidate, speedup });
            for (candidate, speedup, estimate) in at_point.unpaired.estimates().filter(has_no_paired_results) {
                *curves_by_speedup.entry(speedup).or_default() += 1;
                gains.entry((point, candidate)).or_default().push((speedup, estimate));
            }
        }
        for curve in gains.values_mut() {
            curve.sort_by_key(|(speedup, _)| *speedup);
        }
        // Curves are compared at the speedup that most of them have. A tie goes to the speedup that the planner prefers
        // for screening.
        let headline_speedup = curves_by_speedup
            .into_iter()
            .max_by_key(|&(speedup, curves)| (curves, crate::planner::screening_preference(speedup)));
        let headline_speedup = headline_speedup.map_or(0, |(speedup, _)| speedup);

        let curve = |((point, candidate), gains): ((u32, u32), Vec<(u32, Estimate)>)| {
            Some(Curve {
                candidate: self.candidates.get(&candidate)?,
                point: &self.points[&point].point,
                cpu_share: 100.0 * self.samples(candidate) * SAMPLE_PERIOD as f64 / self.conditions.cpu_ns.max(1.0),
                headline: *gains.iter().min_by_key(|(speedup, _)| speedup.abs_diff(headline_speedup))?,
                gains,
            })
        };
        let mut curves: Vec<_> = gains.into_iter().filter_map(curve).collect();
        curves.sort_by(|a, b| b.rank().0.cmp(&a.rank().0).then(b.rank().1.total_cmp(&a.rank().1)));
        curves
    }

    /// Returns the warning that accompanies estimates made from a profile of Coz.
    fn coz_warning(&self) -> Warning {
        let left_out: usize = self.points.values().map(|at_point| at_point.unpaired.left_out()).sum();
        let message = match left_out {
            _ if self.points.is_empty() => {
                "the profile of Coz has no progress point, so there is nothing to estimate".to_owned()
            }
            0 => COZ_WARNING.to_owned(),
            _ => format!(
                "{COZ_WARNING}; as in its viewer, {left_out} estimates are left out for having no baseline, no progress, or a loss of over 100%"
            ),
        };
        Warning::new("from_coz", message)
    }

    /// Returns the reasons why results are missing or should not be trusted.
    pub fn warnings(&self) -> Vec<Warning> {
        if self.has_unpaired && self.conditions.samples == 0.0 {
            return vec![self.coz_warning()];
        }
        let mut warnings = self.conditions.warnings();
        if self.has_unpaired {
            warnings.push(self.coz_warning());
        }
        let seconds = self.seconds();
        for PointResults { point, visits, trials, .. } in
            self.points.values().filter(|at_point| at_point.unpaired.is_empty())
        {
            let name = &point.name;
            if *visits == 0 {
                let message =
                    format!("the point {name} was never reached in {seconds:.1} s; is the program under load?");
                warnings.push(Warning::new("point_never_hit", message));
            } else if trials.values().all(|results| results.observations.len() < crate::curve::MIN_EXPERIMENTS) {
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
        if self.points.is_empty() {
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
