//! The `causal` object of the JSON report.

use rprofd_estimate::{Curve, Estimate, MoreData, Verdict};
use rprofd_proto::v1::{Candidate, Point, candidate::Resource, point::Kind};
use serde_json::{Value, json};

use super::{durations::with_histogram, rounded};
use crate::{
    formats::{
        advice::{self, ContendedLock},
        chosen_point,
    },
    profile::Profile,
};

fn kind(point: &Point) -> &'static str {
    match point.kind() {
        Kind::Throughput => "throughput",
        Kind::Latency => "latency",
    }
}

fn resource(candidate: &Candidate) -> &'static str {
    match candidate.resource() {
        Resource::Cpu => "cpu",
        Resource::Wait => "wait",
        Resource::All => "all",
        Resource::Syscall => "syscall",
        Resource::Device => "device",
        Resource::Data => "data",
    }
}

fn lock(lock: &ContendedLock) -> Value {
    let holder = |&(candidate, share): &(&Candidate, f64)| json!({"code": advice::bare_name(candidate), "resource": resource(candidate), "share": rounded(share)});
    json!({
        "function": lock.function,
        "caller": lock.caller,
        "waiting_threads": rounded(lock.waiting_threads),
        "holders": lock.holders.iter().map(holder).collect::<Value>(),
    })
}

fn curve(profile: &Profile, curve: &Curve) -> Value {
    let (candidate, wait) = (curve.candidate, profile.causal_waits.longest_of(curve.candidate.id));
    let gain = |&(speedup, estimate): &(u32, Estimate)| {
        let p99 = profile.analysis.p99_gain(curve, speedup);
        let p99 = p99.map(|p99| json!({"gain": rounded(p99.gain), "low": rounded(p99.low), "high": rounded(p99.high)}));
        json!({
            "speedup": speedup,
            "p99": p99,
            "gain": rounded(estimate.gain),
            "low": rounded(estimate.low),
            "high": rounded(estimate.high),
            "experiments": estimate.experiments,
            "has_interval": estimate.has_interval(),
        })
    };
    let verdict = match curve.verdict().0 {
        Verdict::Gain => "gain",
        Verdict::Loss => "loss",
        Verdict::Negligible => "negligible",
        Verdict::Unsure => "unsure",
    };
    json!({
        "code": advice::bare_name(candidate),
        "name": candidate.name,
        "resource": resource(candidate),
        "syscall": Some(&candidate.syscall).filter(|name| !name.is_empty()),
        "waiting_threads": rounded(profile.analysis.waiting_threads(candidate.id)),
        "waits_for": wait.map(|(description, _)| description),
        "ends_by_deadline": wait.is_some_and(|(_, by_deadline)| by_deadline),
        "may_have_untested_waits": advice::may_have_untested_waits(profile, candidate),
        "module": curve.candidate.module,
        "named_caller": Some(&curve.candidate.named_caller).filter(|name| !name.is_empty()),
        "inclusive": curve.candidate.inclusive,
        "cpu_share": rounded(curve.cpu_share),
        "point": curve.point.name,
        "kind": kind(curve.point),
        "verdict": verdict,
        "ranked": curve.is_ranked(),
        "points": curve.gains.iter().map(gain).collect::<Value>(),
    })
}

pub fn render(profile: &Profile) -> Value {
    let analysis = &profile.analysis;
    let curves = analysis.curves();
    let point = |(point, visits): (&Point, u64)| {
        let rates = chosen_point::rates(analysis, point);
        let alternatives =
            rates.iter().skip(1).map(|rate| json!({"name": rate.name, "per_second": rounded(rate.per_second)}));
        let more_seconds = match analysis.more_data(point.id, &curves) {
            MoreData::Seconds(seconds) => Some(seconds),
            _ => None,
        };
        let object = json!({
            "name": point.name,
            "kind": kind(point),
            "visits": visits,
            "per_second": rounded(analysis.rate(point.id)),
            "chosen": !point.choice.is_empty(),
            "alternatives": alternatives.collect::<Value>(),
            "checked_against": rates.iter().find(|rate| rate.checks_choice).map(|rate| &rate.name),
            "more_seconds": more_seconds,
        });
        match analysis.latencies(point.id) {
            Some(latencies) => with_histogram(object, &latencies.histogram()),
            None => object,
        }
    };
    let first_experiment = profile.experiments.iter().find(|experiment| experiment.speedup > 0);
    json!({
        "experiments": analysis.experiments(),
        "pauses": profile.experiments.iter().fold(0u64, |sum, experiment| sum.saturating_add(experiment.pauses)),
        "first_experiment_seconds": first_experiment.map(|first| rounded(first.start_ns as f64 / 1e9)),
        "sampled_seconds": rounded(analysis.seconds()),
        "overhead": rounded(analysis.overhead()),
        "syscall_cost_ns": analysis.syscall_cost_ns(),
        "progress": analysis.points().map(point).collect::<Value>(),
        "curves": curves.iter().map(|one| curve(profile, one)).collect::<Value>(),
        "locks": advice::contended_locks(profile).iter().map(lock).collect::<Value>(),
    })
}
