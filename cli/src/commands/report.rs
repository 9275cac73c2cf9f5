//! `rprofctl report`.

use std::{io::Write, process::ExitCode};

use anyhow::{Context, Result};

use crate::{
    arguments::Report,
    formats::{Format, mitos},
    profile::files::is_profile,
    store,
};

pub fn report(Report { files, format, output, trace_queue }: Report) -> Result<ExitCode> {
    let mut profile = format.empty_profile();
    profile.opencl.options.trace_queue = trace_queue;
    profile.read(&files)?;
    match output {
        None => format.print(&profile)?,
        Some(folder) if matches!(format, Format::Mitos) => {
            format.require_data(&profile)?;
            mitos::write(&profile, &folder).with_context(|| format!("cannot write {}", folder.display()))?;
        }
        Some(path) => {
            let report = format.render(&profile)?;
            // A report can be made again, so it may replace an earlier one, but never a profile.
            let file = if is_profile(&path) { store::create(&path) } else { std::fs::File::create(&path) };
            file.and_then(|mut file| file.write_all(&report))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
