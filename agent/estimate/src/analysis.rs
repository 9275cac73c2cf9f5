//! Collects the records of a causal recording, one at a time, and turns them into curves and warnings.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
};

use rprofd_proto::v1::{Activity, Candidate, Point, Warning, candidate::Resource, point, record::Kind};
use rprofd_shared::clock::SAMPLE_PERIOD;

use crate::{
    Curve, Estimate, Latencies, Trial, Verdict,
    estimate::MIN_EXPERIMENTS,
    interval::{self, Background, Fit, ThroughputBackground},
    more_data::Pace,
    pairing::{Noise, Observation, Pairing},
    pooled::Pools,
    steady_state::SteadyState,
    validity::{Conditions, overhead_warning},
};

/// The user is warned if the placement of threads leaves more doubt about a gain than this many percentage points.
const MAX_PLACEMENT_ERROR: f64 = 3.0;
const COZ_WARNING: &str =
    "Coz does not record what disturbed it, so these intervals cover only the scatter of its experiments";

/// The results of all experiments with one trial, at one progress point.
#[derive(Default)]
struct TrialResults {
    observations: Vec<Observation>,
    /// The fit that the planner reads. It is recomputed only when the observations have grown by a twentieth or the
    /// point's baselines by a quarter, which keeps the total work linear in the number of experiments.
    running_fit: Option<Fit>,
    /// The number of observations, and the point's number of baselines, when `running_fit` was computed.
    observations_at_fit: usize,
    baselines_at_fit: u32,
}

impl TrialResults {
    fn is_fit_stale(&self, baselines: u32) -> bool {
        let fitted = self.observations_at_fit;
        self.observations.len() > fitted + fitted / 20 || baselines > self.baselines_at_fit + self.baselines_at_fit / 4
    }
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
    latencies: Latencies,
}

/// Everything known about a causal recording. Give it each record with [`Self::add`], call [`Self::finish`], and read
/// the result from [`Self::curves`] and [`Self::warnings`].
#[derive(Default)]
pub struct Analysis {
    candidates: BTreeMap<u32, Candidate>,
    /// The CPU time of each candidate, in sample periods, by candidate id.
    samples: BTreeMap<u32, f64>,
    /// The time of each candidate's own waits, in sample periods, by candidate id.
    waits: BTreeMap<u32, f64>,
    /// The results at each progress point, by point id.
    points: BTreeMap<u32, PointResults>,
    conditions: Conditions,
    experiments: usize,
    pub(crate) pace: Pace,
    /// Whether a profile of Coz has been added.
    pub(crate) has_unpaired: bool,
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
                        latencies: Latencies::default(),
                    },
                );
            }
            Kind::Experiment(experiment) => {
                self.experiments += usize::from(experiment.speedup > 0);
                self.pace.add(experiment);
                let trial = Trial { candidate: experiment.candidate, speedup: experiment.speedup };
                for requests in &experiment.requests {
                    self.points.entry(requests.point).and_modify(|at_point| at_point.latencies.add(trial, requests));
                }
                for measurement in &experiment.measurements {
                    if let Some(at_point) = self.points.get_mut(&measurement.point) {
                        let observations = at_point.pairing.add(experiment, measurement);
                        self.add_observations(measurement.point, observations);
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
        for wait in &activity.own_waits {
            *self.waits.entry(wait.candidate).or_default() += wait.waited_ns as f64 / SAMPLE_PERIOD as f64;
        }
        for (point, &visits) in &activity.point_visits {
            self.points.entry(*point).and_modify(|at_point| at_point.visits = at_point.visits.saturating_add(visits));
        }
    }

    /// Pairs the experiments that are still waiting for a later baseline with the last baseline alone. Call this method
    /// after the last record of each recording.
    pub fn finish(&mut self) {
        let finished: Vec<_> = self.points.iter_mut().map(|(&id, at_point)| (id, at_point.pairing.finish())).collect();
        for (point, observations) in finished {
            self.add_observations(point, observations);
        }
    }

    /// Stores each observation with its trial, and refreshes the running fits that are stale.
    fn add_observations(&mut self, point: u32, observations: Vec<(Trial, Observation)>) {
        let Some(at_point) = self.points.get_mut(&point).filter(|_| !observations.is_empty()) else { return };
        for (trial, observation) in observations {
            at_point.trials.entry(trial).or_default().observations.push(observation);
        }
        let at_point = &self.points[&point];
        let (baselines, noise) = (at_point.pairing.baselines, at_point.pairing.noise());
        let stale = at_point.trials.iter().filter(|(_, results)| results.is_fit_stale(baselines));
        let fits: Vec<_> = stale.map(|(&trial, results)| (trial, self.fit(at_point, trial, results, noise))).collect();
        for (trial, fit) in fits {
            if let Some(results) = self.points.get_mut(&point).and_then(|at_point| at_point.trials.get_mut(&trial)) {
                (results.running_fit, results.baselines_at_fit) = (Some(fit), baselines);
                results.observations_at_fit = results.observations.len();
            }
        }
    }

    /// Estimates the gain of a trial from its results at a point, and from what the whole recording says about it.
    fn fit(&self, at_point: &PointResults, trial: Trial, results: &TrialResults, noise: Noise) -> Fit {
        let (speedup, samples) = (f64::from(trial.speedup) / 100.0, self.time(trial.candidate));
        let fraction_per_sample =
            speedup * SAMPLE_PERIOD as f64 / at_point.visits.max(1) as f64 * at_point.pairing.rate() / 1e9;
        let throughput = ThroughputBackground {
            delay_fraction: fraction_per_sample * samples,
            // The high end of a Poisson count's interval.
            max_delay_fraction: fraction_per_sample * (samples + 2.0 * samples.sqrt() + 3.0),
            time_per_cpu_time: self.conditions.runnable_per_cpu_time() * (1.0 + at_point.pairing.overhead() / 100.0),
        };
        let background = Background {
            speedup,
            noise,
            method_error: self.conditions.method_error(),
            cpu_use: self.conditions.cpu_use(at_point.pairing.busy_cpus()),
            min_delay_fraction: speedup * self.load(trial.candidate),
            throughput: (at_point.point.kind() == point::Kind::Throughput).then_some(throughput),
        };
        interval::fit(&results.observations, &background)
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

    /// Returns the nanoseconds that the recording added to each syscall on the host, if it had to hook syscalls.
    pub fn syscall_cost_ns(&self) -> Option<u64> {
        self.conditions.syscall_cost_ns
    }

    /// Returns each progress point, with its number of visits in the whole recording.
    pub fn points(&self) -> impl Iterator<Item = (&Point, u64)> {
        self.points.values().map(|at_point| (&at_point.point, at_point.visits))
    }

    /// Returns the matched requests of a latency point, or `None` for any other point.
    pub fn latencies(&self, point: u32) -> Option<&Latencies> {
        let at_point = self.points.get(&point)?;
        (at_point.point.kind() == point::Kind::Latency).then_some(&at_point.latencies)
    }

    /// Returns the gain in the 99th percentile of the latency at one speedup of a curve. Returns `None` unless the
    /// curve's point has enough matched requests.
    pub fn p99_gain(&self, curve: &Curve, speedup: u32) -> Option<Estimate> {
        let trial = Trial { candidate: curve.candidate.id, speedup };
        self.latencies(curve.point.id)?.p99_gain(trial, self.conditions.method_error())
    }

    /// Returns the candidates of a profile of Coz that have no curve, because each of their speedups has made the
    /// program more than twice as slow.
    pub fn large_losses(&self) -> Vec<&Candidate> {
        let ids: BTreeSet<u32> = self.points.values().flat_map(|at_point| at_point.unpaired.large_losses()).collect();
        ids.iter().filter_map(|id| self.candidates.get(id)).collect()
    }

    /// Returns the CPU time of a candidate, as a number of samples of the mean sampling period.
    pub fn samples(&self, candidate: u32) -> f64 {
        self.samples.get(&candidate).copied().unwrap_or(0.0)
    }

    /// Returns the CPU time and the own waits of a candidate together, in the unit of [`Self::samples`].
    pub fn time(&self, candidate: u32) -> f64 {
        self.samples(candidate) + self.waits.get(&candidate).copied().unwrap_or(0.0)
    }

    /// Returns how many threads are in an own wait of a candidate, on average.
    pub fn waiting_threads(&self, candidate: u32) -> f64 {
        (self.time(candidate) - self.samples(candidate)) * SAMPLE_PERIOD as f64 / self.conditions.elapsed_ns.max(1.0)
    }

    /// Returns how many threads run or wait in a candidate, on average. The number is also an upper bound on the
    /// fraction that the program would gain if the candidate took no time at all.
    pub(crate) fn load(&self, candidate: u32) -> f64 {
        self.time(candidate) * SAMPLE_PERIOD as f64 / self.conditions.elapsed_ns.max(1.0)
    }

    /// Returns the running fits of a trial, one for each progress point. A point is left out if it has fewer than half
    /// as many baselines as the point that has the most.
    pub(crate) fn running_fits(&self, trial: Trial) -> impl Iterator<Item = Fit> {
        let most_baselines = self.points.values().map(|at_point| at_point.pairing.baselines).max().unwrap_or(0);
        let often_measured =
            self.points.values().filter(move |at_point| 2 * at_point.pairing.baselines >= most_baselines);
        often_measured.filter_map(move |at_point| at_point.trials.get(&trial)?.running_fit)
    }

    /// Returns whether the next experiment with `trial` needs a long warm-up, for the program's queues to fill or drain.
    pub fn needs_long_warm_up(&self, trial: Trial) -> bool {
        self.running_fits(trial).any(|fit| fit.steady_state != SteadyState::Reached)
    }

    /// Returns the running fit of a trial at one progress point.
    pub(crate) fn running_fit(&self, point: u32, trial: Trial) -> Option<Fit> {
        self.points.get(&point)?.trials.get(&trial)?.running_fit
    }

    /// Returns the variance that noise gives to the gain of one experiment at a progress point, as a fraction.
    pub(crate) fn noise_variance(&self, point: u32) -> f64 {
        self.points.get(&point).map_or(0.0, |at_point| at_point.pairing.noise().variance)
    }

    /// Returns one curve for each candidate at each progress point, with the largest sure gain first. Curves that are
    /// [not ranked](Curve::is_ranked) come last.
    pub fn curves(&self) -> Vec<Curve<'_>> {
        let mut curves_by_speedup: BTreeMap<u32, usize> = BTreeMap::new();
        let mut gains: BTreeMap<(u32, u32), Vec<(u32, Estimate)>> = BTreeMap::new();
        for (&point, at_point) in &self.points {
            let noise = at_point.pairing.noise();
            for (trial, results) in &at_point.trials {
                *curves_by_speedup.entry(trial.speedup).or_default() += 1;
                let estimate = self.fit(at_point, *trial, results, noise).estimate;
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
                headline: *gains
                    .iter()
                    .min_by_key(|(speedup, one)| (!one.has_interval(), speedup.abs_diff(headline_speedup)))?,
                gains,
            })
        };
        let mut ranked: Vec<_> = gains.into_iter().filter_map(curve).map(|curve| (curve.rank(), curve)).collect();
        ranked.sort_by(|(a, _), (b, _)| b.0.cmp(&a.0).then(b.1.total_cmp(&a.1)));
        ranked.into_iter().map(|(_, curve)| curve).collect()
    }

    /// Returns the busiest candidate whose experiments show more gain than its code can give.
    fn candidate_with_impossible_gain(&self) -> Option<&Candidate> {
        // Among many trials, one with few experiments is now and then beyond its limit by chance.
        let is_impossible = |fit: Fit| fit.exceeds_limit && fit.estimate.experiments >= 2 * MIN_EXPERIMENTS;
        let trials = self.points.values().flat_map(|at_point| &at_point.trials);
        let impossible = trials.filter(|(_, results)| results.running_fit.is_some_and(is_impossible));
        let candidates = impossible.filter_map(|(trial, _)| self.candidates.get(&trial.candidate));
        candidates.max_by(|a, b| self.time(a.id).total_cmp(&self.time(b.id)))
    }

    /// Returns a warning if any gain depends much on which CPUs the kernel gives to the threads.
    fn placement_warning(&self) -> Option<Warning> {
        let fits = self
            .points
            .values()
            .flat_map(|at_point| at_point.trials.values().filter_map(|results| results.running_fit));
        fits.filter(|fit| fit.estimate.has_interval()).any(|fit| fit.placement_error > MAX_PLACEMENT_ERROR).then(|| {
            let message = "threads wait for each other's CPUs while other CPUs are idle, so the gains depend on where the \
                kernel puts the threads; it may put them elsewhere after a real change, which can shift a gain by 10 points or more";
            Warning::new("thread_placement", message)
        })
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
        // Waiting is no reason for doubt where experiments have shown which wait holds the program back.
        let is_gaining_wait =
            |curve: &Curve| self.waiting_threads(curve.candidate.id) > 0.0 && curve.verdict().0 == Verdict::Gain;
        if !self.waits.is_empty() && self.curves().iter().any(is_gaining_wait) {
            warnings.retain(|warning| warning.kind != "mostly_idle");
        }
        warnings.extend(overhead_warning(self.overhead()));
        warnings.extend(self.placement_warning());
        let impossible = self.candidate_with_impossible_gain();
        warnings.extend(impossible.map(|candidate| self.conditions.impossible_gain_warning(&candidate.name)));
        if self.has_unpaired {
            warnings.push(self.coz_warning());
        }
        let (seconds, curves) = (self.seconds(), LazyCell::new(|| self.curves()));
        for PointResults { point, visits, trials, .. } in
            self.points.values().filter(|at_point| at_point.unpaired.is_empty())
        {
            let name = &point.name;
            if *visits == 0 {
                let message =
                    format!("the point {name} was never reached in {seconds:.1} s; is the program under load?");
                warnings.push(Warning::new("point_never_hit", message));
            } else if trials.values().all(|results| results.observations.len() < MIN_EXPERIMENTS) {
                let message = format!(
                    "too little data: the point {name} was reached {visits} times in {seconds:.1} s, which is too few experiments; \
                     {}, or use a point that is reached more often",
                    self.more_data(point.id, &curves)
                );
                warnings.push(Warning::new("too_little_data", message));
            }
        }
        if self.conditions.samples == 0.0 && self.experiments == 0 {
            warnings
                .push(Warning::new("no_samples", format!("the target used no CPU time to speak of in {seconds:.1} s")));
            return warnings;
        }
        for candidate in self.candidates().filter(|candidate| candidate.selected && self.time(candidate.id) == 0.0) {
            let doing = match candidate.resource() {
                Resource::Wait => "in a wait of its own",
                Resource::Data => "being accessed",
                _ => "running",
            };
            warnings.push(Warning::new("never_sampled", format!("{} was never seen {doing}", candidate.name)));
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
