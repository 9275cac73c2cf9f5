//! `rprofctl`, the command-line client of rprofd. The client needs no privilege: it launches programs, writes profiles,
//! and turns profiles into reports.

mod arguments;
mod attachments;
mod commands;
mod comparison;
mod daemon;
mod debug_files;
mod formats;
mod job_task;
mod jvm;
mod kokkos_tool;
mod launcher;
mod live_ranking;
mod multi_host;
mod output_file;
mod profile;
mod proofs;
mod record_sink;
mod source_files;
mod status_line;
mod sys;
mod target_files;
mod target_roots;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

use self::arguments::{Arguments, Command};

#[tokio::main(flavor = "current_thread")]
async fn dispatch(Arguments { connection, command }: Arguments) -> anyhow::Result<ExitCode> {
    let connection = &connection;
    match command {
        Command::Attach(attach) => commands::record::attach(connection, attach).await,
        Command::Run(run) => commands::record::run(connection, run).await,
        Command::Bench(bench) => commands::bench::bench(connection, bench).await,
        Command::Report(report) => commands::report::report(report),
        Command::Compare(compare) => commands::compare::compare(compare),
        Command::List(list) => commands::list::list(connection, list).await,
        Command::Recordings { format } => commands::spool::recordings(connection, format).await,
        Command::Stop { id } => commands::spool::stop(connection, id).await,
        Command::Fetch(fetch) => commands::spool::fetch(connection, fetch).await,
        Command::Completions { shell } => commands::manual::completions(shell),
        Command::Manual { folder } => commands::manual::manual(&folder),
        Command::Doctor => commands::doctor::doctor(connection).await,
        Command::Launch(launch) => launcher::launch(launch),
    }
}

fn main() -> ExitCode {
    dispatch(Arguments::parse()).unwrap_or_else(|error| terminal::report_error(&error))
}
