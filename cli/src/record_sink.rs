//! Receives the records of a recording: writes each to the profile file, and adds it to the in-memory profile from
//! which the summary is printed.

use std::{fs::File, io};

use anyhow::{Context, Result};
use rprofd_proto::{file::Writer, v1::record::Kind};

use crate::{
    arguments::Output, attachments, debug_files::LateNames, formats::text, output_file, profile::Profile,
    target_roots::TargetRoots,
};

/// The profile file and the in-memory profile of one recording. If a write to the file fails, the summary still covers
/// the whole recording.
pub struct RecordSink<'a> {
    output: &'a Output,
    /// Whether the targets are on this host.
    is_local: bool,
    roots: TargetRoots,
    /// `None` until the recording has started, and an error once a write has failed.
    file: Option<io::Result<Writer<File>>>,
    pub profile: Profile,
}

impl<'a> RecordSink<'a> {
    pub fn new(output: &'a Output, is_local: bool) -> Self {
        Self { output, is_local, roots: TargetRoots::default(), file: None, profile: output.format.empty_profile() }
    }

    /// Stores one record. `Started` creates the file, and `Finished` is preceded by the attachments.
    pub fn add(&mut self, record: Kind) -> Result<()> {
        if let Kind::Started(_) = record {
            let path = &self.output.path;
            self.file = Some(Writer::new(
                output_file::create(path).with_context(|| format!("cannot write {}", path.display()))?,
            ));
        }
        if let Kind::Process(process) = &record
            && self.is_local
            && !self.output.no_source
        {
            self.roots.add(process);
        }
        if let Kind::Finished(_) = record {
            for attachment in attachments::gather(&self.profile, &self.roots, !self.output.no_source, self.is_local) {
                self.add(attachment)?;
            }
        }
        if let Some(Ok(writer)) = &mut self.file
            && let Err(error) = writer.write(&record.clone().into())
        {
            self.file = Some(Err(error));
        }
        self.profile.add(record);
        Ok(())
    }

    /// Prints the summary of a recording that has ended with `outcome`. Returns the recording's error, or else any
    /// error from writing the file.
    pub fn report(self, outcome: Result<()>) -> Result<()> {
        let Self { output: Output { path, format, is_one_of_many, .. }, file: Some(file), mut profile, .. } = self
        else {
            return outcome;
        };
        profile.close(path);
        let wants_summary = !*is_one_of_many || format.name != text::FORMAT.name;
        // Only now is it known which debug files are worth fetching from debuginfod.
        if let Some(mut names) = LateNames::new(&[])
            && wants_summary
            && file.is_ok()
            && path.is_file()
            && profile.has_functions_without_symbols()
        {
            profile = format.empty_profile();
            profile.read_rewriting(std::slice::from_ref(path), |record| names.apply(record))?;
        }
        // After a failure, whatever was measured is still worth printing. A command that never ran has no summary.
        if wants_summary && ((outcome.is_ok() && !profile.processes.is_empty()) || profile.has_measurements()) {
            format.print(&profile)?;
        }
        outcome?;
        file.with_context(|| format!("cannot write all of {}", path.display()))?;
        Ok(())
    }
}
