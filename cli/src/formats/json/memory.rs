//! The `memory` object of the JSON report.

use rprofd_proto::v1::memory::Object;
use serde_json::{Map, Value, json};

use super::rounded;
use crate::profile::{
    Profile,
    memory::{SampleTotals, SourceLocation, level_name},
    sharing::CacheLine,
};

/// Adds `totals` to the JSON object `value`. The keys for page faults, latency and levels appear only if those were measured.
fn with_totals(mut value: Value, totals: &SampleTotals) -> Value {
    value["samples"] = json!(totals.samples);
    value["writes"] = json!(totals.writes);
    if totals.in_page_faults > 0 {
        value["in_page_faults"] = json!(totals.in_page_faults);
    }
    if let Some(cycles) = totals.mean_latency() {
        value["mean_latency_cycles"] = json!(rounded(cycles));
    }
    if !totals.levels.is_empty() {
        value["levels"] = totals.levels.iter().map(|(&level, &count)| (level_name(level), count)).collect();
    }
    value
}

fn location_object(SourceLocation { file, line, function, module }: SourceLocation) -> Value {
    json!({"file": file, "line": line, "function": function, "module": module})
}

pub fn render(profile: &Profile) -> Value {
    let memory = &profile.memory;
    let lines = |object: Option<&Object>| {
        memory
            .by_line(object)
            .into_iter()
            .map(|(location, totals)| with_totals(location_object(location), &totals))
            .collect::<Value>()
    };
    let object = |(object, totals): (&Object, SampleTotals)| {
        let Object { name, kind, site, element, element_bytes, dimensions, bytes, .. } = object;
        let described = json!({
            "name": name, "kind": kind, "site": site, "element": element, "element_bytes": element_bytes,
            "dimensions": dimensions, "bytes": bytes,
        });
        let mut value = with_totals(described, &totals);
        value["lines"] = lines(Some(object));
        value
    };
    let counts = |all: Vec<(&str, SampleTotals)>| {
        all.into_iter().map(|(name, totals)| (name.to_owned(), json!(totals.samples))).collect::<Map<_, _>>()
    };
    let thread = |((pid, tid), totals): (_, SampleTotals)| {
        with_totals(json!({"pid": pid, "tid": tid, "objects": counts(memory.objects_of_thread((pid, tid)))}), &totals)
    };
    let shared = |(address, line): (u64, &CacheLine)| {
        let writer = |(tid, mask): (&u32, &u64)| json!({"tid": tid, "first_byte": mask.trailing_zeros(), "last_byte": mask.ilog2()});
        json!({
            "kind": if line.is_false_sharing() { "false" } else { "true" },
            "object": memory.objects[line.object as usize].name,
            "offset": line.offset,
            "address": address,
            "writes": line.writes,
            "threads": line.bytes.iter().map(writer).collect::<Value>(),
            "lines": line.codes.iter().map(|&code| location_object(SourceLocation::of(&memory.codes[code as usize]))).collect::<Value>(),
        })
    };
    json!({
        "source": memory.source(),
        "samples": memory.total(),
        "unresolved": memory.unresolved().iter().map(|(_, totals)| totals.samples).sum::<u64>(),
        "without_access": memory.without_access(),
        "obstacles": counts(memory.unresolved()),
        "objects": memory.by_object().into_iter().map(object).collect::<Value>(),
        "lines": lines(None),
        "threads": memory.by_thread().into_iter().map(thread).collect::<Value>(),
        "sharing": memory.sharing.lines().into_iter().map(shared).collect::<Value>(),
    })
}
