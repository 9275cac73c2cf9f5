//! `rprofctl report`: turns saved profiles into a report, without a daemon.

use std::process::ExitCode;

use anyhow::Result;

use crate::{arguments::Report, debug_files::LateNames, formats::text, profile::View, terminal};

pub fn report(Report { files, format, output, trace_queue, top, focus, debug }: Report) -> Result<ExitCode> {
    if format.name != text::FORMAT.name && (top.is_some() || focus.is_some()) {
        return Err(terminal::wrong_usage("--top and --focus are only for --format text"));
    }
    let mut profile = format.empty_profile();
    profile.view = View { top: top.map(|rows| rows as usize), focus };
    profile.opencl.options.trace_queue = trace_queue;
    match LateNames::new(&debug.debug_dirs) {
        Some(mut names) => profile.read_rewriting(&files, |record| names.apply(record))?,
        None => profile.read(&files)?,
    }
    match output.filter(|path| path.as_os_str() != "-") {
        None => format.print(&profile)?,
        Some(path) => format.save(&profile, &path)?,
    }
    Ok(ExitCode::SUCCESS)
}
