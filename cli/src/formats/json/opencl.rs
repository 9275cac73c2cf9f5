//! The `opencl` object of the JSON report.

use rprofd_proto::v1::open_cl::{Calls, Queue};
use serde_json::{Map, Value, json};

use super::durations::{with_histogram, with_percentiles};
use crate::profile::{
    Profile,
    opencl::{Command, CommandStatistics, call_histogram, error_count, mean_ns},
    opencl_status,
};

fn call((name, calls): (&str, &Calls)) -> Value {
    let statuses: Map<_, _> =
        calls.errors.iter().map(|(&status, count)| (opencl_status::name(status), json!(count))).collect();
    let object = json!({
        "name": name,
        "count": calls.count,
        "total_ns": calls.total_ns,
        "mean_ns": mean_ns(calls).unwrap_or(0),
        "min_ns": calls.min_ns,
        "max_ns": calls.max_ns,
        "errors": error_count(calls),
        "statuses": statuses,
    });
    with_histogram(object, &call_histogram(calls))
}

fn commands(name: &str, command_type: &str, statistics: &CommandStatistics) -> Value {
    let object = json!({
        "name": name,
        "type": command_type,
        "count": statistics.count,
        "total_ns": statistics.total_ns,
        "median_ns": statistics.median_ns(),
        "min_ns": statistics.min_ns,
        "max_ns": statistics.max_ns,
        "queued_ns": statistics.queued_ns,
        "bytes": statistics.bytes,
        "bytes_per_second": statistics.bytes_per_second().map(f64::round),
    });
    with_percentiles(with_histogram(object, &statistics.histogram()), Some(statistics.percentiles()))
}

pub fn render(profile: &Profile) -> Value {
    let opencl = &profile.opencl;
    let device_times = opencl.activity.times().map(|(name, ns)| (name.replace(' ', "_") + "_ns", json!(ns)));
    let queue = |queue: &Queue| json!({"id": queue.id + 1, "pid": queue.pid, "device": queue.device, "out_of_order": queue.out_of_order});
    let item = |&Command { name, queue, start_ns, duration_ns, queued_ns, bytes, .. }| {
        let name = &opencl.names[name as usize];
        json!({
            "name": name.name, "type": name.command_type, "queue": queue + 1,
            "start_ns": start_ns, "duration_ns": duration_ns, "queued_ns": queued_ns, "bytes": bytes,
        })
    };
    let mut value = json!({
        "calls": opencl.calls().into_iter().map(call).collect::<Value>(),
        "commands": opencl.commands().into_iter().map(|(name, statistics)| commands(&name.name, &name.command_type, statistics)).collect::<Value>(),
        "types": opencl.by_type.iter().map(|(name, statistics)| commands(name, name, statistics)).collect::<Value>(),
        "summary": (opencl.command_count() > 0).then(|| Map::from_iter(device_times)),
        "queues": opencl.queues.iter().map(queue).collect::<Value>(),
        "failed": opencl.failed,
        "unfinished": opencl.unfinished,
    });
    if opencl.options.trace_queue {
        value["items"] = opencl.commands_by_start().into_iter().map(item).collect();
    }
    value
}
