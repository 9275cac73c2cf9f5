//! `rprofctl list`: prints the functions, marks and runtimes of a process.

use std::process::ExitCode;

use anyhow::Result;
use rprofd_proto::v1::{ListRequest, list_response::Entry};

use crate::{
    arguments::{ConnectionOptions, List},
    daemon::Daemon,
    proofs::Proofs,
    terminal::{self, escape_controls},
};

pub async fn list(connection: &ConnectionOptions, List { pid, glob, debug }: List) -> Result<ExitCode> {
    let mut daemon = Daemon::connect_or_start(connection).await?;
    let proofs = Proofs::for_process(&daemon, pid);
    let request = ListRequest {
        pid,
        pattern: glob.unwrap_or_default(),
        debug_dirs: debug.debug_dirs,
        memory_descriptors: proofs.descriptors(),
    };
    let response = daemon.client.list(request).await?.into_inner();
    daemon.disconnect().await;

    response
        .warnings
        .iter()
        .for_each(|warning| terminal::print_diagnostic(format_args!("warning: {}", warning.message)));
    if response.entries.is_empty() {
        terminal::print_diagnostic("nothing matches; a glob must match the whole name, so try '*part*'");
    }
    let width = response.entries.iter().map(|entry| entry.module.len()).max().unwrap_or(0);
    let line = |entry: &Entry| {
        format!("{:<9} {:<width$}  {}\n", entry.kind, escape_controls(&entry.module), escape_controls(&entry.name))
    };
    terminal::print(response.entries.iter().map(line).collect::<String>())?;
    Ok(ExitCode::SUCCESS)
}
