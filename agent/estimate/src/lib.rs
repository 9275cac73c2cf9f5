//! The statistics of causal profiling: from the records of a profile to gains with confidence intervals, and from those
//! gains to the choice of the next experiment. The crate does no I/O, so the daemon and the reports run the same code
//! over the same records.
//!
//! # Terms
//!
//! - A *candidate* is code that can be virtually sped up, and a *speedup* is by how many percent. A [`Trial`] is a
//!   candidate with a speedup.
//! - An *experiment* applies one trial for a short time. A *baseline* is an experiment with a speedup of zero.
//! - A *progress point* is a place in the program whose *visits* count its work.
//! - *Virtual time* is real time less the delays that the profiler has inserted.
//! - The *cost* of a unit of progress is the virtual time per visit or, at a latency point, the mean latency.
//! - A *gain* is the fraction by which a trial lowers that cost. The public types give it in percent.
//! - The *inserted delay fraction* of an experiment is the time that the speedup takes off the candidate, divided by
//!   the time that the same work takes in a baseline. It equals the gain of code that is wholly on the critical path.
//!
//! # From an `Experiment` record to a point on a curve
//!
//! 1. [`Analysis::add`] takes the records in order. An `Experiment` record has one `Measurement` for each progress
//!    point: the visits, and the real and virtual time that they took. Each progress point is analysed by itself.
//! 2. The module `pairing` keeps a measurement until the next baseline has arrived. It then divides the measurement's
//!    cost by the mean cost of the baselines before and after it, which cancels drift. One less that ratio is the
//!    experiment's gain, and is stored as an `Observation` of the experiment's trial.
//! 3. The module `interval` combines all the observations of one trial into an [`Estimate`]: their mean, with outliers
//!    clipped, and a 95% interval. The module `validity` widens the interval if the `Activity` records show that the
//!    recording was disturbed. **The trial's speedup and this estimate are one point on a curve.**
//! 4. [`Analysis::curves`] gathers the points of one candidate at one progress point into a [`Curve`], and ranks the
//!    curves. [`Curve::verdict`] says whether the candidate is worth optimising, by the `trend` of the whole curve.
//!    Where that is in doubt, [`Analysis::more_data`] says how much longer to record.
//!
//! Where the requests of a latency point are matched, the module `tail` also gives the gain in their 99th percentile.
//!
//! A profile that Coz has written has no baselines beside its experiments. For such a profile the module `pooled`
//! replaces steps 2 and 3.
//!
//! # During a recording
//!
//! [`Planner`] reads the estimates so far, chooses the next trial, and tells when more experiments would not change the
//! ranking. [`point_choice`] picks a progress point for a program that names none, and [`cross_check`] compares that
//! point with a second one.

mod analysis;
pub mod cross_check;
mod curve;
mod estimate;
mod histogram;
mod interval;
mod method_error;
mod more_data;
mod pairing;
mod planner;
pub mod point_choice;
mod pooled;
mod settling;
#[cfg(test)]
mod simulation;
mod statistics;
mod steady_state;
mod tail;
mod trend;
mod validity;

pub use analysis::Analysis;
pub use curve::{Curve, Verdict};
pub use estimate::Estimate;
pub use histogram::Histogram;
pub use more_data::MoreData;
pub use planner::{Planner, Trial};
pub use tail::Latencies;
