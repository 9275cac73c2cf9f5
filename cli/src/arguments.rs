//! The command line, and the requests that it stands for.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum, value_parser};
use rprofd_proto::v1::{CausalOptions, PointPair, RecordRequest, Scope, causal_options};

use crate::formats::Format;

const DEFAULT_PROFILE: &str = "profile.rprof";
const POINTS: &str = "A POINT is a function, the name of a mark, FILE:LINE, usdt:PROVIDER:NAME or syscall:NAME.";

/// Tells which code is worth making faster, in a program that is already running.
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:\n  rprofctl attach 1234 --causal\n  rprofctl run --causal --progress handle_request -- ./server"
)]
pub struct Arguments {
    /// The socket of rprofd [default: the service's, or else a private daemon is started]
    #[arg(long, env = "RPROFD_SOCKET", global = true, value_name = "PATH")]
    pub socket: Option<PathBuf>,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Record running processes
    #[command(after_help = POINTS)]
    Attach(Attach),
    /// Launch a command, and record it and its descendants from the first instruction
    #[command(after_help = POINTS)]
    Run(Run),
    /// Analyse saved profiles; needs no daemon or privilege
    Report(Report),
    /// Show the functions, marks and runtimes of a process
    List(List),
    /// Show what this host supports, and how to fix what it lacks
    Doctor,
    #[command(name = crate::launcher::COMMAND, hide = true)]
    Launch(Launch),
}

#[derive(Args)]
pub struct Attach {
    /// The processes to record, on one virtual clock
    #[arg(required = true, value_name = "PID")]
    pub pids: Vec<u32>,
    #[command(flatten)]
    pub recording: Recording,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub recording: Recording,
    /// Make each whole run one experiment, for a program with no progress point
    #[arg(long, help_heading = "Causal profiling")]
    pub end_to_end: bool,
    /// How many times to run the command end to end
    #[arg(short = 'n', long, default_value_t = 20, requires = "end_to_end", value_parser = value_parser!(u32).range(1..), help_heading = "Causal profiling")]
    pub runs: u32,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Report {
    /// Profiles; several are pooled by the names of their code and points
    #[arg(default_value = DEFAULT_PROFILE, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    #[arg(long, default_value = "text", ignore_case = true)]
    pub format: Format,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "PATH")]
    pub output: Option<PathBuf>,
}

#[derive(Args)]
pub struct List {
    pub pid: u32,
    /// Show only names that match, standard libraries included
    pub glob: Option<String>,
    #[command(flatten)]
    pub debug: DebugDirs,
}

#[derive(Args)]
pub struct Launch {
    pub gate: PathBuf,
    /// Zero: become the command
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

#[derive(Args)]
#[command(group(ArgGroup::new("collector").required(true).multiple(true).args(["causal"])))]
pub struct Recording {
    /// Stop after this long, such as 20s [default: at Ctrl-C, when the targets exit, or when the ranking has settled]
    #[arg(short, long, value_name = "TIME", value_parser = positive_time)]
    duration: Option<u64>,
    /// The profile to write; an earlier one is renamed
    #[arg(short, long, default_value = DEFAULT_PROFILE, value_name = "FILE")]
    pub output: PathBuf,
    /// The form of the summary on standard output
    #[arg(long, default_value = "text", ignore_case = true)]
    pub format: Format,
    /// Collect only from each visit of one point to the next of another
    #[arg(long, value_name = "START..STOP", value_parser = pair)]
    between: Option<PointPair>,
    /// Also record descendants, present and future (always on for run)
    #[arg(long)]
    children: bool,
    #[command(flatten)]
    debug: DebugDirs,
    #[command(flatten)]
    causal: Causal,
}

#[derive(Clone, Copy, ValueEnum)]
enum Mode {
    Function,
    Line,
}

#[derive(Args)]
#[command(next_help_heading = "Causal profiling")]
struct Causal {
    /// Predict what speeding up each piece of code would gain
    #[arg(long)]
    causal: bool,
    /// Count progress here (repeatable) [default: the program's marks, or a point chosen by watching it]
    #[arg(long, value_name = "POINT")]
    progress: Vec<String>,
    /// Measure the time from one point to another (repeatable)
    #[arg(long, value_name = "POINT..POINT", value_parser = pair)]
    latency: Vec<PointPair>,
    /// What a candidate is
    #[arg(long, default_value = "function", ignore_case = true)]
    mode: Mode,
    /// Test only this code, with all that it calls (repeatable)
    #[arg(long, value_name = "NAME|FILE:LINE")]
    select: Vec<String>,
    /// The speedups to try, in percent [default: 10,25,50,75]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = speedup)]
    speedups: Vec<u32>,
    /// Make candidates whole calls and call sites, not just their own time
    #[arg(long)]
    inclusive: bool,
    /// The longest that a thread is paused at once [default: 20ms]
    #[arg(long, value_name = "TIME", value_parser = positive_time)]
    max_pause: Option<u64>,
    /// Space experiments so that the target loses at most this much throughput on average
    #[arg(long, value_name = "PERCENT", value_parser = slowdown)]
    max_slowdown: Option<f64>,
    /// Leave the target alone for this long first; --duration counts from then
    #[arg(long, value_name = "TIME", value_parser = time)]
    wait: Option<u64>,
    /// Fix the order of experiments, as far as it is left to chance
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Take candidates only from these executables and libraries [default: all but standard libraries]
    #[arg(long, value_name = "GLOB")]
    binary_scope: Vec<String>,
    /// Charge the time in these executables and libraries to their callers
    #[arg(long, value_name = "GLOB")]
    binary_exclude: Vec<String>,
    /// Take candidates only from these source files
    #[arg(long, value_name = "GLOB")]
    source_scope: Vec<String>,
    /// Charge the time in these source files to their callers
    #[arg(long, value_name = "GLOB")]
    source_exclude: Vec<String>,
    /// Take candidates only from these functions
    #[arg(long, value_name = "GLOB")]
    function_scope: Vec<String>,
    /// Charge the time in these functions to their callers
    #[arg(long, value_name = "GLOB")]
    function_exclude: Vec<String>,
}

impl Recording {
    /// The request, still without its processes.
    pub fn request(&self) -> RecordRequest {
        RecordRequest {
            children: self.children,
            duration_ns: self.duration.unwrap_or(0),
            between: self.between.clone(),
            debug_dirs: self.debug.debug_dirs.clone(),
            causal: self.causal.causal.then(|| self.causal.options()),
            ..RecordRequest::default()
        }
    }
}

impl Causal {
    fn options(&self) -> CausalOptions {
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
            max_pause_ns: self.max_pause.unwrap_or(0),
            max_slowdown: self.max_slowdown.unwrap_or(0.0),
            wait_ns: self.wait.unwrap_or(0),
            seed: self.seed,
            binaries: scope(&self.binary_scope, &self.binary_exclude),
            sources: scope(&self.source_scope, &self.source_exclude),
            functions: scope(&self.function_scope, &self.function_exclude),
            end_to_end_runs: 0,
        }
    }
}

/// Nanoseconds. A bare number is seconds.
fn time(text: &str) -> Result<u64, String> {
    let text = text.trim().to_lowercase();
    let duration = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).map_err(|error| error.to_string())?,
        Err(_) => humantime::parse_duration(&text)
            .map_err(|error| format!("{error}; write a time such as 500ms, 20s or 5m"))?,
    };
    u64::try_from(duration.as_nanos()).map_err(|_| "that is too long".to_owned())
}

fn positive_time(text: &str) -> Result<u64, String> {
    time(text).and_then(|ns| if ns == 0 { Err("the time must be more than zero".to_owned()) } else { Ok(ns) })
}

fn percent<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.trim().trim_end_matches('%').trim_end().parse().ok()
}

/// Zero is taken, and changes nothing, because baselines are always run.
fn speedup(text: &str) -> Result<u32, &'static str> {
    percent(text).filter(|&speedup| speedup <= 100).ok_or("a speedup is a whole percentage up to 100")
}

fn slowdown(text: &str) -> Result<f64, &'static str> {
    percent(text)
        .filter(|&slowdown| slowdown > 0.0 && slowdown <= 100.0)
        .ok_or("the slowdown is a percentage above 0, up to 100")
}

/// The two dots of a relative path, and the three of a variadic function, do not separate.
fn pair(text: &str) -> Result<PointPair, &'static str> {
    let is_separator = |&(at, _): &(usize, &str)| {
        at > 0 && !text[at + 2..].starts_with(['/', ')']) && !text[at..].starts_with("...)") && at + 2 < text.len()
    };
    let (at, _) = text.match_indices("..").find(is_separator).ok_or("give two points with .. between them")?;
    Ok(PointPair { begin: text[..at].trim().to_owned(), end: text[at + 2..].trim().to_owned() })
}

fn folder(text: &str) -> Result<String, String> {
    let path = std::fs::canonicalize(text)
        .and_then(|path| path.read_dir().map(|_| path))
        .map_err(|error| error.to_string())?;
    path.into_os_string().into_string().map_err(|_| "its path is not valid UTF-8".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_may_be_typed_loosely() {
        assert_eq!([" 1.5 ", "1500MS", "1s 500ms"].map(time), [const { Ok(1_500_000_000) }; 3]);
        assert_eq!(speedup(" 20 %"), Ok(20));
        assert!(speedup("101").is_err() && slowdown("nan").is_err() && time("-1").is_err());
    }

    #[test]
    fn a_pair_splits_between_its_points() {
        let split = |text| pair(text).map(|pair| [pair.begin, pair.end]).unwrap();
        assert_eq!(split("begin .. end"), ["begin", "end"]);
        assert_eq!(split("../a.c:3..../b.c:9"), ["../a.c:3", "../b.c:9"]);
        assert_eq!(split("log(char*, ...)..flush"), ["log(char*, ...)", "flush"]);
        assert!(pair("begin..").is_err());
    }
}
