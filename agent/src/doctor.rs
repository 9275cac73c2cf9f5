//! What this host supports, found by trying each thing.

use std::{fs, sync::Arc};

use rprofd_proto::v1::{DoctorResponse, MemoryOptions, MemorySource, doctor_response::Check};
use rprofd_shared::clock::SAMPLE_PERIOD;
use rustix::thread::{CapabilitySet, capabilities};

use crate::{
    collectors::choose_memory_source,
    error::{Error, Result},
    kernel::{self, Kernel, features},
    probes::cost::HitCost,
    process::Process,
    shadow_stack::ShadowStackHazards,
    sys::{self, bpf::UprobeProgram, perf::CpuTimer},
    target::ModuleCache,
    trust::{self, Caller},
};

fn check(name: &str, required: bool, outcome: Result<(), String>, if_passed: &str) -> Check {
    Check {
        name: name.to_owned(),
        passed: outcome.is_ok(),
        required,
        detail: outcome.err().unwrap_or_else(|| if_passed.to_owned()),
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

/// Reads the daemon's own code as it would a target's.
fn read_code(caller: Arc<Caller>) -> Result<(), String> {
    let mut modules = ModuleCache::new(caller, &[]).map_err(cause)?;
    let found = modules.scan(&Process::open(std::process::id()).map_err(cause)?).mappings.len() > 1;
    let problem =
        modules.take_warnings().pop().map_or("mapped files cannot be opened".to_owned(), |warning| warning.message);
    require(found, &format!("{problem}; rprofd needs CAP_CHECKPOINT_RESTORE, CAP_SETUID and CAP_SETGID"))
}

/// Loads every eBPF program, and attaches those that a causal recording starts with. Returns the program for uprobes, and
/// the optional tracepoints that the kernel lacks.
fn load_programs() -> Result<(UprobeProgram, Vec<&'static str>)> {
    let (mut kernel, probe_program) = Kernel::load(kernel::Demand::default())?;
    let missing_tracepoints = kernel.verify_all()?;
    kernel.attach_tracepoints(true)?;
    Ok((probe_program, missing_tracepoints))
}

fn require_features(missing: &[&str], consequence: &str) -> Result<(), String> {
    require(missing.is_empty(), &format!("this kernel lacks {}; {consequence}", missing.join(", ")))
}

/// Fails if some kinds of probe are withheld, because they could kill a program that has a shadow stack.
fn require_all_kinds_of_probe() -> Result<(), String> {
    let ShadowStackHazards { probed_calls, return_probes } = ShadowStackHazards::of_this_host();
    let fault = "this kernel was not seen to keep shadow stacks (CET) in step with probes";
    require(
        !return_probes,
        &format!("{fault}, so no call instruction is probed, nor OpenCL in a program that has one"),
    )?;
    require(!probed_calls, &format!("{fault}, so no call instruction is probed"))
}

/// The hardware source of memory samples, or why there is none.
fn memory_counters() -> Result<MemorySource, String> {
    let choice = choose_memory_source(&MemoryOptions::default()).map_err(cause)?;
    let why_not = choice.counters_problem.unwrap_or("this host has neither PEBS nor IBS".to_owned());
    require(choice.source != MemorySource::Timer, &why_not).map(|()| choice.source)
}

/// Runs every check. One of them changes the calling thread's priority, so call this on a thread of its own.
pub fn examine(caller: Arc<Caller>) -> DoctorResponse {
    let may_trace = capabilities(None).is_ok_and(|own| own.effective.contains(CapabilitySet::SYS_PTRACE));
    let programs = load_programs();
    let probing =
        |(program, _): &(UprobeProgram, _)| HitCost::measure(program).map(|_| program.has_uprobe_multi).map_err(cause);
    let probes = programs.as_ref().map_err(|_| "there is no program to attach".to_owned()).and_then(probing);
    let tracepoints =
        programs.as_ref().map_err(|_| "there is no program to attach".to_owned()).and_then(|(_, missing)| {
            require_features(missing, "faster replies to an event loop cannot be tested without those tracepoints")
        });
    let yama = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let timer = CpuTimer::open(0, SAMPLE_PERIOD).map(drop);
    let counters = memory_counters();

    let checks = vec![
        check("namespace", true, kernel::require_host_pid_namespace().map_err(cause), "rprofd sees all of the host's processes"),
        check("kernel", true, require_features(&features::missing(), "rprofd needs Linux 6.1, or a kernel with its features"), "it has the features that rprofd needs"),
        check("privilege", true, require(may_trace, "rprofd lacks CAP_SYS_PTRACE; start it as root"), "rprofd may trace other processes"),
        check("parser", true, read_code(caller), "code is read in a child that has no privilege"),
        check("files", true, trust::try_lookup().map_err(|failure| failure.to_string()), "debug files and perf maps can be looked for"),
        check("ptrace", true, require(yama.trim() != "3", "kernel.yama.ptrace_scope is 3; lower it and reboot"), "Yama does not forbid it"),
        check("eBPF", true, programs.map(drop).map_err(cause), "every program passes the verifier"),
        check("sockets", false, tracepoints, "replies to an event loop can be timed"),
        check("uprobes", true, probes.clone().map(drop).map_err(|cause| format!("{cause}; on a kernel without uprobe_multi, rprofd may need CAP_SYS_ADMIN")), "a probe can be attached"),
        check(
            "batches",
            false,
            require(probes == Ok(true), "this kernel lacks a working uprobe_multi, so probes go in and out one by one, which is slow if there are hundreds"),
            "probes go in and out many at once",
        ),
        check("CET", false, require_all_kinds_of_probe(), "no probe can upset a shadow stack"),
        check(
            "sampling",
            true,
            timer.map_err(|error| format!("perf events are refused: {error}; give rprofd CAP_PERFMON, or CAP_SYS_ADMIN if kernel.perf_event_paranoid is 3, and allow perf_event_open in its sandbox")),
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
            counters.clone().map(drop).map_err(|why| format!("{why}; --memory gives no latencies, and nothing else needs them")),
            &format!("--memory uses {}", counters.unwrap_or_default().name()),
        ),
    ];
    DoctorResponse { checks }
}
