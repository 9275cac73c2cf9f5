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
    v1::{Started, Warning, record::Kind},
};

use super::{Profile, coz, relocate, relocation::Relocation};

/// A profile file whose first record has been read, so that files can be sorted by when they started.
struct OpenedFile<'a> {
    path: &'a Path,
    reader: Reader<BufReader<File>>,
    first: Option<Kind>,
    /// Where each damaged part of the file begins.
    damaged_at: Vec<u64>,
}

impl<'a> OpenedFile<'a> {
    fn new(path: &'a Path) -> Result<Self, file::Error> {
        let reader = Reader::new(BufReader::new(File::open(path)?))?;
        let mut file = Self { path, reader, first: None, damaged_at: Vec::new() };
        file.first = file.next_intact()?;
        match (&file.first, file.damaged_at.first()) {
            (None, Some(&at)) => Err(file::Error::Damaged(at)),
            _ => Ok(file),
        }
    }

    /// Returns the next record of a known kind, and notes any damage on the way there.
    fn next_intact(&mut self) -> Result<Option<Kind>, file::Error> {
        loop {
            match self.reader.read() {
                Ok(Some(record)) if record.kind.is_none() => {}
                Err(file::Error::Damaged(at)) => self.damaged_at.push(at),
                result => return Ok(result?.and_then(|record| record.kind)),
            }
        }
    }

    fn damage_warning(&self, stops_at_damage: bool) -> Option<Warning> {
        let (path, first) = (self.path.display(), self.damaged_at.first()?);
        let others = match self.damaged_at.len() {
            1 => String::new(),
            places => format!(" and in {} more places", places - 1),
        };
        let effect = match stops_at_damage {
            true => "the rest of it is left out; report on this file alone to read on",
            false => "the records there are left out, so totals may be too low, and names or callers may be missing",
        };
        Some(Warning::new("damaged", format!("{path} is damaged at byte {first}{others}; {effect}")))
    }

    fn started(&self) -> Started {
        if let Some(Kind::Started(started)) = &self.first { started.clone() } else { Started::default() }
    }
}

/// The collector that has made a record, which the profile cannot tell otherwise if its first record is lost.
fn collector_of(record: &Kind) -> Option<&'static str> {
    Some(match record {
        Kind::Activity(_) | Kind::Experiment(_) => "causal",
        Kind::Samples(_) => "sample",
        Kind::Trace(_) => "trace",
        Kind::Opencl(_) => "opencl",
        Kind::Memory(_) => "memory",
        Kind::OffCpu(_) => "off_cpu",
        Kind::Run(_) => "bench",
        _ => return None,
    })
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
            // An id whose definition was lost to damage would take its meaning from an earlier file.
            let stops_at_damage = previous.is_some();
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
            let has_lost_start = !file.damaged_at.is_empty();
            let mut next = file.first.take();
            while let Some(mut record) = next.filter(|_| !stops_at_damage || file.damaged_at.is_empty()) {
                self.collectors.extend(collector_of(&record).filter(|_| has_lost_start).map(str::to_owned));
                rewrite(&mut record);
                relocate(&mut record, &relocation);
                self.add(record);
                next = file.next_intact().with_context(|| failure(file.path))?;
            }
            self.warnings.extend(file.damage_warning(stops_at_damage));
            self.close(file.path);
        }
        Ok(())
    }
}
