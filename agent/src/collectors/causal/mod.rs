//! Causal profiling: makes one piece of code at a time virtually faster, and measures what that does to progress.
//!
//! The [`lab`] can run an experiment on any candidate in the [`atlas`]. Two collectors drive it: [`paced`] bounds
//! experiments by visits of progress points, and [`end_to_end`] by whole runs of a program.

mod activity;
mod atlas;
mod budget;
mod end_to_end;
mod lab;
mod paced;
mod point;
mod points;
mod roster;
mod scope;
mod script;
mod spins;
mod tap;
mod watch;
mod window;

use rprofd_proto::v1::RecordRequest;

use self::{end_to_end::EndToEnd, lab::Lab, paced::Paced};
use super::{Collector, MAX_LISTED, MILLISECOND, SECOND, require_some};
use crate::{
    error::{Error, Result},
    recording::Context,
};

pub fn for_request(request: &RecordRequest, context: &mut Context) -> Result<Option<Box<dyn Collector>>> {
    let Some(options) = &request.causal else { return Ok(None) };
    let points = options.progress.len() + options.latency.len();
    let by_runs = options.end_to_end_runs > 0;
    let rules = [
        (
            points.max(options.select.len()).max(options.speedups.len()) <= MAX_LISTED,
            "give at most 100 points, 100 selections and 100 speedups",
        ),
        (options.speedups.iter().all(|&speedup| speedup <= 100), "a speedup is a percentage up to 100"),
        (options.speedups.iter().max() != Some(&0), "give a speedup above 0; baselines are always run"),
        ((0.0..=100.0).contains(&options.max_slowdown), "the slowdown is a percentage from 0 to 100"),
        (
            options.max_pause_ns == 0 || (MILLISECOND..=10 * SECOND).contains(&options.max_pause_ns),
            "the longest pause is from 1ms to 10s",
        ),
        (!by_runs || !options.scripted, "a script cannot steer experiments end to end"),
        (!by_runs || (request.launching && request.children), "only a launched command can be profiled end to end"),
        (
            !by_runs
                || (points == 0 && options.wait_ns == 0 && options.max_slowdown == 0.0 && request.between.is_none()),
            "end to end, each whole run is one experiment, so points, a wait and a limit on slowdown do not apply",
        ),
    ];
    if let Some((_, rule)) = rules.into_iter().find(|(holds, _)| !holds) {
        return Err(Error::Invalid(rule.to_owned()));
    }
    let mut lab = Lab::new(options, context)?;
    lab.atlas.select_labels(&mut context.kernel, request.kokkos.is_some())?;
    Ok(Some(if by_runs {
        Box::new(EndToEnd::new(lab, options.end_to_end_runs, context))
    } else {
        Box::new(Paced::new(lab, options, request.duration_ns == 0, context)?)
    }))
}
