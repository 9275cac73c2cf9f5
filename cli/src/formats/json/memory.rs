//! The key `memory`.

use rprofd_proto::v1::memory::Object;
use serde_json::{Map, Value, json};

use super::rounded;
use crate::profile::{
    Profile,
    memory::{Position, Tally, level_name},
    sharing::Line,
};

/// Latency and levels appear only where they were measured.
fn with_tally(mut value: Value, tally: &Tally) -> Value {
    (value["samples"], value["writes"]) = (json!(tally.samples), json!(tally.writes));
    if let Some(cycles) = tally.mean_latency() {
        value["mean_latency_cycles"] = json!(rounded(cycles));
    }
    if !tally.levels.is_empty() {
        value["levels"] = tally.levels.iter().map(|(&level, &count)| (level_name(level), count)).collect();
    }
    value
}

fn position(Position { file, line, function, module }: Position) -> Value {
    json!({"file": file, "line": line, "function": function, "module": module})
}

pub fn render(profile: &Profile) -> Value {
    let memory = &profile.memory;
    let lines = |object: Option<&Object>| {
        memory.by_line(object).into_iter().map(|(place, tally)| with_tally(position(place), &tally)).collect::<Value>()
    };
    let object = |(object, tally): (&Object, Tally)| {
        let Object { name, kind, site, element, element_bytes, dimensions, bytes, .. } = object;
        let described = json!({
            "name": name, "kind": kind, "site": site, "element": element, "element_bytes": element_bytes,
            "dimensions": dimensions, "bytes": bytes,
        });
        let mut value = with_tally(described, &tally);
        value["lines"] = lines(Some(object));
        value
    };
    let counts = |all: Vec<(&str, Tally)>| {
        all.into_iter().map(|(name, tally)| (name.to_owned(), json!(tally.samples))).collect::<Map<_, _>>()
    };
    let thread = |((pid, tid), tally): (_, Tally)| {
        with_tally(json!({"pid": pid, "tid": tid, "objects": counts(memory.objects_of_thread((pid, tid)))}), &tally)
    };
    let shared = |(address, line): (u64, &Line)| {
        let writer = |(tid, mask): (&u32, &u64)| json!({"tid": tid, "first_byte": mask.trailing_zeros(), "last_byte": mask.ilog2()});
        json!({
            "kind": if line.is_false() { "false" } else { "true" },
            "object": memory.objects[line.object as usize].name,
            "offset": line.offset,
            "address": address,
            "writes": line.writes,
            "threads": line.bytes.iter().map(writer).collect::<Value>(),
            "lines": line.codes.iter().map(|&code| position(Position::of(&memory.codes[code as usize]))).collect::<Value>(),
        })
    };
    json!({
        "source": memory.source(),
        "samples": memory.total(),
        "unresolved": memory.unresolved().iter().map(|(_, tally)| tally.samples).sum::<u64>(),
        "obstacles": counts(memory.unresolved()),
        "objects": memory.by_object().into_iter().map(object).collect::<Value>(),
        "lines": lines(None),
        "threads": memory.by_thread().into_iter().map(thread).collect::<Value>(),
        "sharing": memory.sharing.lines().into_iter().map(shared).collect::<Value>(),
    })
}
