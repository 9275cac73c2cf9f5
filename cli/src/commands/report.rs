//! `rprofctl report`: turns saved profiles into a report, without a daemon.

use std::process::ExitCode;

use anyhow::Result;

use crate::{arguments::Report, debug_files::LateNames};

pub fn report(Report { files, format, output, trace_queue, debug }: Report) -> Result<ExitCode> {
    let mut profile = format.empty_profile();
    profile.opencl.options.trace_queue = trace_queue;
    match LateNames::new(&debug.debug_dirs) {
        Some(mut names) => profile.read_rewriting(&files, |record| names.apply(record))?,
        None => profile.read(&files)?,
    }
    match output {
        None => format.print(&profile)?,
        Some(path) => format.save(&profile, &path)?,
    }
    Ok(ExitCode::SUCCESS)
}
