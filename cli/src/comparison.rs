//! What differs between two profiles, and how a gain that was predicted stands beside the gain obtained.

use std::collections::BTreeMap;

use rprofd_estimate::{Curve, Estimate};
use rprofd_proto::v1::{Point, point::Kind};
use statrs::{
    distribution::{ContinuousCDF, StudentsT},
    statistics::Statistics,
};

use crate::profile::Profile;

/// Code that has got faster by less than this is taken to be unchanged.
const LEAST_SPEEDUP: f64 = 10.0;
/// Fewer samples do not tell how much faster it has got.
const LEAST_SAMPLES: f64 = 100.0;
/// The median of normal values is this much less certain than their mean.
const OF_MEDIAN: f64 = 1.253;

/// A time in nanoseconds, and half its 95% interval as a fraction of it if that is known.
#[derive(Clone, Copy)]
struct Time(f64, Option<f64>);

/// Of the mean.
fn relative_margin(values: &[f64]) -> Option<f64> {
    let count = values.len() as f64;
    Some(
        StudentsT::new(0.0, 1.0, count - 1.0).ok()?.inverse_cdf(0.975) * values.std_dev()
            / values.mean()
            / count.sqrt(),
    )
}

pub struct Change {
    pub kind: &'static str,
    pub name: String,
    pub before_ns: f64,
    pub after_ns: f64,
    /// Half of a 95% interval for [`Self::percent`].
    pub margin: Option<f64>,
}

impl Change {
    /// Positive is slower.
    pub fn percent(&self) -> f64 {
        100.0 * (self.after_ns / self.before_ns - 1.0)
    }
}

pub struct Outcome {
    pub code: String,
    pub point: String,
    /// By how much the code's own time for each unit of progress has fallen, in percent.
    pub speedup: f64,
    pub predicted: Estimate,
    pub obtained: f64,
}

pub struct Comparison {
    /// How long the program's work takes.
    pub overall: Vec<Change>,
    /// The kind and name of each such measure that only the first profile has.
    pub missing: Vec<(&'static str, String)>,
    /// Whether CPU time is that of whole runs, rather than of each second.
    pub in_total: bool,
    /// Its parts, with the largest change first.
    pub parts: Vec<Change>,
    pub outcomes: Vec<Outcome>,
}

type Times = BTreeMap<(&'static str, String), Time>;

/// In the baselines, which no experiment has slowed.
fn at_point(profile: &Profile, point: &Point) -> Option<Time> {
    let baselines = profile.experiments.iter().filter(|one| one.speedup == 0).flat_map(|one| &one.measurements);
    let own: Vec<_> = baselines.filter(|one| one.point == point.id && one.visits > 0).collect();
    let total = |one: &&rprofd_proto::v1::experiment::Measurement| match point.kind() {
        Kind::Throughput => one.real_ns as f64,
        Kind::Latency => one.in_flight_ns as f64 + one.in_flight_before as f64 * one.virtual_ns as f64,
    };
    let visits: f64 = own.iter().map(|one| one.visits as f64).sum();
    let each: Vec<f64> = own.iter().map(|one| total(one) / one.visits as f64).collect();
    let pooled = (point.kind() == Kind::Throughput).then(|| Time(1e9 / profile.analysis.rate(point.id), None));
    (visits > 0.0).then(|| Time(own.iter().map(total).sum::<f64>() / visits, relative_margin(&each))).or(pooled)
}

fn overall(profile: &Profile) -> Times {
    let points = profile
        .analysis
        .points()
        .filter_map(|(point, _)| Some((("point", point.name.clone()), at_point(profile, point)?)));
    let durations: Vec<f64> = profile.runs.durations.values().map(|&ns| ns as f64).collect();
    let runs = profile.runs.duration().map(|figure| {
        (
            ("run", "duration".to_owned()),
            Time(figure.median, relative_margin(&durations).map(|margin| OF_MEDIAN * margin)),
        )
    });
    let has_run_through = profile.is_whole_run() && !profile.has("causal") && !profile.has("bench");
    let whole =
        has_run_through.then(|| (("recording", "until the exit".to_owned()), Time(profile.elapsed_ns as f64, None)));
    points.chain(runs).chain(whole).filter(|(_, time)| time.0.is_normal()).collect()
}

/// A candidate's CPU time for each visit of a point.
fn cost(profile: &Profile, code: &str, point: &str) -> Option<(f64, f64)> {
    let analysis = &profile.analysis;
    let visits = analysis.points().find(|(own, visits)| own.name == point && *visits > 0)?.1;
    let samples = analysis.samples(analysis.candidates().find(|candidate| candidate.name == code)?.id);
    Some((samples, samples / visits as f64))
}

/// `in_total` says that CPU time is that of a whole run. Otherwise it can only be set against the length of the recording.
fn parts(profile: &Profile, in_total: bool) -> Times {
    let (spans, samples, opencl) = (profile.trace.summaries(), &profile.samples, &profile.opencl);
    let spans = spans.iter().map(|one| ("span", one.span.name.as_str(), one.tally.total_ns, one.tally.timed));
    let calls = opencl.calls().into_iter().map(|(name, calls)| ("opencl_call", name, calls.total_ns, calls.timed));
    let commands =
        opencl.commands().into_iter().map(|(one, tally)| ("opencl_command", one.name.as_str(), tally.median_ns(), 1));
    let functions = samples.summaries().into_iter().map(|one| ("cpu", one.name, 0, one.own));
    // Namesakes, as in two modules, count as one.
    let mut sums: BTreeMap<_, (f64, f64)> = BTreeMap::new();
    for (kind, name, ns, count) in spans.chain(calls).chain(commands).chain(functions) {
        let sum = sums.entry((kind, name.to_owned())).or_default();
        *sum = (sum.0 + ns as f64, sum.1 + count as f64);
    }
    let (total, seconds) = (samples.total() as f64, if in_total { 1.0 } else { profile.elapsed_ns as f64 / 1e9 });
    let per_sample = samples.cpu_ns() as f64 / total / seconds;
    let time = |(key, (ns, count)): ((&'static str, String), (f64, f64))| match key.0 {
        "cpu" => (100.0 * count >= total).then(|| (key, Time(count * per_sample, Some(2.0 / count.sqrt())))),
        _ => Some((key, Time(ns / count, None))),
    };
    sums.into_iter().filter_map(time).collect()
}

fn changes(before: Times, after: &Times) -> Vec<Change> {
    let change = |(key, before): ((&'static str, String), Time)| {
        let after = after.get(&key).filter(|after| before.0.is_normal() && after.0.is_finite())?;
        let margin = before.1.zip(after.1).map(|(one, other)| 100.0 * after.0 / before.0 * one.hypot(other));
        Some(Change { kind: key.0, name: key.1, before_ns: before.0, after_ns: after.0, margin })
    };
    before.into_iter().filter_map(change).collect()
}

/// Between the speedups that were tried, the curve is taken to be straight. Well beyond the last it says nothing.
fn predict(curve: &Curve, speedup: f64) -> Option<Estimate> {
    let origin = (0, Estimate { gain: 0.0, low: 0.0, high: 0.0, experiments: 0 });
    let last = f64::from(curve.gains.last()?.0);
    let speedup = (speedup <= last + LEAST_SPEEDUP / 2.0).then_some(speedup.min(last))?;
    let next = curve.gains.iter().position(|&(tried, _)| f64::from(tried) >= speedup)?;
    let ((from, low), (to, high)) = (curve.gains[..next].last().copied().unwrap_or(origin), curve.gains[next]);
    let part = (speedup - f64::from(from)) / f64::from(to - from).max(1.0);
    let between = |pick: fn(&Estimate) -> f64| pick(&low) + part * (pick(&high) - pick(&low));
    Some(Estimate { gain: between(|one| one.gain), low: between(|one| one.low), high: between(|one| one.high), ..high })
}

impl Comparison {
    pub fn new(before: &Profile, after: &Profile) -> Self {
        let ((was, is), in_total) = ((overall(before), overall(after)), before.is_whole_run() && after.is_whole_run());
        let missing = was.keys().filter(|key| !is.contains_key(key)).cloned().collect();
        let (overall, mut parts) = (changes(was, &is), changes(parts(before, in_total), &parts(after, in_total)));
        parts.sort_by(|a, b| a.kind.cmp(b.kind).then(b.percent().abs().total_cmp(&a.percent().abs())));
        let outcome = |curve: &Curve| {
            let (code, point) = (curve.candidate.name.clone(), curve.point.name.clone());
            let (was, is) =
                (cost(before, &code, &point).filter(|was| was.0 >= LEAST_SAMPLES)?, cost(after, &code, &point)?);
            let speedup = Some(100.0 * (1.0 - is.1 / was.1))
                .filter(|&speedup| speedup >= LEAST_SPEEDUP.max(300.0 / was.0.sqrt()))?;
            let obtained = -overall.iter().find(|change| change.kind == "point" && change.name == point)?.percent();
            Some(Outcome { predicted: predict(curve, speedup)?, code, point, speedup, obtained })
        };
        Self {
            outcomes: before.analysis.curves().iter().filter_map(outcome).collect(),
            overall,
            missing,
            parts,
            in_total,
        }
    }
}
