//! `rprofctl completions`, and the man pages.

use std::{path::Path, process::ExitCode};

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::{arguments::Arguments, terminal};

pub fn completions(shell: Shell) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "rprofctl", &mut script);
    Ok(terminal::print(script).map(|()| ExitCode::SUCCESS)?)
}

/// Writes the man pages into `folder`: one for the program, and one for each command.
pub fn manual(folder: &Path) -> Result<ExitCode> {
    Ok(clap_mangen::generate_to(Arguments::command(), folder).map(|()| ExitCode::SUCCESS)?)
}
