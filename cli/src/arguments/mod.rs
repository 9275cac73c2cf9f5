//! The command line, and its translation into gRPC requests. The doc comments on options and commands are the text of
//! `--help`.

mod bench;
mod causal;
mod connection;
mod memory;
mod off_cpu;
mod opencl;
mod tracing;
mod values;

use std::{ffi::OsString, path::PathBuf};

use clap::{
    ArgGroup, Args, Parser, Subcommand, ValueEnum,
    builder::{PathBufValueParser, TypedValueParser},
    value_parser,
};
use rprofd_proto::v1::{PointPair, RecordRequest, Selector};

pub use self::{bench::Bench, connection::ConnectionOptions};
use self::{
    causal::Causal,
    memory::Memory,
    off_cpu::OffCpu,
    opencl::OpenCl,
    tracing::{Kokkos, Sample, Trace},
    values::{folder, name, pair, positive_time, profile_path, tolerance, variable},
};
use crate::formats::Format;

pub const DEFAULT_PROFILE: &str = "profile.rprof";
const POINTS: &str = "A POINT is a function, the name of a mark, FILE:LINE, usdt:PROVIDER:NAME, syscall:NAME, kokkos:LABEL or opencl:KERNEL.";
const ATTACH_EXAMPLES: &str = "Examples:
  rprofctl attach 1234 --causal                         what is worth making faster
  rprofctl attach 1234 -d 10s                           where the CPU time goes
  rprofctl attach 1234 --off-cpu -d 10s                 where threads wait, and for whom
  rprofctl attach 1234 --opencl --memory --trace 'f*'   collectors can be combined
  rprofctl attach --command hydro --kokkos --detach     every rank, left to the daemon
  rprofctl attach --unit nginx --off-cpu -d 10s         a whole service";
const RUN_EXAMPLES: &str = "Examples:
  rprofctl run --causal --progress handle_request -- ./server
  rprofctl run --causal --end-to-end -n 30 -- ./batch input
  srun rprofctl run --kokkos -- ./hydro                 one profile for each task";
const BENCH_EXAMPLES: &str = "Examples:
  rprofctl bench --prepare 'rm -f out' -- ./convert in out
  rprofctl bench --opencl --runs 30 --function solve 1234
  rprofctl bench --kokkos --between kokkos:step..kokkos:step -- ./hydro";

/// Tells which code is worth making faster, in a program that is already running.
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:\n  rprofctl attach 1234 --causal\n  rprofctl run --causal --progress handle_request -- ./server\n  rprofctl attach 1234 --children --kokkos --trace 'Calc*' --loops"
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub connection: ConnectionOptions,
}

#[derive(Subcommand)]
pub enum Command {
    /// Record running processes
    #[command(after_help = format!("{POINTS}\n\n{ATTACH_EXAMPLES}"))]
    Attach(Attach),
    /// Launch a command, and record it and its descendants from the first instruction
    #[command(after_help = format!("{POINTS}\n\n{RUN_EXAMPLES}"))]
    Run(Run),
    /// Give the median and spread of a duration, and of all that the collectors time, over repeated runs
    #[command(after_help = format!("{POINTS}\n\n{BENCH_EXAMPLES}"))]
    Bench(Bench),
    /// Analyse saved profiles; needs no daemon or privilege
    #[command(
        after_help = "Examples:\n  rprofctl report --format html -o report.html\n  rprofctl report --focus parse_request\n  rprofctl report profile.coz"
    )]
    Report(Report),
    /// Show what has changed between two profiles, and the gain predicted beside the gain obtained
    #[command(after_help = "Example:\n  rprofctl compare main.rprof branch.rprof --fail-above 5")]
    Compare(Compare),
    /// Show the functions, marks and runtimes of a process
    List(List),
    /// Show your recordings that run, and those that the daemon keeps
    Recordings {
        #[arg(long, default_value = "text", ignore_case = true)]
        format: TextOrJson,
    },
    /// End a recording, and wait until its targets are let go
    Stop { id: u64 },
    /// Get the profile of a detached recording
    Fetch(Fetch),
    /// Print the script that completes commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages
    #[command(hide = true)]
    Manual { folder: PathBuf },
    /// Show what this host supports, and how to fix what it lacks
    Doctor,
    #[command(name = crate::launcher::COMMAND, hide = true)]
    Launch(Launch),
}

#[derive(Args)]
#[command(group = ArgGroup::new("whole_cgroup").conflicts_with_all(["pids", "name", "job"]))]
pub struct Attach {
    /// The processes to record, on one virtual clock
    #[arg(required_unless_present_any = ["name", "job", "unit", "container", "cgroup"], conflicts_with_all = ["name", "job"], value_name = "PID")]
    pids: Vec<u32>,
    /// In place of PIDs: every process of this program
    #[arg(long = "command", visible_alias = "name", value_name = "NAME")]
    name: Option<String>,
    /// In place of PIDs: every process with this in its environment, such as SLURM_JOB_ID=7, or 7 for short
    #[arg(long, value_name = "VARIABLE=VALUE", value_parser = variable)]
    job: Option<String>,
    /// In place of PIDs: every process of this systemd unit, present and future
    #[arg(long, value_name = "NAME", value_parser = name, group = "whole_cgroup")]
    unit: Option<String>,
    /// In place of PIDs: every process of this container, present and future; the id's first digits suffice
    #[arg(long, value_name = "ID", value_parser = name, group = "whole_cgroup")]
    container: Option<String>,
    /// In place of PIDs: every process in this cgroup and below it, present and future
    #[arg(long, value_name = "PATH", value_parser = name, group = "whole_cgroup")]
    cgroup: Option<String>,
    /// Leave the recording to the daemon, and print its id; -o and --no-source then go with `fetch`
    #[arg(long, conflicts_with_all = ["path", "no_source"])]
    pub detach: bool,
    #[command(flatten)]
    pub recording: Recording,
}

impl Attach {
    pub fn request(&self) -> RecordRequest {
        let [command, variable, cgroup, unit, container] =
            [&self.name, &self.job, &self.cgroup, &self.unit, &self.container]
                .map(|text| text.clone().unwrap_or_default());
        let selector = Selector { command, variable, cgroup, unit, container };
        RecordRequest {
            pids: self.pids.clone(),
            selector: self.pids.is_empty().then_some(selector),
            ..self.recording.request()
        }
    }
}

#[derive(Args)]
pub struct Fetch {
    pub id: u64,
    /// Then delete it from the daemon
    #[arg(long)]
    pub remove: bool,
    #[command(flatten)]
    pub output: Output,
}

/// The output formats of the commands that print something other than a profile.
#[derive(Clone, Copy, ValueEnum)]
pub enum TextOrJson {
    Text,
    Json,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub recording: Recording,
    /// Make each whole run one experiment, for a program with no progress point
    #[arg(long, requires = "causal", help_heading = "Causal profiling")]
    pub end_to_end: bool,
    /// How many times to run the command end to end
    #[arg(short = 'n', long, default_value_t = 20, requires = "end_to_end", value_parser = value_parser!(u32).range(1..), help_heading = "Causal profiling")]
    pub runs: u32,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, help_heading = None)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Report {
    /// Profiles of rprofd or of Coz; several are pooled by the names of their code and points
    #[arg(default_value = DEFAULT_PROFILE, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    #[arg(long, default_value = "text", ignore_case = true)]
    pub format: Format,
    /// Write to this file instead of standard output; for mitos, to this folder. `-` is standard output
    #[arg(short, long, value_name = "PATH")]
    pub output: Option<PathBuf>,
    /// Also list every OpenCL command
    #[arg(long)]
    pub trace_queue: bool,
    /// Show at most this many rows in each table
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub top: Option<u32>,
    /// Show one function: its callers, callees, hottest lines, durations, waits and curves
    #[arg(long, value_name = "NAME")]
    pub focus: Option<String>,
    #[command(flatten)]
    pub debug: DebugDirs,
}

#[derive(Args)]
pub struct Compare {
    pub before: PathBuf,
    pub after: PathBuf,
    #[arg(long, default_value = "text", ignore_case = true)]
    pub format: TextOrJson,
    /// Also list the changes that do not stand out from noise
    #[arg(long)]
    pub all: bool,
    /// Exit with status 1 if the program is surely slower by more than this
    #[arg(long, value_name = "PERCENT", value_parser = tolerance, conflicts_with = "fail_if_slower")]
    pub fail_above: Option<f64>,
    /// Exit with status 1 if the measured slowdown is more than this, even if it may be noise
    #[arg(long, value_name = "PERCENT", value_parser = tolerance)]
    pub fail_if_slower: Option<f64>,
}

#[derive(Args)]
pub struct List {
    pub pid: u32,
    /// Show only names that match, standard libraries included
    pub glob: Option<String>,
    #[command(flatten)]
    pub debug: DebugDirs,
}

// The arguments of the hidden command that runs a launcher. A doc comment here would appear in shell completions.
#[derive(Args)]
pub struct Launch {
    pub control_socket: PathBuf,
    /// How many times to run the command; with zero, the launcher execs the command
    pub runs: u32,
    #[arg(last = true, required = true)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct DebugDirs {
    /// A further folder with debug files (repeatable)
    #[arg(long = "debug-dir", value_name = "DIR", value_parser = folder)]
    pub debug_dirs: Vec<String>,
}

/// Where a recording's profile is written, and how its summary is printed.
#[derive(Args)]
pub struct Output {
    /// The profile to write; an earlier one is renamed. Under srun or mpirun, each task adds its rank
    #[arg(short = 'o', long = "output", default_value = DEFAULT_PROFILE, value_name = "FILE", value_parser = PathBufValueParser::new().try_map(profile_path))]
    pub path: PathBuf,
    /// The form of the summary on standard output
    #[arg(long, default_value = "text", ignore_case = true)]
    pub format: Format,
    /// Leave out the source files of the hottest lines, which a profile otherwise holds
    #[arg(long)]
    pub no_source: bool,
    /// Whether the profile is that of one task among many, whose text summaries would flood the job's output.
    #[arg(skip)]
    pub is_one_of_many: bool,
}

/// The options that `attach`, `run` and `bench` all take.
#[derive(Args)]
#[command(group = ArgGroup::new("probing").multiple(true))]
struct CommonOptions {
    /// Stop after this long, such as 20s [default: at Ctrl-C, when the targets exit, or when the answer is in]
    #[arg(short, long, value_name = "TIME", value_parser = positive_time)]
    duration: Option<u64>,
    /// Also record descendants, present and future (always on for a command that is launched)
    #[arg(long)]
    children: bool,
    /// The longest that a target is kept waiting by one pause, or while its new code is read and probed
    /// [default: 20ms for a pause, 50ms for new code]
    #[arg(long, value_name = "TIME", value_parser = positive_time)]
    max_pause: Option<u64>,
    #[command(flatten)]
    debug: DebugDirs,
    #[command(flatten)]
    trace: Trace,
    #[command(flatten)]
    kokkos: Kokkos,
    #[command(flatten)]
    opencl: OpenCl,
}

impl CommonOptions {
    fn request(&self) -> RecordRequest {
        RecordRequest {
            children: self.children,
            duration_ns: self.duration.unwrap_or(0),
            max_pause_ns: self.max_pause.unwrap_or(0),
            debug_dirs: self.debug.debug_dirs.clone(),
            trace: self.trace.options(),
            kokkos: self.kokkos.options(),
            opencl: self.opencl.options(),
            ..RecordRequest::default()
        }
    }
}

/// The options that `attach` and `run` share.
#[derive(Args)]
pub struct Recording {
    #[command(flatten)]
    pub output: Output,
    /// Collect only from each visit of one point to the next of another
    #[arg(long, value_name = "START..STOP", value_parser = pair)]
    between: Option<PointPair>,
    /// Do not ask a JVM for the names of its compiled methods
    #[arg(long)]
    pub no_jvm_attach: bool,
    #[command(flatten)]
    common: CommonOptions,
    #[command(flatten)]
    causal: Causal,
    #[command(flatten)]
    sample: Sample,
    #[command(flatten)]
    off_cpu: OffCpu,
    #[command(flatten)]
    memory: Memory,
}

impl Recording {
    /// Builds the request for these options. The caller fills in the processes to record.
    pub fn request(&self) -> RecordRequest {
        let mut request = RecordRequest {
            between: self.between.clone(),
            causal: self.causal.causal.then(|| self.causal.options(self.common.max_pause.unwrap_or(0))),
            off_cpu: self.off_cpu.options(),
            memory: self.memory.options(self.common.trace.overhead_budget),
            ..self.common.request()
        };
        // Sampling is the default collector. A `PRL_*` environment variable adds the OpenCL collector beside the
        // default, whereas a flag replaces the default.
        let is_default = request.collectors().iter().all(|name| name == "opencl" && !self.common.opencl.has_flag());
        request.sample = self.sample.options(is_default);
        request
    }
}
