//! Reads several profile files into one profile. The recordings are laid end to end in time, except that recordings
//! of different processes that were made at the same time overlap, as those of the ranks of a job do.

use std::{
    fs::File,
    io::BufReader,
    mem::take,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use rprofd_proto::{
    file::{self, Reader},
    v1::{Started, Warning, record::Kind},
};

use super::{
    Profile, coz, merged_warnings, relocate,
    relocation::{MAX_HOSTS, Relocation},
};

/// The most records at the start of a file that are searched for its first process.
const MAX_LEADING_RECORDS: usize = 100;

/// What is known of a file before its turn to be read.
struct Input<'a> {
    path: &'a Path,
    started: Started,
    first_pid: Option<u32>,
    /// Only a file that cannot be read twice, such as a pipe, stays open. A job can have more files than may be open.
    kept_open: Option<OpenedFile<'a>>,
}

impl<'a> Input<'a> {
    fn new(path: &'a Path) -> Result<Self, file::Error> {
        let mut file = OpenedFile::new(path)?;
        let started = file.started();
        if !path.is_file() {
            return Ok(Self { path, started, first_pid: None, kept_open: Some(file) });
        }
        let mut leading = std::iter::from_fn(|| file.next_intact().ok().flatten()).take(MAX_LEADING_RECORDS);
        let first_pid =
            leading.find_map(|record| if let Kind::Process(process) = record { Some(process.pid) } else { None });
        Ok(Self { path, started, first_pid, kept_open: None })
    }

    /// How long after `earlier` this recording began, if the two may overlap in the profile. Two recordings of one
    /// process may not, since its threads would be in two places at once.
    fn lag_behind(&self, earlier: &Self) -> Option<u64> {
        let is_other_process = self.first_pid.zip(earlier.first_pid).is_some_and(|(pid, other)| pid != other);
        let lag_ns = self.started.unix_time_ns - earlier.started.unix_time_ns;
        (is_other_process || self.started.host != earlier.started.host).then_some(lag_ns)
    }
}

/// A profile file whose first record has been read.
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
        let mut inputs = rprofd_paths
            .into_iter()
            .map(|path| Input::new(path).with_context(|| failure(path)))
            .collect::<Result<Vec<_>>>()?;
        inputs.sort_by_key(|input| input.started.unix_time_ns);
        let mut hosts: Vec<String> = inputs.iter().map(|input| input.started.host.clone()).collect();
        hosts.sort();
        hosts.dedup();
        ensure!(
            hosts.len() <= MAX_HOSTS as usize,
            "the files are of {} hosts, and a profile holds at most {MAX_HOSTS}",
            hosts.len()
        );
        let (has_several, mut previous) = (inputs.len() > 1, None);
        for mut input in inputs {
            let reopen = || OpenedFile::new(input.path).with_context(|| failure(input.path));
            let mut file = input.kept_open.take().map_or_else(reopen, Ok)?;
            // An id whose definition was lost to damage would take its meaning from an earlier file.
            let stops_at_damage = previous.is_some();
            let lag_ns = previous.as_ref().and_then(|previous| input.lag_behind(previous));
            self.offset_ns = self.offset_ns.saturating_add(lag_ns.unwrap_or(u64::MAX)).min(self.elapsed_ns);
            self.ending = None;
            let index = hosts.binary_search(&input.started.host).unwrap_or(0) as u32;
            let host = if hosts.len() > 1 { input.started.host.clone() } else { String::new() };
            previous = Some(input);
            // Ids need no interleaving, because each file is read to its end before the next.
            let relocation = Relocation { host, index, id_stride: 1, id_offset: 0, shift_ns: 0 };
            // The files of a job have the same code instrumented, so those counts are not added up.
            let (functions, loops) = (take(&mut self.trace.functions), take(&mut self.trace.loops));
            let has_lost_start = !file.damaged_at.is_empty();
            let mut next = file.first.take();
            while let Some(mut record) = next.filter(|_| !stops_at_damage || file.damaged_at.is_empty()) {
                self.collectors.extend(collector_of(&record).filter(|_| has_lost_start).map(str::to_owned));
                rewrite(&mut record);
                relocate(&mut record, &relocation);
                self.add(record);
                next = file.next_intact().with_context(|| failure(file.path))?;
            }
            (self.trace.functions, self.trace.loops) =
                (self.trace.functions.max(functions), self.trace.loops.max(loops));
            self.warnings.extend(file.damage_warning(stops_at_damage));
            self.close(file.path);
        }
        if has_several {
            self.warnings = merged_warnings::fold_hosts(&self.warnings, &hosts);
            self.warnings.extend(merged_warnings::missing_ranks(&self.processes));
        }
        Ok(())
    }
}
