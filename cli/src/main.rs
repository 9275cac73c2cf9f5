//! The command-line client. It needs no privilege: it launches programs, writes profiles, and turns them into reports.

mod arguments;
mod attachments;
mod commands;
mod daemon;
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
async fn dispatch(Arguments { socket, command }: Arguments) -> anyhow::Result<ExitCode> {
    let socket = socket.as_deref();
    match command {
        Command::Attach(attach) => commands::record::attach(socket, attach).await,
        Command::Run(run) => commands::record::run(socket, run).await,
        Command::Bench(bench) => commands::bench::bench(socket, bench).await,
        Command::Report(report) => commands::report::report(report),
        Command::List(list) => commands::list::list(socket, list).await,
        Command::Doctor => commands::doctor::doctor(socket).await,
        Command::Launch(launch) => launcher::launch(launch),
    }
}

fn main() -> ExitCode {
    dispatch(Arguments::parse()).unwrap_or_else(|error| terminal::fail(&error))
}
