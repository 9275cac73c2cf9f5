//! What this host supports, found by trying each thing.

use std::fs;

use rprofd_proto::v1::{DoctorResponse, MemoryOptions, MemorySource, doctor_response::Check};
use rprofd_shared::clock::SAMPLE_PERIOD;

use crate::{
    collectors::choose_memory_source,
    error::Error,
    kernel,
    sys::{self, perf::CpuTimer},
};

const CAP_SYS_PTRACE: u32 = 19;
const CAP_SYS_ADMIN: u32 = 21;

fn check(name: &str, required: bool, outcome: Result<(), String>, fine: &str) -> Check {
    Check {
        name: name.to_owned(),
        passed: outcome.is_ok(),
        required,
        detail: outcome.err().unwrap_or_else(|| fine.to_owned()),
    }
}

fn cause(error: Error) -> String {
    match error {
        Error::Host { action, cause } => format!("cannot {action}: {}", cause.lines().next().unwrap_or_default()),
        other => other.to_string(),
    }
}

fn require(holds: bool, otherwise: &str) -> Result<(), String> {
    holds.then_some(()).ok_or_else(|| otherwise.to_owned())
}

/// Changes the calling thread's priority, so it needs a thread of its own.
pub fn examine() -> DoctorResponse {
    let capabilities =
        procfs::process::Process::myself().and_then(|own| own.status()).map_or(0, |status| status.capeff);
    let holds = |capability: u32| capabilities >> capability & 1 != 0;
    let yama = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let translation = fs::File::open("/proc/self/ns/pid")
        .and_then(|namespace| sys::pid_from_namespace(namespace, std::process::id()));
    let timer = CpuTimer::open(0, SAMPLE_PERIOD).map(drop);
    let memory_source =
        choose_memory_source(&MemoryOptions::default()).map_or(MemorySource::Timer, |(source, _)| source);

    let checks = vec![
        check("kernel", true, translation.map(drop).map_err(|error| format!("{error}; upgrade to Linux 6.11 or later")), "recent enough"),
        check("namespace", true, kernel::require_host_pid_namespace().map_err(cause), "rprofd sees all of the host's processes"),
        check(
            "privilege",
            true,
            require(holds(CAP_SYS_PTRACE) && holds(CAP_SYS_ADMIN), "rprofd lacks CAP_SYS_PTRACE or CAP_SYS_ADMIN; start it as root"),
            "rprofd may trace other processes and read their code",
        ),
        check("ptrace", true, require(yama.trim() != "3", "kernel.yama.ptrace_scope is 3; lower it and reboot"), "Yama does not forbid it"),
        check("eBPF", true, kernel::load().map(drop).map_err(cause), "the programs load and attach"),
        check(
            "sampling",
            true,
            timer.map_err(|error| format!("perf events are refused: {error}; give rprofd CAP_PERFMON, and allow perf_event_open in its sandbox")),
            "by a timer on each thread's CPU time",
        ),
        check(
            "real-time",
            false,
            sys::thread::set_real_time(true).map_err(|error| format!("{error}; pauses will end late unless rprofd gets CAP_SYS_NICE")),
            "pauses end on time",
        ),
        check(
            "counters",
            false,
            require(memory_source != MemorySource::Timer, "this host has neither PEBS nor IBS, so --memory gives no latencies; nothing else needs them"),
            &format!("--memory uses {}", memory_source.name()),
        ),
    ];
    DoctorResponse { checks }
}
