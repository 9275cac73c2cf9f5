//! The profiling daemon. Data flows one way: from the kernel, through a recording's collectors, into a stream of records.

mod collectors;
mod doctor;
mod error;
mod inject;
mod kernel;
mod list;
mod probes;
mod recording;
mod service;
mod spans;
mod sys;
mod target;
mod tracer;
mod trust;

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tracing::level_filters::LevelFilter;

/// Profiles running processes for rprofctl and other gRPC clients. Needs root.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The Unix socket to listen on
    #[arg(long, env = "RPROFD_SOCKET", default_value = rprofd_proto::DEFAULT_SOCKET, value_name = "PATH")]
    socket: PathBuf,
    /// Let users profile all their own processes, even where Yama would not let them debug those
    #[arg(long)]
    waive_yama: bool,
    /// Exit when standard input closes, so as not to outlive whoever started the daemon
    #[arg(long)]
    exit_with_stdin: bool,
    /// The least severe messages to print: error, warn, info or debug
    #[arg(long, env = "RPROFD_LOG", default_value = "info", value_name = "LEVEL")]
    log: LevelFilter,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments = Arguments::parse();
    tracing_subscriber::fmt().with_max_level(arguments.log).with_writer(std::io::stderr).with_ansi(false).init();
    // Each thread of a target takes one descriptor.
    let _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));

    match service::serve(&arguments.socket, arguments.waive_yama, arguments.exit_with_stdin).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("rprofd: {error}");
            ExitCode::FAILURE
        }
    }
}
