//! The `off_cpu` object of the JSON report.

use rprofd_proto::v1::off_cpu::WakerKind;
use serde_json::{Map, Value, json};

use super::durations::with_histogram;
use crate::profile::{Profile, off_cpu::Summary};

fn wait(row: &Summary) -> Value {
    let text = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    let waker_kind = match row.wait.waker() {
        WakerKind::None => None,
        WakerKind::Thread => Some("thread"),
        WakerKind::Process => Some("process"),
        WakerKind::Timer => Some("timer"),
        WakerKind::Device => Some("device"),
    };
    let object = json!({
        "function": row.function,
        "module": row.module,
        "cause": row.wait.cause().name(),
        "syscall": text(&row.wait.syscall),
        "object": text(&row.wait.object),
        "peer_is_client": row.wait.peer_is_client,
        "waker": row.waker,
        "waker_kind": waker_kind,
        "idle": row.wait.idle,
        "count": row.sum.count,
        "total_ns": row.sum.total_ns,
        "unfinished_ns": row.unfinished_ns,
        "callers": row.callers.heaviest().0,
        "callers_ns": row.callers.heaviest().1,
        "waker_callers": row.waker_callers.heaviest().0,
    });
    with_histogram(object, &row.histogram)
}

pub fn render(profile: &Profile) -> Value {
    let off_cpu = &profile.off_cpu;
    let causes: Map<String, Value> =
        off_cpu.time_by_cause().into_iter().map(|(cause, ns)| (cause.name(), ns.into())).collect();
    json!({
        "total_ns": off_cpu.sum(|_| true).total_ns,
        "idle_ns": off_cpu.sum(|wait| wait.idle).total_ns,
        "causes": causes,
        "off_timeline": off_cpu.off_timeline(),
        "waits": off_cpu.summaries().iter().map(wait).collect::<Value>(),
    })
}
