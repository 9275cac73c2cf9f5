//! The options of sampling, of tracing and of Kokkos.

use clap::{Args, ValueEnum};
use rprofd_proto::v1::{KokkosOptions, SampleOptions, TraceOptions, trace_options::Label};

use super::values::{budget, frequency};

#[derive(Args)]
#[command(next_help_heading = "Sampling")]
pub struct Sample {
    /// Sample CPU stacks; the default if no other collector is named
    #[arg(long)]
    sample: bool,
    /// Samples for each second of a thread's CPU time [default: 1000]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = frequency)]
    frequency: Option<u32>,
}

impl Sample {
    pub fn options(&self, is_default_collector: bool) -> Option<SampleOptions> {
        let frequency = self.frequency.unwrap_or(0);
        (self.sample || is_default_collector || frequency != 0).then_some(SampleOptions { frequency })
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum LabelPart {
    File,
    Line,
    Args,
    Return,
}

fn label_part(text: &str) -> Result<LabelPart, &'static str> {
    LabelPart::from_str(text.trim(), true).map_err(|_| "a label can have file, line, args and return")
}

#[derive(Args)]
#[command(next_help_heading = "Tracing")]
pub struct Trace {
    /// Time each call of these functions (repeatable); a glob that begins with * leaves out standard libraries
    #[arg(long, group = "probing", value_name = "GLOB")]
    trace: Vec<String>,
    /// Also time the loops of the traced functions
    #[arg(long, requires = "trace")]
    loops: bool,
    /// Trace nothing in these executables and libraries (repeatable)
    #[arg(long, requires = "trace", value_name = "GLOB")]
    exclude_module: Vec<String>,
    /// What to show beside a function's name: any of file, line, args and return
    #[arg(long, requires = "trace", value_name = "LIST", value_delimiter = ',', value_parser = label_part)]
    label: Vec<LabelPart>,
    /// Drop the hottest probes of --trace or --memory rather than slow the target by more than this; 0 for no limit [default: 10]
    #[arg(long, requires = "probing", value_name = "PERCENT", value_parser = budget)]
    pub overhead_budget: Option<f64>,
}

impl Trace {
    pub fn options(&self) -> Option<TraceOptions> {
        let [file, line, arguments, result] = [LabelPart::File, LabelPart::Line, LabelPart::Args, LabelPart::Return]
            .map(|part| self.label.contains(&part));
        (!self.trace.is_empty()).then(|| TraceOptions {
            functions: self.trace.clone(),
            exclude_modules: self.exclude_module.clone(),
            loops: self.loops,
            label: Some(Label { file, line, arguments, result }),
            overhead_budget: self.overhead_budget,
        })
    }
}

#[derive(Args)]
#[command(next_help_heading = "Kokkos")]
pub struct Kokkos {
    /// Time Kokkos kernels, regions, fences and deep copies, and count allocations
    #[arg(long)]
    kokkos: bool,
    /// What to put before each label [default: [kokkos]]
    #[arg(long, requires = "kokkos", value_name = "TEXT")]
    kokkos_prefix: Option<String>,
}

impl Kokkos {
    pub fn options(&self) -> Option<KokkosOptions> {
        self.kokkos.then(|| KokkosOptions { prefix: self.kokkos_prefix.clone(), as_tool: false })
    }
}
