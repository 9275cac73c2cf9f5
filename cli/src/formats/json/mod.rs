//! The JSON report, for scripts. Keys may be added, but are never renamed or removed.

mod bench;
mod causal;
pub mod comparison;
mod durations;
mod memory;
mod off_cpu;
mod opencl;
mod samples;
mod trace;

use rprofd_proto::v1::{Process, finished::Reason};
use serde_json::{Value, json};

use super::{Format, Renderer};
use crate::profile::{Profile, Retention, ranks::Spread};

pub const FORMAT: Format = Format {
    name: "json",
    help: "For scripts",
    retention: Retention::TOTALS,
    check: |_| Ok(()),
    renderer: Renderer::Text(render),
};

/// Rounds to three decimals.
fn rounded(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}

fn spread(spread: Spread) -> Value {
    let Spread { min, mean, max, slowest } = spread;
    json!({"min_ns": min, "mean_ns": mean, "max_ns": max, "imbalance": rounded(spread.imbalance()), "max_rank": slowest})
}

fn render(profile: &Profile) -> String {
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
        ("causal", profile.has_collector("causal"), causal::render as fn(&Profile) -> Value),
        ("samples", profile.has_collector("sample"), samples::render),
        ("off_cpu", profile.has_collector("off_cpu"), off_cpu::render),
        ("trace", profile.has_spans(), trace::render),
        ("kokkos", profile.has_collector("kokkos"), trace::render_memory),
        ("opencl", profile.has_collector("opencl"), opencl::render),
        ("memory", profile.has_collector("memory"), memory::render),
        ("bench", profile.has_collector("bench"), bench::render),
    ];
    for (key, _, render) in parts.into_iter().filter(|&(_, ran, _)| ran) {
        report[key] = render(profile);
    }
    format!("{report:#}\n")
}
