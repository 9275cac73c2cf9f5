//! The options of `bench`.

use std::ffi::OsString;

use clap::{ArgGroup, Args};
use rprofd_proto::v1::{BenchOptions, PointPair, RecordRequest, bench_options::Bounds};

use super::{CommonOptions, Output, values::pair};

const MAX_RUNS: u32 = 1_000_000;

/// Parses a number of runs between `min` and [`MAX_RUNS`].
fn runs(text: &str, min: u32) -> Result<u32, String> {
    let runs = text.trim().parse().ok().filter(|runs| (min..=MAX_RUNS).contains(runs));
    runs.ok_or(format!("give a whole number from {min} to {MAX_RUNS}"))
}

fn pid(text: &str) -> Result<u32, &'static str> {
    text.trim().parse().map_err(|_| "that is no PID; put -- before a command")
}

#[derive(Args)]
#[command(group = ArgGroup::new("bounds").args(["function", "between"]))]
#[command(group = ArgGroup::new("subject").args(["pids", "pid", "command"]).required(true))]
pub struct Bench {
    /// Running processes; they need --function or --between
    #[arg(value_name = "PID", value_parser = pid, requires = "bounds")]
    pids: Vec<u32>,
    #[arg(short, long, hide = true, value_parser = pid, requires = "bounds")]
    pid: Vec<u32>,
    /// Runs to measure
    #[arg(short = 'n', long, env = "PRL_PROF_RUNS", default_value_t = 10, value_name = "N", value_parser = |text: &str| runs(text, 1))]
    pub runs: u32,
    /// Runs before those, which are not measured
    #[arg(long, env = "PRL_PROF_DRY_RUNS", default_value_t = 1, value_name = "N", value_parser = |text: &str| runs(text, 0))]
    pub dry_runs: u32,
    /// Make each call of this function a run [default: each launch of the command]
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    /// Make each span from one point to the other a run
    #[arg(long, value_name = "START..STOP", value_parser = pair)]
    between: Option<PointPair>,
    /// A shell command to run before each launch; it is not timed
    #[arg(long, conflicts_with_all = ["pids", "pid"], value_name = "COMMAND")]
    pub prepare: Option<OsString>,
    /// A shell command to run after each launch; it is not timed
    #[arg(long, conflicts_with_all = ["pids", "pid"], value_name = "COMMAND")]
    pub cleanup: Option<OsString>,
    /// The command to launch, and its arguments. Its output goes to standard error
    #[arg(last = true)]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    common: CommonOptions,
}

impl Bench {
    /// Whether a run is one launch of the command, rather than a call or an interval inside a process.
    pub fn times_each_launch(&self) -> bool {
        self.function.is_none() && self.between.is_none()
    }

    pub fn request(&self) -> RecordRequest {
        let bounds = self.function.clone().map(Bounds::Function).or(self.between.clone().map(Bounds::Between));
        RecordRequest {
            pids: [&self.pids[..], &self.pid].concat(),
            bench: Some(BenchOptions { dry_runs: self.dry_runs, runs: self.runs, bounds }),
            ..self.common.request()
        }
    }
}
