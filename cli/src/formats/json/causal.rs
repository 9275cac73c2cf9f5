//! The `causal` object of the JSON report.

use rprofd_estimate::{Curve, Estimate, MoreData, Verdict};
use rprofd_proto::v1::{Point, point::Kind};
use serde_json::{Value, json};

use super::rounded;
use crate::{formats::chosen_point, profile::Profile};

fn kind(point: &Point) -> &'static str {
    match point.kind() {
        Kind::Throughput => "throughput",
        Kind::Latency => "latency",
    }
}

fn curve(curve: &Curve) -> Value {
    let gain = |&(speedup, estimate): &(u32, Estimate)| {
        json!({
            "speedup": speedup,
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
        "code": curve.candidate.name,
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
        json!({
            "name": point.name,
            "kind": kind(point),
            "visits": visits,
            "per_second": rounded(analysis.rate(point.id)),
            "chosen": !point.choice.is_empty(),
            "alternatives": alternatives.collect::<Value>(),
            "checked_against": rates.iter().find(|rate| rate.checks_choice).map(|rate| &rate.name),
            "more_seconds": more_seconds,
        })
    };
    let first_experiment = profile.experiments.iter().find(|experiment| experiment.speedup > 0);
    json!({
        "experiments": analysis.experiments(),
        "pauses": profile.experiments.iter().fold(0u64, |sum, experiment| sum.saturating_add(experiment.pauses)),
        "first_experiment_seconds": first_experiment.map(|first| rounded(first.start_ns as f64 / 1e9)),
        "sampled_seconds": rounded(analysis.seconds()),
        "overhead": rounded(analysis.overhead()),
        "progress": analysis.points().map(point).collect::<Value>(),
        "curves": curves.iter().map(curve).collect::<Value>(),
    })
}
