//! The `samples` object of the JSON report.

use serde_json::{Value, json};

use super::spread;
use crate::profile::{Profile, samples::Summary};

pub fn render(profile: &Profile) -> Value {
    let (samples, ranks) = (&profile.samples, profile.ranks());
    let function = |Summary { name, module, self_samples, total, cpu_ns_by_pid }| json!({"name": name, "module": module, "self": self_samples, "total": total, "ranks": ranks.spread(cpu_ns_by_pid).map(spread)});
    json!({
        "total": samples.total(),
        "cpu_ns": samples.cpu_ns(),
        "functions": samples.summaries().into_iter().map(function).collect::<Value>(),
    })
}
