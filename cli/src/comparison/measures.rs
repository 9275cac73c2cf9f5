//! The times that are compared, each with the error that its own recording shows.

use std::collections::BTreeMap;

use rprofd_estimate::{Histogram, Latencies};
use rprofd_proto::v1::{Point, off_cpu::Cause, point::Kind};
use statrs::statistics::Statistics;

use crate::profile::{
    Profile,
    batches::{Batches, RelativeError},
    category::Category,
};

/// For normally distributed values, the standard error of the median is this multiple of that of the mean.
const MEDIAN_ERROR_FACTOR: f64 = 1.253;
/// Samples are counted in this many slices of the recording, to see how a function's CPU time varies.
const SLICES: usize = 12;
/// If a recording is too short for batches, its events count as no more than this many independent ones.
const MAX_INDEPENDENT_EVENTS: f64 = 16.0;

pub const POINT: Category = Category { key: "point", heading: "Time for each unit of progress" };
const RUN: Category = Category { key: "run", heading: "Median of the runs" };
const RECORDING: Category = Category { key: "recording", heading: "The whole recording" };
pub const TOTAL_CPU: Category = Category { key: "cpu", heading: "Own CPU time" };
pub const CPU_PER_SECOND: Category = Category { key: "cpu", heading: "Own CPU time in each second" };
pub const TOTAL_WAIT: Category = Category { key: "wait", heading: "Time held up" };
pub const WAIT_PER_SECOND: Category = Category { key: "wait", heading: "Time held up in each second" };
pub const TAIL: Category = Category { key: "p99", heading: "99th percentile of the latency" };

/// A measured time.
#[derive(Clone, Copy, Default)]
pub struct Time {
    pub ns: f64,
    /// `None` if the recording cannot tell, as for a single run.
    pub error: Option<RelativeError>,
    /// The p50, p90 and p99 of the events that were timed.
    pub percentiles: Option<[u64; 3]>,
}

/// Measured times, by category and name.
pub type Times = BTreeMap<(Category, String), Time>;

/// Returns the time between visits of a throughput point, or the latency of a latency point. The time is taken from
/// the baselines, which no virtual speedup has disturbed. Without baselines, a throughput point's overall rate is used.
fn time_per_visit(profile: &Profile, point: &Point) -> Option<Time> {
    let baselines = profile.experiments.iter().filter(|experiment| experiment.speedup == 0);
    let mut batches = Batches::default();
    for one in
        baselines.flat_map(|baseline| &baseline.measurements).filter(|one| one.point == point.id && one.visits > 0)
    {
        let total_ns = match point.kind() {
            Kind::Throughput => one.real_ns as f64,
            Kind::Latency => one.in_flight_ns as f64 + one.in_flight_before as f64 * one.virtual_ns as f64,
        };
        batches.add(total_ns, one.visits as f64);
    }
    if batches.mean().is_nan() {
        return (point.kind() == Kind::Throughput)
            .then(|| Time { ns: 1e9 / profile.analysis.rate(point.id), ..Time::default() });
    }
    let percentiles = profile.analysis.latencies(point.id).and_then(|latencies| latencies.histogram().percentiles());
    Some(Time { ns: batches.mean(), error: batches.error(), percentiles })
}

/// Returns the measures of the whole program's speed: at each progress point, in a benchmark, and from start to exit.
pub fn overall(profile: &Profile) -> Times {
    let mut times = Times::new();
    for (point, _) in profile.analysis.points() {
        times.extend(time_per_visit(profile, point).map(|time| ((POINT, point.name.clone()), time)));
    }
    if let Some(duration) = profile.runs.duration() {
        let durations: Vec<f64> = profile.runs.durations.values().map(|&ns| ns as f64).collect();
        let runs = durations.len() as f64;
        let error = MEDIAN_ERROR_FACTOR * durations.std_dev() / duration.median / runs.sqrt();
        let error = error.is_finite().then_some(RelativeError { error, degrees_of_freedom: runs - 1.0 });
        times.insert((RUN, "duration".to_owned()), Time { ns: duration.median, error, percentiles: None });
    }
    if profile.is_whole_run() && !profile.has_collector("causal") && !profile.has_collector("bench") {
        let time = Time { ns: profile.elapsed_ns as f64, ..Time::default() };
        times.insert((RECORDING, "until the exit".to_owned()), time);
    }
    times.retain(|_, time| time.ns.is_normal());
    times
}

/// Returns the sum of the durations in a histogram, and the sum of their squares.
fn moments(histogram: &Histogram) -> [f64; 2] {
    [1, 2].map(|power| histogram.buckets().map(|(ns, count)| (ns as f64).powi(power) * count as f64).sum())
}

/// Returns the error of the mean of a histogram, if it stands for this many independent events.
fn error_of_mean(histogram: &Histogram, events: f64) -> Option<RelativeError> {
    let ([sum, squares], count) = (moments(histogram), histogram.count() as f64);
    let error = ((squares * count / sum.powi(2) - 1.0).max(0.0) / (events - 1.0)).sqrt();
    (events >= 3.0 && sum > 0.0).then_some(RelativeError { error, degrees_of_freedom: events - 1.0 })
}

/// Returns what the collectors timed. Things with the same name, such as functions in two modules, count as one.
pub fn timed(profile: &Profile) -> Times {
    let mut sums: BTreeMap<_, (f64, f64, Histogram, Option<RelativeError>)> = BTreeMap::new();
    for timing in profile.timings() {
        let (ns, count, histogram, error) = sums.entry((timing.category, timing.name.to_owned())).or_default();
        *ns += timing.total_ns as f64;
        *count += timing.count as f64;
        histogram.add(timing.histogram.buckets());
        *error = timing.error.map(|own| own.or_larger(*error)).or(*error);
    }
    let time = |(ns, count, histogram, over_time): (f64, f64, Histogram, Option<RelativeError>)| {
        let events = histogram.count() as f64;
        let error = match over_time {
            Some(error) => Some(error.or_larger(error_of_mean(&histogram, events))),
            None => error_of_mean(&histogram, events.min(MAX_INDEPENDENT_EVENTS)),
        };
        Time { ns: ns / count, error, percentiles: histogram.percentiles() }
    };
    sums.into_iter().map(|(key, sum)| (key, time(sum))).collect()
}

/// Returns the 99th percentile of each latency point that has enough matched requests.
pub fn tails(profile: &Profile) -> Times {
    let tail = |latencies: &Latencies| {
        let ([low, high], ns) = (latencies.p99_interval()?, latencies.histogram().percentile(99) as f64);
        let error = RelativeError::known((high / ns).max(ns / low).ln() / 2.0);
        Some(Time { ns, error: error.error.is_finite().then_some(error), percentiles: None })
    };
    let of_point = |point: &Point| Some(((TAIL, point.name.clone()), tail(profile.analysis.latencies(point.id)?)?));
    profile.analysis.points().filter_map(|(point, _)| of_point(point)).collect()
}

/// Returns the own CPU time of each function: in total if `are_whole_runs`, and otherwise for each second.
pub fn cpu(profile: &Profile, are_whole_runs: bool) -> Times {
    let samples = &profile.samples;
    let mut by_name: BTreeMap<&str, [f64; SLICES]> = BTreeMap::new();
    for &(time, stack) in samples.threads.values().flatten() {
        let slice = (SLICES as f64 * time as f64 / profile.elapsed_ns as f64) as usize;
        by_name.entry(&samples.function(stack).name).or_default()[slice.min(SLICES - 1)] += 1.0;
    }
    let (category, seconds) =
        if are_whole_runs { (TOTAL_CPU, 1.0) } else { (CPU_PER_SECOND, profile.elapsed_ns as f64 / 1e9) };
    let ns_per_sample = samples.cpu_ns() as f64 / samples.total() as f64 / seconds;
    let time = |slices: [f64; SLICES]| {
        let (count, mut batches) = (slices.iter().sum::<f64>(), Batches::default());
        slices.into_iter().for_each(|count| batches.add(count, 1.0));
        // The phases of a whole run are the same each time, so they are no noise.
        let error = RelativeError::of_count(count).or_larger(batches.error().filter(|_| !are_whole_runs));
        Time { ns: count * ns_per_sample, error: Some(error), percentiles: None }
    };
    by_name.into_iter().map(|(name, slices)| ((category, name.to_owned()), time(slices))).collect()
}

/// Returns the time for which threads were held up, by function and cause: in total if `are_whole_runs`, and otherwise
/// for each second of the recording.
pub fn waits(profile: &Profile, are_whole_runs: bool) -> Times {
    let (category, seconds) =
        if are_whole_runs { (TOTAL_WAIT, 1.0) } else { (WAIT_PER_SECOND, profile.elapsed_ns as f64 / 1e9) };
    let mut sums: BTreeMap<(&str, Cause), (f64, Histogram)> = BTreeMap::new();
    for row in profile.off_cpu.summaries().into_iter().filter(|row| !row.wait.idle) {
        let (ns, histogram) = sums.entry((row.function, row.wait.cause())).or_default();
        *ns += row.sum.total_ns as f64 / seconds;
        histogram.add(row.histogram.buckets());
    }
    let time = |((function, cause), (ns, histogram)): ((&str, Cause), (f64, Histogram))| {
        // Both the number of waits and their lengths vary. Waiting for a CPU follows the host's other load.
        let [sum, squares] = moments(&histogram);
        let error = (cause != Cause::RunQueue && sum > 0.0).then(|| RelativeError::known(squares.sqrt() / sum));
        ((category, format!("{function} ({})", cause.name())), Time { ns, error, percentiles: histogram.percentiles() })
    };
    sums.into_iter().map(time).collect()
}
