//! The errors of the predictions and how often their intervals hold, for each group of programs.

use statrs::statistics::Statistics;

use super::{Group, Outcome, Prediction};
use crate::bench::{heading, median};

impl Prediction {
    fn signed_error(&self) -> f64 {
        self.ours.gain - self.truth
    }

    fn half_width(&self) -> f64 {
        (self.ours.high - self.ours.low) / 2.0
    }

    /// Whether the interval contains the truth, once the truth's own interval is added in quadrature.
    fn holds(&self) -> bool {
        self.signed_error().abs() <= self.half_width().hypot(self.truth_half_width)
    }

    fn has_no_effect(&self) -> bool {
        self.truth.abs() <= self.truth_half_width.clamp(1.0, 3.0)
    }
}

fn share(of: &[&Prediction], holds: impl Fn(&Prediction) -> bool) -> String {
    format!("{} of {}", of.iter().filter(|one| holds(one)).count(), of.len())
}

fn mean_and_worst(errors: &[f64]) -> String {
    if errors.is_empty() { "-".to_owned() } else { format!("{:.1}; {:.1}", errors.mean(), errors.max()) }
}

fn print_row(title: &str, outcomes: Vec<&Outcome>) {
    let all: Vec<&Prediction> = outcomes.iter().flat_map(|outcome| &outcome.predictions).collect();
    if all.is_empty() {
        return;
    }
    let errors: Vec<f64> = all.iter().map(|one| one.signed_error().abs()).collect();
    let coz_errors: Vec<f64> = all.iter().filter_map(|one| one.coz).map(|(gain, truth)| (gain - truth).abs()).collect();
    let idle: Vec<&Prediction> = all.iter().copied().filter(|one| one.has_no_effect()).collect();
    println!(
        "| {title} | {} | {:+.1} | {} | {:.1} | {} | {} of {} | {} in {} |",
        mean_and_worst(&errors),
        all.iter().map(|one| one.signed_error()).mean(),
        share(&all, Prediction::holds),
        median(all.iter().map(|one| one.half_width())),
        share(&idle, |one| one.ours.low > 0.0),
        outcomes.iter().filter(|outcome| !outcome.flags.is_empty()).count(),
        outcomes.len(),
        mean_and_worst(&coz_errors),
        coz_errors.len(),
    );
}

pub fn print(outcomes: &[Outcome]) {
    heading(&[
        "Programs",
        "Error: mean; worst",
        "Mean signed error",
        "Intervals that hold",
        "Median half-width",
        "False gains",
        "Flagged",
        "Coz's error",
    ]);
    for group in Group::ALL {
        print_row(group.name(), outcomes.iter().filter(|outcome| outcome.group == group).collect());
    }
    print_row("held out", outcomes.iter().filter(|outcome| outcome.is_held_out).collect());
}
