//! The report for scripts. Keys are only ever added.

mod bench;
mod causal;
pub mod comparison;
mod memory;
mod opencl;
mod samples;
mod trace;

use rprofd_proto::v1::{Process, finished::Reason};
use serde_json::{Value, json};

use crate::profile::{Profile, ranks::Spread};

fn rounded(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}

fn spread(spread: Spread) -> Value {
    let Spread { min, mean, max, slowest } = spread;
    json!({"min_ns": min, "mean_ns": mean, "max_ns": max, "imbalance": rounded(spread.imbalance()), "max_rank": slowest})
}

pub fn render(profile: &Profile) -> String {
    let ended = match profile.ending {
        Some(Reason::Stopped) => "stopped",
        Some(Reason::Duration) => "duration",
        Some(Reason::TargetsExited) => "targets_exited",
        Some(Reason::Settled) => "settled",
        None => "cut_short",
    };
    let process = |process: &Process| {
        let host = Some(&process.host).filter(|host| !host.is_empty());
        json!({"pid": process.pid, "command": process.command, "rank": process.rank, "host": host})
    };
    let mut report = json!({
        "version": 1,
        "started": rounded(profile.started_unix_ns as f64 / 1e9),
        "seconds": rounded(profile.elapsed_ns as f64 / 1e9),
        "ended": ended,
        "processes": profile.processes.iter().map(process).collect::<Value>(),
        "warnings": profile.warnings().iter().map(|warning| json!({"kind": warning.kind, "message": warning.message})).collect::<Value>(),
        "lost": profile.lost,
    });
    let parts = [
        ("causal", profile.has("causal"), causal::render as fn(&Profile) -> Value),
        ("samples", profile.has("sample"), samples::render),
        ("trace", profile.has_spans(), trace::render),
        ("kokkos", profile.has("kokkos"), trace::render_memory),
        ("opencl", profile.has("opencl"), opencl::render),
        ("memory", profile.has("memory"), memory::render),
        ("bench", profile.has("bench"), bench::render),
    ];
    for (key, _, render) in parts.into_iter().filter(|&(_, ran, _)| ran) {
        report[key] = render(profile);
    }
    format!("{report:#}\n")
}
