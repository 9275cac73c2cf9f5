//! The options of causal profiling.

use clap::{Args, ValueEnum};
use rprofd_proto::v1::{CausalOptions, PointPair, Scope, causal_options};

use super::values::{latency, slowdown, speedup, time};

#[derive(Clone, Copy, ValueEnum)]
enum Mode {
    Function,
    Line,
}

#[derive(Args)]
#[command(next_help_heading = "Causal profiling")]
pub struct Causal {
    /// Predict what speeding up each piece of code would gain
    #[arg(long)]
    pub causal: bool,
    /// Count progress here (repeatable) [default: the program's marks, or a point chosen by watching it]
    #[arg(long, requires = "causal", value_name = "POINT")]
    progress: Vec<String>,
    /// Measure the time from one point to another, or from a function's entry to its return (repeatable)
    #[arg(long, requires = "causal", value_name = "POINT..POINT|FUNCTION", value_parser = latency)]
    latency: Vec<PointPair>,
    /// What a candidate is
    #[arg(long, requires = "causal", default_value = "function", ignore_case = true)]
    mode: Mode,
    /// Test only this code, with its waits and all that it calls: NAME, FILE:LINE, syscall:NAME or kokkos:LABEL.
    /// cpu:NAME and wait:NAME take only its CPU time, or only its own waits. opencl:KERNEL takes a kernel's time on the
    /// device, and data:OBJECT the accesses to an object (repeatable)
    #[arg(long, requires = "causal", value_name = "CODE")]
    select: Vec<String>,
    /// The speedups to try, in percent [default: 10,25,50,75]
    #[arg(long, requires = "causal", value_name = "LIST", value_delimiter = ',', value_parser = speedup)]
    speedups: Vec<u32>,
    /// Make candidates whole calls and call sites, not just their own time
    #[arg(long, requires = "causal")]
    inclusive: bool,
    /// Space experiments so that the target loses at most this much throughput on average
    #[arg(long, requires = "causal", value_name = "PERCENT", value_parser = slowdown)]
    max_slowdown: Option<f64>,
    /// Leave the target alone for this long first; --duration counts from then
    #[arg(long, requires = "causal", value_name = "TIME", value_parser = time)]
    wait: Option<u64>,
    /// Fix the order of experiments, as far as it is left to chance
    #[arg(long, requires = "causal", value_name = "N")]
    seed: Option<u64>,
    /// Take candidates only from these executables and libraries [default: all but standard libraries]
    #[arg(long, requires = "causal", value_name = "GLOB")]
    binary_scope: Vec<String>,
    /// Charge the time in these executables and libraries to their callers
    #[arg(long, requires = "causal", value_name = "GLOB")]
    binary_exclude: Vec<String>,
    /// Take candidates only from these source files
    #[arg(long, requires = "causal", value_name = "GLOB")]
    source_scope: Vec<String>,
    /// Charge the time in these source files to their callers
    #[arg(long, requires = "causal", value_name = "GLOB")]
    source_exclude: Vec<String>,
    /// Take candidates only from these functions
    #[arg(long, requires = "causal", value_name = "GLOB")]
    function_scope: Vec<String>,
    /// Charge the time in these functions to their callers
    #[arg(long, requires = "causal", value_name = "GLOB")]
    function_exclude: Vec<String>,
}

impl Causal {
    pub fn options(&self, max_pause_ns: u64) -> CausalOptions {
        let scope = |include: &[String], exclude: &[String]| {
            Some(Scope { include: include.to_vec(), exclude: exclude.to_vec() })
        };
        let mode = match self.mode {
            Mode::Function => causal_options::Mode::Function,
            Mode::Line => causal_options::Mode::Line,
        };
        CausalOptions {
            progress: self.progress.clone(),
            latency: self.latency.clone(),
            mode: mode.into(),
            select: self.select.clone(),
            speedups: self.speedups.clone(),
            inclusive: self.inclusive,
            max_pause_ns,
            max_slowdown: self.max_slowdown.unwrap_or(0.0),
            wait_ns: self.wait.unwrap_or(0),
            seed: self.seed,
            binaries: scope(&self.binary_scope, &self.binary_exclude),
            sources: scope(&self.source_scope, &self.source_exclude),
            functions: scope(&self.function_scope, &self.function_exclude),
            ..CausalOptions::default()
        }
    }
}
