//! `rprofctl list`.

use std::process::ExitCode;

use anyhow::Result;
use rprofd_proto::v1::{ListRequest, list_response::Entry};

use crate::{
    arguments::{List, Place},
    daemon::Daemon,
    terminal::{self, plain},
};

pub async fn list(place: &Place, List { pid, glob, debug }: List) -> Result<ExitCode> {
    let mut daemon = Daemon::reach(place).await?;
    let request = ListRequest { pid, pattern: glob.unwrap_or_default(), debug_dirs: debug.debug_dirs };
    let response = daemon.client.list(request).await?.into_inner();
    daemon.leave().await;

    response.warnings.iter().for_each(|warning| terminal::say(format_args!("warning: {}", warning.message)));
    if response.entries.is_empty() {
        terminal::say("nothing matches; a glob must match the whole name, so try '*part*'");
    }
    let width = response.entries.iter().map(|entry| entry.module.len()).max().unwrap_or(0);
    let line = |entry: &Entry| format!("{:<9} {:<width$}  {}\n", entry.kind, plain(&entry.module), plain(&entry.name));
    terminal::print(response.entries.iter().map(line).collect::<String>())?;
    Ok(ExitCode::SUCCESS)
}
