//! What is shown on standard error while a recording runs. The moving line appears only on a terminal.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use rprofd_proto::v1::record::Kind;

use crate::{
    formats::text::describe_choice,
    profile::Profile,
    terminal::{plain, say},
};

pub struct Progress {
    line: ProgressBar,
    next_update: Instant,
}

impl Progress {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}").expect("the template is valid");
        let line = ProgressBar::new_spinner().with_style(style).with_message("attaching");
        line.enable_steady_tick(Duration::from_millis(250));
        Self { line, next_update: Instant::now() }
    }

    /// Takes the moving line away while `work` may print.
    pub fn suspend<T>(&self, work: impl FnOnce() -> T) -> T {
        self.line.suspend(work)
    }

    /// Passes on what should not wait for the report.
    pub fn note(&self, record: &Kind) {
        match record {
            Kind::Warning(warning) => self.suspend(|| say(format_args!("warning: {}", warning.message))),
            Kind::Point(point) => describe_choice(point).iter().for_each(|choice| self.suspend(|| say(choice))),
            _ => {}
        }
    }

    pub fn update(&mut self, profile: &Profile) {
        let began = Instant::now();
        if self.line.is_hidden() || began < self.next_update {
            return;
        }
        let analysis = &profile.analysis;
        let state = match analysis.curves().first() {
            Some(best) => {
                let (speedup, estimate) = best.headline;
                let (count, name) = (analysis.experiments(), plain(&best.candidate.name));
                format!(
                    "{count} experiments; best so far {:+.1}% \u{b1}{:.1} at {speedup}%: {name}",
                    estimate.gain,
                    estimate.half_width()
                )
            }
            None if profile.has("bench") => format!("{} runs", profile.runs.durations.len()),
            None if !profile.has("causal") && profile.has("opencl") => {
                format!("{} commands", profile.opencl.command_count())
            }
            None if !profile.has("causal") && profile.has_spans() => format!("{} spans", profile.trace.count()),
            None if !profile.has("causal") => {
                format!("{} samples", profile.samples.total().max(profile.memory.total()))
            }
            None if analysis.points().any(|(_, visits)| visits > 0) => "running the first experiments".to_owned(),
            None => "waiting for the program to make progress".to_owned(),
        };
        self.line.set_message(state);
        // The analysis grows with the recording, and must not take the target's CPU.
        self.next_update = began + (200 * began.elapsed()).max(Duration::from_millis(500));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.line.finish_and_clear();
    }
}
