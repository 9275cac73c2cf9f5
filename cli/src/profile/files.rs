//! Reads several profile files into one profile. The recordings are laid end to end in time, except that recordings
//! made at the same time on different hosts overlap.

use std::{
    fs::File,
    io::BufReader,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use rprofd_proto::{
    file::{self, Reader},
    v1::{Started, record::Kind},
};

use super::{Profile, coz, relocate, relocation::Relocation};

/// A profile file whose first record has been read, so that files can be sorted by when they started.
struct OpenedFile<'a> {
    path: &'a Path,
    reader: Reader<BufReader<File>>,
    first: Option<Kind>,
}

impl<'a> OpenedFile<'a> {
    fn new(path: &'a Path) -> Result<Self, file::Error> {
        let mut reader = Reader::new(BufReader::new(File::open(path)?))?;
        Ok(Self { path, first: reader.read()?.and_then(|record| record.kind), reader })
    }

    fn started(&self) -> Started {
        if let Some(Kind::Started(started)) = &self.first { started.clone() } else { Started::default() }
    }
}

fn is_rprofd_profile(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| Reader::new(file).is_ok())
}

/// Whether `path` is a profile of rprofd or of Coz. Only regular files are examined, because reading from a pipe would
/// consume its data.
pub fn is_profile(path: &Path) -> bool {
    path.is_file() && (is_rprofd_profile(path) || coz::is_coz(path))
}

impl Profile {
    /// Adds the files at `paths`: first the Coz profiles, then the rprofd profiles in the order in which they started.
    pub fn read(&mut self, paths: &[PathBuf]) -> Result<()> {
        self.read_rewriting(paths, |_| {})
    }

    /// Like [`Self::read`], but lets `rewrite` change each record of an rprofd profile first.
    pub fn read_rewriting(&mut self, paths: &[PathBuf], mut rewrite: impl FnMut(&mut Kind)) -> Result<()> {
        let failure = |path: &Path| format!("cannot read {}", path.display());
        let (coz_paths, rprofd_paths): (Vec<_>, Vec<_>) =
            paths.iter().partition(|path| path.is_file() && !is_rprofd_profile(path) && coz::is_coz(path));
        coz_paths.into_iter().try_for_each(|path| self.read_coz(path).with_context(|| failure(path)))?;
        let mut files = rprofd_paths
            .into_iter()
            .map(|path| OpenedFile::new(path).with_context(|| failure(path)))
            .collect::<Result<Vec<_>>>()?;
        files.sort_by_key(|file| file.started().unix_time_ns);
        let mut hosts: Vec<String> = files.iter().map(|file| file.started().host).collect();
        hosts.sort();
        hosts.dedup();
        let mut previous: Option<Started> = None;
        for mut file in files {
            let started = file.started();
            let previous_on_other_host =
                previous.replace(started.clone()).filter(|previous| previous.host != started.host);
            let wall_clock_offset_ns = previous_on_other_host
                .map(|previous| self.offset_ns.saturating_add(started.unix_time_ns - previous.unix_time_ns));
            self.offset_ns = wall_clock_offset_ns.unwrap_or(u64::MAX).min(self.elapsed_ns);
            self.ending = None;
            let index = hosts.binary_search(&started.host).unwrap_or(0) as u32;
            let host = if hosts.len() > 1 { started.host } else { String::new() };
            // Ids need no interleaving, because each file is read to its end before the next.
            let relocation = Relocation { host, index, id_stride: 1, id_offset: 0, shift_ns: 0 };
            if let Some(mut first) = file.first.take() {
                rewrite(&mut first);
                self.add(first);
            }
            while let Some(record) = file.reader.read().with_context(|| failure(file.path))? {
                if let Some(mut record) = record.kind {
                    rewrite(&mut record);
                    relocate(&mut record, &relocation);
                    self.add(record);
                }
            }
            self.close(file.path);
        }
        Ok(())
    }
}
