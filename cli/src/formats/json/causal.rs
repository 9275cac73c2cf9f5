//! The `causal` object of the JSON report.

use rprofd_estimate::{Curve, Estimate, Verdict};
use rprofd_proto::v1::{Point, point::Kind};
use serde_json::{Value, json};

use super::rounded;
use crate::profile::Profile;

fn kind(point: &Point) -> &'static str {
    match point.kind() {
        Kind::Throughput => "throughput",
        Kind::Latency => "latency",
    }
}

fn curve(curve: &Curve) -> Value {
    let gain = |&(speedup, Estimate { gain, low, high, experiments }): &(u32, Estimate)| json!({"speedup": speedup, "gain": rounded(gain), "low": rounded(low), "high": rounded(high), "experiments": experiments});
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
        "points": curve.gains.iter().map(gain).collect::<Value>(),
    })
}

pub fn render(profile: &Profile) -> Value {
    let analysis = &profile.analysis;
    let point = |(point, visits): (&Point, u64)| {
        let alternatives =
            point.choice.iter().skip(1).map(|rate| json!({"name": rate.name, "per_second": rounded(rate.per_second)}));
        json!({
            "name": point.name,
            "kind": kind(point),
            "visits": visits,
            "per_second": rounded(analysis.rate(point.id)),
            "chosen": !point.choice.is_empty(),
            "alternatives": alternatives.collect::<Value>(),
        })
    };
    let first_experiment = profile.experiments.iter().find(|experiment| experiment.speedup > 0);
    json!({
        "experiments": analysis.experiments(),
        "pauses": profile.experiments.iter().fold(0u64, |sum, experiment| sum.saturating_add(experiment.pauses)),
        "first_experiment_seconds": first_experiment.map(|first| rounded(first.start_ns as f64 / 1e9)),
        "sampled_seconds": rounded(analysis.seconds()),
        "progress": analysis.points().map(point).collect::<Value>(),
        "curves": analysis.curves().iter().map(curve).collect::<Value>(),
    })
}
