//! Causal profiling: makes one candidate at a time virtually faster, and measures what that does to progress.
//!
//! # From a sample to a pause to a point on a curve
//!
//! 1. **Samples find the candidates.** A timer samples each thread about once in every millisecond of its CPU time.
//!    The [`candidate_index`] maps the sample's stack to the [`candidate`]s that it counts for, and [`activity`] adds up
//!    the CPU time of each. [`attribution`] does the same for waits, which are candidates too.
//! 2. **An experiment starts.** [`pacing`] decides when, the [`baseline_schedule`] decides whether it is a baseline, and
//!    otherwise the [planner](rprofd_estimate::Planner) or a [`script`] picks a candidate and a speedup. The [`runner`]
//!    hands the candidate's addresses to the [virtual clock](crate::virtual_clock), as a
//!    [selection table](rprofd_shared::selection).
//! 3. **A sample becomes a pause.** When the eBPF sampler finds a thread in the selected code, it credits the thread's
//!    [local delay](rprofd_shared::clock) with the speedup's share of the sample, which raises the global delay. Every
//!    other thread now has pending delay, and the [tracer](crate::tracer) keeps it stopped for that long. Relative to
//!    the other threads, the selected code has run faster.
//! 4. **Progress is measured in virtual time,** which is the real time less the visiting thread's local delay. A
//!    [`measurement`] counts the visits of each [progress point](progress_points) between two boundary visits. If the
//!    program has no progress point, [`discovery`] picks a USDT probe or a function to serve as one.
//! 5. **The measurement becomes a point on a curve.** The runner publishes an `Experiment` record. The
//!    [analysis](rprofd_estimate::Analysis) compares its virtual time per visit with that of the baselines on either
//!    side. The mean gain of all experiments with one candidate and one speedup is one point on that candidate's curve.
//!
//! Two collectors drive the runner. [`by_progress`] bounds experiments by visits of progress points, as above, and
//! [`end_to_end`] bounds them by whole runs of a program.
//!
//! The decisions in [`pacing`], [`baseline_schedule`], [`measurement`] and [`discovery`] read no clock and touch no
//! kernel. They are given the time, and act through a trait or a returned command, so tests can simulate a program.

mod activity;
mod attribution;
mod baseline_schedule;
mod by_progress;
mod call_sites;
mod candidate;
mod candidate_index;
mod candidate_registry;
mod code_ranges;
mod discovery;
mod end_to_end;
mod in_process_counter;
mod kernels;
mod lock_holders;
mod measurement;
mod offered;
mod pacing;
mod part;
mod probe_addresses;
mod progress_point;
mod progress_points;
mod request_times;
mod resources;
mod runner;
mod scope;
mod script;
mod slowdown_budget;
mod spin_loops;
mod step_kernel;

use rprofd_proto::v1::{CausalOptions, RecordRequest};

use self::{by_progress::ByProgress, end_to_end::EndToEnd, runner::ExperimentRunner};
use crate::{
    collector::{Collector, CollectorType, MAX_LISTED, Setup},
    error::{Error, Result},
};

pub const TYPE: CollectorType = CollectorType { named_code, ..CollectorType::new(build) };

const SAMPLE_JITTER_PERCENT: u64 = 10;

fn named_code(request: &RecordRequest) -> Vec<&str> {
    let Some(options) = &request.causal else { return Vec::new() };
    let latency = options.latency.iter().flat_map(|pair| [&pair.begin, &pair.end]).filter(|name| !name.is_empty());
    options.progress.iter().chain(latency).chain(&options.select).map(String::as_str).collect()
}

fn build(setup: &mut Setup) -> Result<Option<Box<dyn Collector>>> {
    let request = setup.request;
    let Some(options) = &request.causal else { return Ok(None) };
    validate(request, options)?;
    setup.needs.stacks = true;
    setup.needs.sample_jitter_percent = SAMPLE_JITTER_PERCENT;
    if options.max_pause_ns != 0 {
        setup.needs.max_pause_ns = options.max_pause_ns;
    }
    setup.needs.start_delay_ns = options.wait_ns;
    let runner = ExperimentRunner::new(setup, options)?;
    Ok(Some(if options.end_to_end_runs > 0 {
        // A whole run is too long an experiment to learn from it that threads pause too late.
        setup.require_syscall_hook();
        Box::new(EndToEnd::new(runner, options.end_to_end_runs, setup.sink))
    } else {
        Box::new(ByProgress::new(runner, setup, options)?)
    }))
}

fn validate(request: &RecordRequest, options: &CausalOptions) -> Result<()> {
    let points = options.progress.len() + options.latency.len();
    let is_end_to_end = options.end_to_end_runs > 0;
    let rules = [
        (
            points.max(options.select.len()).max(options.speedups.len()) <= MAX_LISTED,
            "give at most 100 points, 100 selections and 100 speedups",
        ),
        (options.speedups.iter().all(|&speedup| speedup <= 100), "a speedup is a percentage up to 100"),
        (options.speedups.iter().max() != Some(&0), "give a speedup above 0; baselines are always run"),
        ((0.0..=100.0).contains(&options.max_slowdown), "the slowdown is a percentage from 0 to 100"),
        (!is_end_to_end || !options.scripted, "a script cannot steer experiments end to end"),
        (
            !is_end_to_end || (request.launching && request.children),
            "only a launched command can be profiled end to end",
        ),
        (
            !is_end_to_end
                || (points == 0 && options.wait_ns == 0 && options.max_slowdown == 0.0 && request.between.is_none()),
            "end to end, each whole run is one experiment, so points, a wait and a limit on slowdown do not apply",
        ),
    ];
    match rules.into_iter().find(|(holds, _)| !holds) {
        Some((_, rule)) => Err(Error::Invalid(rule.to_owned())),
        None => Ok(()),
    }
}
