//! What `compare` gives scripts.

use serde_json::{Value, json};

use super::rounded;
use crate::comparison::{Change, Comparison, Outcome};

pub fn render(comparison: &Comparison) -> String {
    let change = |one: &Change| {
        json!({
            "kind": one.kind, "name": one.name, "before_ns": rounded(one.before_ns), "after_ns": rounded(one.after_ns),
            "change": rounded(one.percent()), "margin": one.margin.map(rounded),
        })
    };
    let outcome = |Outcome { code, point, speedup, predicted, obtained }: &Outcome| {
        let [speedup, gain, low, high, obtained] =
            [*speedup, predicted.gain, predicted.low, predicted.high, *obtained].map(rounded);
        json!({"code": code, "point": point, "speedup": speedup, "predicted": gain, "low": low, "high": high, "obtained": obtained})
    };
    let report = json!({
        "version": 1,
        "overall": comparison.overall.iter().map(change).collect::<Value>(),
        "missing": comparison.missing.iter().map(|(kind, name)| json!({"kind": kind, "name": name})).collect::<Value>(),
        "parts": comparison.parts.iter().map(change).collect::<Value>(),
        "predictions": comparison.outcomes.iter().map(outcome).collect::<Value>(),
    });
    format!("{report:#}\n")
}
