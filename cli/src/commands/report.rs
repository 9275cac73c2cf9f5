//! `rprofctl report`: turns saved profiles into a report, without a daemon.

use std::process::ExitCode;

use anyhow::Result;

use crate::arguments::Report;

pub fn report(Report { files, format, output, trace_queue }: Report) -> Result<ExitCode> {
    let mut profile = format.empty_profile();
    profile.opencl.options.trace_queue = trace_queue;
    profile.read(&files)?;
    match output {
        None => format.print(&profile)?,
        Some(path) => format.save(&profile, &path)?,
    }
    Ok(ExitCode::SUCCESS)
}
