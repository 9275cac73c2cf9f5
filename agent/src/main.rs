//! The profiling daemon. Data flows one way: from the kernel, through a recording's collectors, into a stream of records.
//!
//! `docs/design.md` shows the layers that the modules below form.

mod arch;
mod cgroup;
mod collector;
mod collectors;
mod config;
mod doctor;
mod error;
mod handle;
mod inject;
mod interner;
mod kernel;
mod list;
mod output;
mod parser;
mod privilege;
mod probes;
mod process;
mod recording;
mod seccomp;
mod service;
mod shadow_stack;
mod sys;
mod target;
mod time;
mod tracer;
mod trust;
mod virtual_clock;
mod waits;

use std::{
    error::Error,
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::{CommandFactory, Parser};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rprofd_proto::DEFAULT_SOCKET;
use tracing::level_filters::LevelFilter;

use self::config::Config;

const DEFAULT_SPOOL: &str = "/var/lib/rprofd";

/// Profiles running processes for rprofctl and other gRPC clients. Needs root.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The Unix socket to listen on, unless systemd passes one
    #[arg(long, env = "RPROFD_SOCKET", default_value = DEFAULT_SOCKET, value_name = "PATH")]
    socket: PathBuf,
    /// Settings in TOML: quotas, the spool, and TCP with mutual TLS
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The folder for detached recordings [default: /var/lib/rprofd, or SOCKET.spool beside another socket]
    #[arg(long, value_name = "DIR")]
    spool: Option<PathBuf>,
    /// Let users profile all their own processes, even where Yama would not let them debug those
    #[arg(long)]
    waive_yama: bool,
    /// Give up CAP_SYS_ADMIN at the start, unless this kernel demands it
    #[arg(long)]
    drop_admin: bool,
    /// Exit when standard input closes, so as not to outlive whoever started the daemon
    #[arg(long)]
    exit_with_stdin: bool,
    /// The least severe messages to print: error, warn, info or debug. The audit is at info
    #[arg(long, env = "RPROFD_LOG", default_value = "info", value_name = "LEVEL")]
    log: LevelFilter,
    /// Print the man page
    #[arg(long, hide = true)]
    manual: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn run(
    Arguments { socket, config, spool, waive_yama, drop_admin, exit_with_stdin, log, manual }: Arguments,
) -> Result<(), Box<dyn Error>> {
    if manual {
        return Ok(clap_mangen::Man::new(Arguments::command()).section("8").render(&mut std::io::stdout())?);
    }
    tracing_subscriber::fmt().with_max_level(log).with_writer(std::io::stderr).with_ansi(false).init();
    sys::heap::limit_free_memory();
    // Each thread of a target takes one descriptor.
    let _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
    if drop_admin {
        privilege::drop_admin_if_unneeded()?;
    }

    let read = |path: PathBuf| Config::read(&path).map_err(|error| format!("cannot use {}: {error}", path.display()));
    let mut config = config.map(read).transpose()?.unwrap_or_default();
    config.waive_yama |= waive_yama;
    let beside = || {
        if socket == Path::new(DEFAULT_SOCKET) { DEFAULT_SPOOL.into() } else { socket.with_added_extension("spool") }
    };
    let spool = spool.or(config.spool.path.clone()).unwrap_or_else(beside);
    tracer::release_targets_on_sigtstp()?;
    service::serve(service::Options { socket, spool, exit_with_stdin, config }).await
}

fn main() -> ExitCode {
    let outcome = match &std::env::args_os().collect::<Vec<_>>()[..] {
        [_, first, limit] if first == parser::child::ARGUMENT => parser::child::run(&limit.to_string_lossy()),
        [_, first, daemon] if first == tracer::watchdog::ARGUMENT => tracer::watchdog::run(&daemon.to_string_lossy()),
        [_, only] if only == trust::opener::ARGUMENT => trust::opener::run(),
        _ => run(Arguments::parse()),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("rprofd: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
