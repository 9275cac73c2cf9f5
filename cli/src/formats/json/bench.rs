//! The `bench` object of the JSON report.

use serde_json::{Value, json};

use super::rounded;
use crate::profile::{
    Profile,
    bench::{BenchItem, RunStatistics},
};

fn statistics(RunStatistics { median, deviation, min, max }: RunStatistics) -> Value {
    json!({"median_ns": rounded(median), "rsd": deviation.map(rounded), "min_ns": min as u64, "max_ns": max as u64})
}

pub fn render(profile: &Profile) -> Value {
    let item = |BenchItem { category, name, count, ns }| {
        let mut value = statistics(ns);
        value["name"] = json!(name);
        value["kind"] = json!(category.key);
        value["count"] = json!(count.map(rounded));
        value
    };
    let runs = &profile.runs;
    json!({
        "runs": runs.durations.len(),
        "dry_runs": runs.dry,
        "duration": runs.duration().map(statistics),
        "durations_ns": runs.durations.values().collect::<Vec<_>>(),
        "items": profile.bench_items().into_iter().map(item).collect::<Value>(),
    })
}
