//! The command-line client. It needs no privilege: it launches programs, writes profiles, and turns them into reports.

mod arguments;
mod attachments;
mod chorus;
mod commands;
mod comparison;
mod daemon;
mod destination;
mod formats;
mod kokkos_tool;
mod launcher;
mod profile;
mod progress;
mod store;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

use self::arguments::{Arguments, Command};

#[tokio::main(flavor = "current_thread")]
async fn dispatch(Arguments { place, command }: Arguments) -> anyhow::Result<ExitCode> {
    let place = &place;
    match command {
        Command::Attach(attach) => commands::record::attach(place, attach).await,
        Command::Run(run) => commands::record::run(place, run).await,
        Command::Bench(bench) => commands::bench::bench(place, bench).await,
        Command::Report(report) => commands::report::report(report),
        Command::Compare(compare) => commands::compare::compare(compare),
        Command::List(list) => commands::list::list(place, list).await,
        Command::Recordings { format } => commands::spool::recordings(place, format).await,
        Command::Stop { id } => commands::spool::stop(place, id).await,
        Command::Fetch(fetch) => commands::spool::fetch(place, fetch).await,
        Command::Completions { shell } => commands::manual::completions(shell),
        Command::Manual { folder } => commands::manual::manual(&folder),
        Command::Doctor => commands::doctor::doctor(place).await,
        Command::Launch(launch) => launcher::launch(launch),
    }
}

fn main() -> ExitCode {
    dispatch(Arguments::parse()).unwrap_or_else(|error| terminal::fail(&error))
}
