//! Where the records of a recording go: to its file, and into the profile that its summary is made from.

use std::{fs::File, io};

use anyhow::{Context, Result};
use rprofd_proto::{file::Writer, v1::record::Kind};

use crate::{arguments::Output, attachments, profile::Profile, store::create};

/// If the disk fails, the rest is still reported from memory.
pub struct Destination<'a> {
    output: &'a Output,
    /// Whether the targets are on this host.
    is_local: bool,
    file: Option<io::Result<Writer<File>>>,
    pub profile: Profile,
}

impl<'a> Destination<'a> {
    pub fn new(output: &'a Output, is_local: bool) -> Self {
        Self { output, is_local, file: None, profile: output.format.empty_profile() }
    }

    /// The file is made when the recording has started.
    pub fn add(&mut self, record: Kind) -> Result<()> {
        if let Kind::Started(_) = record {
            let path = &self.output.path;
            self.file = Some(Writer::new(create(path).with_context(|| format!("cannot write {}", path.display()))?));
        }
        if let Kind::Finished(_) = record {
            attachments::gather(&self.profile, !self.output.no_source, self.is_local)
                .into_iter()
                .try_for_each(|attachment| self.add(attachment))?;
        }
        if let Some(Ok(writer)) = &mut self.file
            && let Err(error) = writer.write(&record.clone().into())
        {
            self.file = Some(Err(error));
        }
        self.profile.add(record);
        Ok(())
    }

    /// Prints the summary of a recording that has ended with `outcome`.
    pub fn report(self, outcome: Result<()>) -> Result<()> {
        let Self { output: Output { path, format, .. }, file: Some(file), mut profile, .. } = self else {
            return outcome;
        };
        profile.close(path);
        // After a failure, whatever was measured is still worth having. A command that never ran leaves nothing to say.
        if (outcome.is_ok() && !profile.processes.is_empty()) || profile.has_measurements() {
            format.print(&profile)?;
        }
        outcome?;
        file.map(drop).with_context(|| format!("cannot write all of {}", path.display()))
    }
}
