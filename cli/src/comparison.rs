//! Computes the differences between two profiles, and checks the gains that the first profile predicted against the
//! gains that the second obtained.

use std::collections::BTreeMap;

use rprofd_estimate::{Curve, Estimate};
use rprofd_proto::v1::{Point, experiment::Measurement, point::Kind};
use statrs::{
    distribution::{ContinuousCDF, StudentsT},
    statistics::Statistics,
};

use crate::profile::{Profile, category::Category};

/// Code whose speedup is below this percentage is taken to be unchanged.
const MIN_SPEEDUP_PERCENT: f64 = 10.0;
/// A candidate's speedup is estimated only if the first profile has this many samples in the candidate.
const MIN_SAMPLES: f64 = 100.0;
/// For normally distributed values, the standard error of the median is this multiple of that of the mean.
const MEDIAN_ERROR_FACTOR: f64 = 1.253;

pub const POINT: Category = Category { key: "point", heading: "Time for each unit of progress" };
const RUN: Category = Category { key: "run", heading: "Median of the runs" };
const RECORDING: Category = Category { key: "recording", heading: "The whole recording" };
const TOTAL_CPU: Category = Category { key: "cpu", heading: "Own CPU time" };
const CPU_PER_SECOND: Category = Category { key: "cpu", heading: "Own CPU time in each second" };
const TOTAL_WAIT: Category = Category { key: "wait", heading: "Time held up" };
const WAIT_PER_SECOND: Category = Category { key: "wait", heading: "Time held up in each second" };

/// A measured time.
#[derive(Clone, Copy)]
struct Time {
    ns: f64,
    /// Half of the 95% confidence interval, as a fraction of `ns`, if the interval is known.
    relative_margin: Option<f64>,
}

const NO_TIME: Time = Time { ns: 0.0, relative_margin: None };

/// Returns half of the 95% confidence interval of the mean of `values`, as a fraction of the mean.
fn relative_margin(values: &[f64]) -> Option<f64> {
    let count = values.len() as f64;
    Some(
        StudentsT::new(0.0, 1.0, count - 1.0).ok()?.inverse_cdf(0.975) * values.std_dev()
            / values.mean()
            / count.sqrt(),
    )
}

/// One measure that both profiles have.
pub struct Change {
    pub category: Category,
    pub name: String,
    pub before_ns: f64,
    pub after_ns: f64,
    /// Half of a 95% interval for [`Self::percent`].
    pub margin: Option<f64>,
}

impl Change {
    pub fn is_cpu_time(&self) -> bool {
        [TOTAL_CPU, CPU_PER_SECOND].contains(&self.category)
    }

    /// Returns the change in percent. A positive change is a slowdown.
    pub fn percent(&self) -> f64 {
        100.0 * (self.after_ns / self.before_ns - 1.0)
    }
}

/// A candidate that has become faster, with the gain predicted for that speedup and the gain obtained, in percent.
pub struct PredictionCheck {
    pub code: String,
    pub point: String,
    /// The fall in the candidate's time for each unit of progress, in percent.
    pub speedup: f64,
    pub predicted: Estimate,
    pub obtained: f64,
}

pub struct Comparison {
    /// The changes in measures of the whole program's speed.
    pub overall: Vec<Change>,
    /// The category and name of each overall measure that only the first profile has.
    pub missing: Vec<(Category, String)>,
    /// The changes in spans, functions and other parts of the program: by category, then the largest change first.
    pub parts: Vec<Change>,
    pub predictions: Vec<PredictionCheck>,
}

/// Measured times, by category and name.
type Times = BTreeMap<(Category, String), Time>;

/// Returns the time between visits of a throughput point, or the latency of a latency point. The time is taken from
/// the baselines, which no virtual speedup has disturbed. Without baselines, a throughput point's overall rate is used.
fn time_per_visit(profile: &Profile, point: &Point) -> Option<Time> {
    let baselines = profile.experiments.iter().filter(|experiment| experiment.speedup == 0);
    let measurements: Vec<&Measurement> = baselines
        .flat_map(|baseline| &baseline.measurements)
        .filter(|measurement| measurement.point == point.id && measurement.visits > 0)
        .collect();
    if measurements.is_empty() {
        return (point.kind() == Kind::Throughput)
            .then(|| Time { ns: 1e9 / profile.analysis.rate(point.id), relative_margin: None });
    }
    let total_ns = |measurement: &Measurement| match point.kind() {
        Kind::Throughput => measurement.real_ns as f64,
        Kind::Latency => {
            measurement.in_flight_ns as f64 + measurement.in_flight_before as f64 * measurement.virtual_ns as f64
        }
    };
    let visits: f64 = measurements.iter().map(|measurement| measurement.visits as f64).sum();
    let per_visit: Vec<f64> =
        measurements.iter().map(|measurement| total_ns(measurement) / measurement.visits as f64).collect();
    let ns = measurements.into_iter().map(total_ns).sum::<f64>() / visits;
    Some(Time { ns, relative_margin: relative_margin(&per_visit) })
}

/// Returns the measures of the whole program's speed: at each progress point, in a benchmark, and from start to exit.
fn overall_times(profile: &Profile) -> Times {
    let mut times = Times::new();
    for (point, _) in profile.analysis.points() {
        if let Some(time) = time_per_visit(profile, point).filter(|time| time.ns.is_normal()) {
            times.insert((POINT, point.name.clone()), time);
        }
    }
    if let Some(duration) = profile.runs.duration() {
        let durations: Vec<f64> = profile.runs.durations.values().map(|&ns| ns as f64).collect();
        let relative_margin = relative_margin(&durations).map(|margin| MEDIAN_ERROR_FACTOR * margin);
        times.insert((RUN, "duration".to_owned()), Time { ns: duration.median, relative_margin });
    }
    if profile.is_whole_run() && !profile.has_collector("causal") && !profile.has_collector("bench") {
        let time = Time { ns: profile.elapsed_ns as f64, relative_margin: None };
        times.insert((RECORDING, "until the exit".to_owned()), time);
    }
    times.retain(|_, time| time.ns.is_normal());
    times
}

/// Returns a candidate's samples: in total, and for each visit of a progress point.
fn candidate_samples(profile: &Profile, code: &str, point: &str) -> Option<(f64, f64)> {
    let analysis = &profile.analysis;
    let (_, visits) = analysis.points().find(|(known, visits)| known.name == point && *visits > 0)?;
    let samples = analysis.time(analysis.candidates().find(|candidate| candidate.name == code)?.id);
    Some((samples, samples / visits as f64))
}

/// Returns the times of the program's parts: what the collectors timed, and the CPU time of each function that has at
/// least 1% of the samples. CPU time is a total if `are_whole_runs`. Otherwise totals cannot be compared, and CPU time
/// is given for each second of the recording.
///
/// Parts with the same name, such as functions in two modules, count as one.
fn part_times(profile: &Profile, are_whole_runs: bool) -> Times {
    let mut sums: BTreeMap<(Category, String), (f64, f64)> = BTreeMap::new();
    for timing in profile.timings() {
        let (ns, count) = sums.entry((timing.category, timing.name.to_owned())).or_default();
        *ns += timing.total_ns as f64;
        *count += timing.count as f64;
    }
    let mut times: Times =
        sums.into_iter().map(|(key, (ns, count))| (key, Time { ns: ns / count, relative_margin: None })).collect();

    let mut self_samples: BTreeMap<&str, f64> = BTreeMap::new();
    for function in profile.samples.summaries() {
        *self_samples.entry(function.name).or_default() += function.self_samples as f64;
    }
    let (category, seconds) =
        if are_whole_runs { (TOTAL_CPU, 1.0) } else { (CPU_PER_SECOND, profile.elapsed_ns as f64 / 1e9) };
    let total_samples = profile.samples.total() as f64;
    let ns_per_sample = profile.samples.cpu_ns() as f64 / total_samples / seconds;
    for (name, count) in self_samples.into_iter().filter(|(_, count)| 100.0 * count >= total_samples) {
        let time = Time { ns: count * ns_per_sample, relative_margin: Some(2.0 / count.sqrt()) };
        times.insert((category, name.to_owned()), time);
    }
    times
}

/// Returns the time for which threads were held up, by function and cause: in total if `are_whole_runs`, and otherwise
/// for each second of the recording.
fn wait_times(profile: &Profile, are_whole_runs: bool) -> Times {
    let (category, seconds) =
        if are_whole_runs { (TOTAL_WAIT, 1.0) } else { (WAIT_PER_SECOND, profile.elapsed_ns as f64 / 1e9) };
    let mut times = Times::new();
    for row in profile.off_cpu.summaries().into_iter().filter(|row| !row.wait.idle) {
        let name = format!("{} ({})", row.function, row.wait.cause().name());
        times.entry((category, name)).or_insert(NO_TIME).ns += row.sum.total_ns as f64 / seconds;
    }
    times
}

/// Returns the changes in the first profile's waits that have at least 1% of the time in either profile. A wait that
/// the second profile lacks has fallen to zero.
fn wait_changes(before: &Profile, after: &Profile, are_whole_runs: bool) -> Vec<Change> {
    if !after.has_collector("off_cpu") {
        return Vec::new();
    }
    let [before, mut after] = [before, after].map(|profile| wait_times(profile, are_whole_runs));
    let [min_before, min_after] =
        [&before, &after].map(|times| times.values().map(|time| time.ns).sum::<f64>() / 100.0);
    before.keys().for_each(|key| _ = after.entry(key.clone()).or_insert(NO_TIME));
    let mut changes = changes(before, &after);
    changes.retain(|change| change.before_ns >= min_before || change.after_ns > min_after);
    changes
}

/// Pairs up the times that both profiles have.
fn changes(before: Times, after: &Times) -> Vec<Change> {
    let change = |(key, before): ((Category, String), Time)| {
        let after = after.get(&key).filter(|after| before.ns.is_normal() && after.ns.is_finite())?;
        let margin = before
            .relative_margin
            .zip(after.relative_margin)
            .map(|(one, other)| 100.0 * after.ns / before.ns * one.hypot(other));
        Some(Change { category: key.0, name: key.1, before_ns: before.ns, after_ns: after.ns, margin })
    };
    before.into_iter().filter_map(change).collect()
}

/// Reads the gain at `speedup` off a curve, interpolating linearly between the speedups that have an interval.
/// Returns `None` for a speedup well beyond the largest of those.
fn predict(curve: &Curve, speedup: f64) -> Option<Estimate> {
    let origin = (0, Estimate { gain: 0.0, low: 0.0, high: 0.0, experiments: 0 });
    let gains: Vec<_> = curve.gains.iter().copied().filter(|(_, estimate)| estimate.has_interval()).collect();
    let last = f64::from(gains.last()?.0);
    let speedup = (speedup <= last + MIN_SPEEDUP_PERCENT / 2.0).then_some(speedup.min(last))?;
    let next = gains.iter().position(|&(tried, _)| f64::from(tried) >= speedup)?;
    let ((from, low), (to, high)) = (gains[..next].last().copied().unwrap_or(origin), gains[next]);
    let fraction = (speedup - f64::from(from)) / f64::from(to - from).max(1.0);
    let interpolate = |field: fn(&Estimate) -> f64| field(&low) + fraction * (field(&high) - field(&low));
    Some(Estimate {
        gain: interpolate(|estimate| estimate.gain),
        low: interpolate(|estimate| estimate.low),
        high: interpolate(|estimate| estimate.high),
        ..high
    })
}

impl Comparison {
    pub fn new(before: &Profile, after: &Profile) -> Self {
        let (overall_before, overall_after) = (overall_times(before), overall_times(after));
        let missing = overall_before.keys().filter(|key| !overall_after.contains_key(key)).cloned().collect();
        let overall = changes(overall_before, &overall_after);

        let are_whole_runs = before.is_whole_run() && after.is_whole_run();
        let mut parts = changes(part_times(before, are_whole_runs), &part_times(after, are_whole_runs));
        parts.extend(wait_changes(before, after, are_whole_runs));
        parts.sort_by(|a, b| a.category.cmp(&b.category).then(b.percent().abs().total_cmp(&a.percent().abs())));

        let check_prediction = |curve: &Curve| {
            let (code, point) = (curve.candidate.name.clone(), curve.point.name.clone());
            let (samples, per_visit_before) = candidate_samples(before, &code, &point)?;
            let (_, per_visit_after) = candidate_samples(after, &code, &point)?;
            let speedup = 100.0 * (1.0 - per_visit_after / per_visit_before);
            // The speedup must also exceed three standard errors of the sample count.
            let is_significant = samples >= MIN_SAMPLES && speedup >= MIN_SPEEDUP_PERCENT.max(300.0 / samples.sqrt());
            if !is_significant {
                return None;
            }
            let obtained = -overall.iter().find(|change| change.category == POINT && change.name == point)?.percent();
            Some(PredictionCheck { predicted: predict(curve, speedup)?, code, point, speedup, obtained })
        };
        let predictions = before.analysis.curves().iter().filter_map(check_prediction).collect();
        Self { overall, missing, parts, predictions }
    }
}
