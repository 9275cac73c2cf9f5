//! Reads several profiles as one. Recordings follow each other, unless they were made on different hosts at once.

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

use super::{Profile, coz, relocation::Relocation};

/// A file with its first record read.
struct Opened<'a> {
    path: &'a Path,
    reader: Reader<BufReader<File>>,
    first: Option<Kind>,
}

impl<'a> Opened<'a> {
    fn new(path: &'a Path) -> Result<Self, file::Error> {
        let mut reader = Reader::new(BufReader::new(File::open(path)?))?;
        Ok(Self { path, first: reader.read()?.and_then(|record| record.kind), reader })
    }

    fn started(&self) -> Started {
        if let Some(Kind::Started(started)) = &self.first { started.clone() } else { Started::default() }
    }
}

fn is_own(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| Reader::new(file).is_ok())
}

/// Of rprofd or of Coz. A pipe is not looked into.
pub fn is_profile(path: &Path) -> bool {
    path.is_file() && (is_own(path) || coz::is_coz(path))
}

impl Profile {
    pub fn read(&mut self, paths: &[PathBuf]) -> Result<()> {
        let failure = |path: &Path| format!("cannot read {}", path.display());
        let (of_coz, own): (Vec<_>, Vec<_>) =
            paths.iter().partition(|path| path.is_file() && !is_own(path) && coz::is_coz(path));
        of_coz.into_iter().try_for_each(|path| self.read_coz(path).with_context(|| failure(path)))?;
        let mut files =
            own.into_iter().map(|path| Opened::new(path).with_context(|| failure(path))).collect::<Result<Vec<_>>>()?;
        files.sort_by_key(|file| file.started().unix_time_ns);
        let mut hosts: Vec<String> = files.iter().map(|file| file.started().host).collect();
        hosts.sort();
        hosts.dedup();
        let mut previous: Option<Started> = None;
        for mut file in files {
            let started = file.started();
            let beside = previous.replace(started.clone()).filter(|previous| previous.host != started.host);
            let at_once =
                beside.map(|previous| self.offset_ns.saturating_add(started.unix_time_ns - previous.unix_time_ns));
            (self.offset_ns, self.ending) = (at_once.unwrap_or(u64::MAX).min(self.elapsed_ns), None);
            let index = hosts.binary_search(&started.host).unwrap_or(0) as u32;
            let host = if hosts.len() > 1 { started.host } else { String::new() };
            let relocation = Relocation { host, index, ids: (1, 0), shift_ns: 0 };
            file.first.take().into_iter().for_each(|first| self.add(first));
            while let Some(record) = file.reader.read().with_context(|| failure(file.path))? {
                record.kind.into_iter().for_each(|mut record| {
                    relocation.apply(&mut record);
                    self.add(record);
                });
            }
            self.close(file.path);
        }
        Ok(())
    }
}
