//! The `samples` object of the JSON report.

use serde_json::{Value, json};

use super::{rounded, spread};
use crate::profile::{Profile, samples::Summary};

pub fn render(profile: &Profile) -> Value {
    let (samples, ranks) = (&profile.samples, profile.ranks());
    let function = |Summary { name, module, self_samples, total, cpu_ns_by_pid, named_caller }| json!({"name": name, "module": module, "named_caller": named_caller, "self": self_samples, "total": total, "ranks": ranks.spread(cpu_ns_by_pid).map(spread)});
    json!({
        "total": samples.total(),
        "cpu_ns": samples.cpu_ns(),
        "whole_stacks": samples.whole_stacks().map(rounded),
        "functions": samples.summaries().into_iter().map(function).collect::<Value>(),
    })
}
