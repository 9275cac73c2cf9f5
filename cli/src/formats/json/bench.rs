//! The key `bench`.

use serde_json::{Value, json};

use super::rounded;
use crate::profile::{
    Profile,
    bench::{Figure, Item},
};

fn figure(Figure { median, deviation, min, max }: Figure) -> Value {
    json!({"median_ns": rounded(median), "rsd": deviation.map(rounded), "min_ns": min as u64, "max_ns": max as u64})
}

pub fn render(profile: &Profile) -> Value {
    let item = |Item { kind, name, count, ns }| {
        let mut value = figure(ns);
        (value["name"], value["kind"], value["count"]) = (json!(name), json!(kind), json!(count.map(rounded)));
        value
    };
    let runs = &profile.runs;
    json!({
        "runs": runs.durations.len(),
        "dry_runs": runs.dry,
        "duration": runs.duration().map(figure),
        "durations_ns": runs.durations.values().collect::<Vec<_>>(),
        "items": profile.bench_items().into_iter().map(item).collect::<Value>(),
    })
}
