//! The benchmarks. Each prints a Markdown table. Run them with nothing else running.

mod accuracy;
mod barrier;
mod coz;
mod faults;
mod footprint;
mod memory;
mod merge;
mod names;
mod needle;
mod off_cpu;
mod opencl;
mod overhead;
mod report;
mod scale;
mod servers;
mod steal;
mod tracing;

use clap::{Args, ValueEnum};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Benchmark {
    /// The workload `causal`, against its known answer
    Barrier,
    /// Time to the first experiment, memory, and growth with threads and duration
    Scale,
    /// Predictions against the measured truth, beside Coz
    Accuracy,
    /// Time to name the one function of 30 that matters, beside Coz
    Needle,
    /// What recording costs the target, its neighbours and the host
    Overhead,
    /// What recording costs real servers, and a server that is not recorded
    Servers,
    /// The share of whole stacks in real programs, and the time to attach to a JVM, Node and CPython
    Names,
    /// What tracing costs, beside bpftrace
    Tracing,
    /// How much `--kokkos` slows short kernels
    Kokkos,
    /// What recording waits costs and how exact their times are, beside bpftrace
    OffCpu,
    /// What timing OpenCL costs, and how its times agree with the programs' own
    Opencl,
    /// What memory sampling resolves and costs, beside perf
    Memory,
    /// The daemon's memory during recordings of a small target, and after them
    Footprint,
    /// The size of the HTML page of a million events, and the time to open it
    Report,
    /// The time and memory that it takes to merge the profiles of 1,000 ranks
    Merge,
    /// Kills, full disks, damaged input and long use, none of which may do harm
    Faults,
}

#[derive(Args)]
pub struct Options {
    /// [default: all]
    benchmarks: Vec<Benchmark>,
    /// Accuracy: only the programs whose names or groups contain one of these
    #[arg(long, value_delimiter = ',')]
    shapes: Vec<String>,
    /// Accuracy: seconds for each program and profiler
    #[arg(long, default_value_t = 20.0)]
    seconds: f64,
    /// Leave Coz out
    #[arg(long)]
    no_coz: bool,
}

pub fn run(options: &Options) {
    let wanted = |benchmark: &&Benchmark| options.benchmarks.is_empty() || options.benchmarks.contains(benchmark);
    for benchmark in Benchmark::value_variants().iter().filter(wanted) {
        match benchmark {
            Benchmark::Barrier => barrier::run(),
            Benchmark::Scale => scale::run(),
            Benchmark::Accuracy => accuracy::run(options),
            Benchmark::Needle => needle::run(options),
            Benchmark::Overhead => overhead::run(),
            Benchmark::Servers => servers::run(),
            Benchmark::Names => names::run(),
            Benchmark::Tracing => tracing::run(),
            Benchmark::Kokkos => tracing::kokkos(),
            Benchmark::OffCpu => off_cpu::run(),
            Benchmark::Opencl => opencl::run(),
            Benchmark::Memory => memory::run(),
            Benchmark::Footprint => footprint::run(),
            Benchmark::Report => report::run(),
            Benchmark::Merge => merge::run(),
            Benchmark::Faults => faults::run(),
        }
    }
}

/// Prints the head of a Markdown table.
fn heading(columns: &[&str]) {
    println!("\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    statrs::statistics::OrderStatistics::median(&mut statrs::statistics::Data::new(
        values.into_iter().collect::<Vec<f64>>(),
    ))
}

/// Seconds of CPU time that a process has used.
fn cpu_seconds(process: &rprofd_tests::Running) -> f64 {
    let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(process.pid() as i32)).unwrap();
    std::time::Duration::from(clock.now().unwrap()).as_secs_f64()
}

fn peak_megabytes(process: &rprofd_tests::Running) -> u64 {
    process.process().status().unwrap().vmhwm.unwrap() / 1024
}
