//! The pure half of causal profiling: from records to gains with intervals, and from those to the next experiment.
//! The daemon and the reports run the same code over the same records.

mod analysis;
mod curve;
mod doubts;
mod interval;
mod pairing;
mod planner;
pub mod point_choice;
mod pooled;
#[cfg(test)]
mod simulation;

pub use analysis::Analysis;
pub use curve::{Curve, Verdict};
pub use interval::Estimate;
pub use planner::{Planner, Trial};
