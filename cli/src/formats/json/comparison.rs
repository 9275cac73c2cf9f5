//! The JSON output of `rprofctl compare`.

use serde_json::{Value, json};

use super::{durations::with_percentiles, rounded};
use crate::comparison::{Change, Comparison, PredictionCheck};

pub fn render(comparison: &Comparison) -> String {
    let change = |change: &Change| {
        let [before, after] = change.percentiles.map(|percentiles| with_percentiles(json!({}), percentiles));
        json!({
            "kind": change.category.key, "name": change.name, "before_ns": rounded(change.before_ns), "after_ns": rounded(change.after_ns),
            "change": rounded(change.percent()), "margin": change.margin().map(rounded), "stands_out": change.stands_out,
            "before": before, "after": after,
        })
    };
    let prediction = |PredictionCheck { code, point, speedup, predicted, obtained }: &PredictionCheck| {
        let [speedup, gain, low, high, obtained] =
            [*speedup, predicted.gain, predicted.low, predicted.high, *obtained].map(rounded);
        json!({"code": code, "point": point, "speedup": speedup, "predicted": gain, "low": low, "high": high, "obtained": obtained})
    };
    let report = json!({
        "version": 1,
        "overall": comparison.overall.iter().map(change).collect::<Value>(),
        "missing": comparison.missing.iter().map(|(category, name)| json!({"kind": category.key, "name": name})).collect::<Value>(),
        "parts": comparison.parts.iter().map(change).collect::<Value>(),
        "predictions": comparison.predictions.iter().map(prediction).collect::<Value>(),
    });
    format!("{report:#}\n")
}
