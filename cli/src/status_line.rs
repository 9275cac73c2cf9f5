//! Shows the state of a running recording on standard error. The status line appears only on a terminal; warnings are
//! always printed.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use rprofd_proto::v1::record::Kind;

use crate::{formats::chosen_point, live_ranking::LiveRanking, profile::Profile, terminal::print_diagnostic};

const TEMPLATE: &str = "{spinner} {elapsed:>3} {wide_msg}";

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is valid")
}

pub struct StatusLine {
    spinner: ProgressBar,
    /// Whether a launched command writes to the terminal too. Redrawing several lines would erase its output.
    shares_terminal: bool,
    next_update: Instant,
}

impl StatusLine {
    pub fn new(shares_terminal: bool) -> Self {
        let spinner = ProgressBar::new_spinner().with_style(style(TEMPLATE)).with_message("attaching");
        spinner.enable_steady_tick(Duration::from_millis(250));
        Self { spinner, shares_terminal, next_update: Instant::now() }
    }

    /// Hides the status line while `print` runs, so that its output is not overwritten.
    pub fn suspend<T>(&self, print: impl FnOnce() -> T) -> T {
        self.spinner.suspend(print)
    }

    /// Prints a record that should not wait for the report: a warning, or a progress point that the daemon chose.
    pub fn print_if_urgent(&self, record: &Kind) {
        match record {
            Kind::Warning(warning) => self.suspend(|| print_diagnostic(format_args!("warning: {}", warning.message))),
            Kind::Point(point) => {
                if let Some(choice) = chosen_point::announce(point) {
                    self.suspend(|| print_diagnostic(choice));
                }
            }
            _ => {}
        }
    }

    /// Shows the ranking so far, or else a count of what has been recorded. Does nothing if the last update was
    /// recent.
    pub fn update(&mut self, profile: &Profile) {
        let began = Instant::now();
        if self.spinner.is_hidden() || began < self.next_update {
            return;
        }
        let analysis = &profile.analysis;
        let state = match LiveRanking::new(analysis) {
            Some(ranking) if self.shares_terminal => ranking.line(),
            Some(ranking) => {
                self.spinner.set_style(style(&format!("{TEMPLATE}\n{{prefix}}")));
                self.spinner.set_prefix(ranking.rows());
                ranking.heading()
            }
            None if profile.has_collector("bench") => format!("{} runs", profile.runs.durations.len()),
            None if !profile.has_collector("causal") && profile.has_collector("opencl") => {
                format!("{} commands", profile.opencl.command_count())
            }
            None if !profile.has_collector("causal") && profile.has_spans() => {
                format!("{} spans", profile.trace.count())
            }
            None if !profile.has_collector("causal") && profile.has_collector("off_cpu") => {
                format!("{} waits", profile.off_cpu.sum(|_| true).count)
            }
            None if !profile.has_collector("causal") => {
                format!("{} samples", profile.samples.total().max(profile.memory.total()))
            }
            None if analysis.points().any(|(_, visits)| visits > 0) => "running the first experiments".to_owned(),
            None => "waiting for the program to make progress".to_owned(),
        };
        self.spinner.set_message(state);
        // An update gets slower as the recording grows, and must not take CPU time from the target, so updates are
        // spaced to use at most 0.5% of the time.
        self.next_update = began + (200 * began.elapsed()).max(Duration::from_millis(500));
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        self.spinner.finish_and_clear();
    }
}
