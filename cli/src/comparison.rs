//! What differs between two profiles, and how a gain that was predicted stands beside the gain obtained.

use std::collections::BTreeMap;

use rprofd_estimate::{Curve, Estimate};
use rprofd_proto::v1::{Point, finished::Reason, point::Kind};
use statrs::statistics::Statistics;

use crate::profile::Profile;

/// Code that has got faster by less than this is taken to be unchanged.
const LEAST_SPEEDUP: f64 = 10.0;
/// Fewer samples do not tell how much faster it has got.
const LEAST_SAMPLES: f64 = 100.0;

/// A time in nanoseconds, and the standard error of its logarithm if that is known.
#[derive(Clone, Copy)]
struct Time(f64, Option<f64>);

impl Time {
    fn of(centre: f64, values: &[f64]) -> Self {
        Self(centre, (values.len() > 2).then(|| values.std_dev() / values.mean() / (values.len() as f64).sqrt()))
    }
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
    (visits > 0.0).then(|| Time::of(own.iter().map(total).sum::<f64>() / visits, &each)).or(pooled)
}

fn overall(profile: &Profile) -> Times {
    let points = profile
        .analysis
        .points()
        .filter_map(|(point, _)| Some((("point", point.name.clone()), at_point(profile, point)?)));
    let durations: Vec<f64> = profile.runs.durations.values().map(|&ns| ns as f64).collect();
    let runs =
        profile.runs.duration().map(|figure| (("run", "duration".to_owned()), Time::of(figure.median, &durations)));
    let has_run_through =
        profile.ending == Some(Reason::TargetsExited) && !profile.has("causal") && !profile.has("bench");
    let whole =
        has_run_through.then(|| (("recording", "until the exit".to_owned()), Time(profile.elapsed_ns as f64, None)));
    points.chain(runs).chain(whole).collect()
}

/// A candidate's CPU time for each visit of a point.
fn cost(profile: &Profile, code: &str, point: &str) -> Option<(f64, f64)> {
    let analysis = &profile.analysis;
    let visits = analysis.points().find(|(own, visits)| own.name == point && *visits > 0)?.1;
    let samples = analysis.samples(analysis.candidates().find(|candidate| candidate.name == code)?.id);
    Some((samples, samples / visits as f64))
}

fn parts(profile: &Profile) -> Times {
    let each = |total: u64, count: u64| Time(total as f64 / count as f64, None);
    let spans = profile
        .trace
        .summaries()
        .into_iter()
        .map(|one| (("span", one.span.name.clone()), each(one.tally.total_ns, one.tally.timed)));
    let calls = profile
        .opencl
        .calls()
        .into_iter()
        .map(|(name, calls)| (("opencl_call", name.to_owned()), each(calls.total_ns, calls.timed)));
    let commands = profile
        .opencl
        .commands()
        .into_iter()
        .map(|(name, tally)| (("opencl_command", name.name.clone()), each(tally.median_ns(), 1)));
    // Without a measure of work, CPU time can only be set against the length of the recording, unless that is all of it.
    let seconds = if profile.ending == Some(Reason::TargetsExited) { 1.0 } else { profile.elapsed_ns as f64 / 1e9 };
    let per_sample = profile.samples.cpu_ns() as f64 / profile.samples.total() as f64 / seconds;
    let busy = profile.samples.summaries().into_iter().filter(|one| 100 * one.own >= profile.samples.total());
    let functions = busy.map(|one| {
        (("cpu", one.name.to_owned()), Time(one.own as f64 * per_sample, Some((one.own as f64).powf(-0.5))))
    });
    spans.chain(calls).chain(commands).chain(functions).collect()
}

fn changes(before: Times, after: &Times) -> Vec<Change> {
    let change = |(key, before): ((&'static str, String), Time)| {
        let after = after.get(&key).filter(|after| before.0.is_normal() && after.0.is_finite())?;
        let margin = before.1.zip(after.1).map(|(one, other)| 200.0 * after.0 / before.0 * one.hypot(other));
        Some(Change { kind: key.0, name: key.1, before_ns: before.0, after_ns: after.0, margin })
    };
    before.into_iter().filter_map(change).collect()
}

/// Between the speedups that were tried, the curve is taken to be straight. Beyond the last it says nothing.
fn predict(curve: &Curve, speedup: f64) -> Option<Estimate> {
    let origin = (0, Estimate { gain: 0.0, low: 0.0, high: 0.0, experiments: 0 });
    let next = curve.gains.iter().position(|&(tried, _)| f64::from(tried) >= speedup - LEAST_SPEEDUP / 2.0)?;
    let ((from, low), (to, high)) = (curve.gains[..next].last().copied().unwrap_or(origin), curve.gains[next]);
    let part = (speedup - f64::from(from)) / f64::from(to - from).max(1.0);
    let between = |pick: fn(&Estimate) -> f64| pick(&low) + part * (pick(&high) - pick(&low));
    Some(Estimate { gain: between(|one| one.gain), low: between(|one| one.low), high: between(|one| one.high), ..high })
}

impl Comparison {
    pub fn new(before: &Profile, after: &Profile) -> Self {
        let (overall, mut parts) = (changes(overall(before), &overall(after)), changes(parts(before), &parts(after)));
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
        Self { outcomes: before.analysis.curves().iter().filter_map(outcome).collect(), overall, parts }
    }
}
