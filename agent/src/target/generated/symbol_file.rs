//! A perf map or a jitdump file, which the parser reads as it grows.

use std::{
    fs::File,
    ops::Range,
    os::unix::fs::{FileExt, MetadataExt},
    path::Path,
    time::{Duration, SystemTime},
};

use rprofd_code::{
    file_length,
    generated::{CodeEvent, SymbolFormat},
};

use crate::{process::Process, target::ModuleCache, trust::CallerFiles};

/// The most parts of a file that are read for one batch of events, so that a huge file cannot stall the recording.
const MAX_CHUNKS: usize = 8;
/// How many of the last bytes that were read are compared, to see whether the file has been written anew.
const COMPARED_BYTES: u64 = 256;
/// The time of a process's start and that of a file's last change are both known only roughly.
const CLOCK_TOLERANCE: Duration = Duration::from_millis(50);

/// Whether `path` is that of a jitdump file, which a process maps as code so that profilers notice it.
pub fn is_jitdump(path: &Path) -> bool {
    path.file_name()
        .and_then(|name| name.to_str())
        .is_some_and(|name| name.starts_with("jit-") && name.ends_with(".dump"))
}

/// Where a process writes its perf map, and when the process started. An older file is that of an earlier process.
struct PerfMapOrigin {
    path: String,
    started_at: SystemTime,
}

pub struct SymbolFile {
    format: SymbolFormat,
    origin: Option<PerfMapOrigin>,
    file: Option<File>,
    /// How far the file has been read, and the bytes just before that offset.
    offset: u64,
    last_bytes: Vec<u8>,
    /// The length of the file when reading it last made no progress.
    stalled_at: Option<u64>,
}

impl SymbolFile {
    pub fn new(format: SymbolFormat) -> Self {
        Self { format, origin: None, file: None, offset: 0, last_bytes: Vec::new(), stalled_at: None }
    }

    pub fn is_open(&self) -> bool {
        self.file.is_some()
    }

    /// Opens the file that `process` has mapped at `addresses`.
    pub fn open_mapped(&mut self, process: &Process, addresses: &Range<u64>, files: &CallerFiles) {
        self.file = process.mapped_file(addresses).and_then(|handle| files.open_mapped(&handle).ok());
    }

    /// Opens the perf map of `process`, if there is one. A map that has been deleted stays open.
    pub fn open_perf_map(&mut self, process: &Process, files: &CallerFiles) {
        let find = || {
            Some(PerfMapOrigin {
                path: format!("/tmp/perf-{}.map", process.own_pid()?),
                started_at: process.started_at()?,
            })
        };
        self.origin = self.origin.take().or_else(find);
        let Some(PerfMapOrigin { path, started_at }) = &self.origin else { return };
        let is_current = |file: &File| {
            file.metadata().and_then(|file| file.modified()).is_ok_and(|time| time >= *started_at - CLOCK_TOLERANCE)
        };
        let Some(file) = files.open_owned_by_target(path.as_ref()).filter(is_current) else { return };
        let inode = |file: &File| file.metadata().ok().map(|file| file.ino());
        if self.file.as_ref().and_then(inode) != inode(&file) {
            *self = Self { origin: self.origin.take(), file: Some(file), ..Self::new(self.format) };
        }
    }

    /// The entries that have been written since the last call. A problem with the file is reported to `modules`.
    pub fn read_new_events(&mut self, pid: u32, modules: &mut ModuleCache) -> Vec<CodeEvent> {
        let Some(file) = &self.file else { return Vec::new() };
        // Only a perf map is ever written anew.
        if matches!(self.format, SymbolFormat::PerfMap) && bytes_before(file, self.offset) != self.last_bytes {
            (self.offset, self.stalled_at) = (0, None);
        }
        let name =
            || self.origin.as_ref().map_or(format!("the jitdump file of process {pid}"), |origin| origin.path.clone());
        let (len, mut events) = (file_length(file).unwrap_or(0), Vec::new());
        for _ in 0..MAX_CHUNKS {
            if self.offset >= len || self.stalled_at == Some(len) {
                break;
            }
            let chunk = modules.parser().read_symbols(file, self.format, self.offset).unwrap_or_else(|reason| {
                modules.report_problem(format!("{}: {reason}", name()));
                Default::default()
            });
            if chunk.is_damaged {
                modules.report_problem(format!("{}: some of its entries are damaged, and are left out", name()));
            }
            self.stalled_at = (chunk.end <= self.offset).then_some(len);
            self.offset = self.offset.max(chunk.end);
            events.extend(chunk.events);
        }
        self.last_bytes = bytes_before(file, self.offset);
        events
    }
}

/// The last bytes of `file` before `offset`, or none if the file is shorter.
fn bytes_before(file: &File, offset: u64) -> Vec<u8> {
    let mut bytes = vec![0; offset.min(COMPARED_BYTES) as usize];
    let start = offset - bytes.len() as u64;
    file.read_exact_at(&mut bytes, start).map_or(Vec::new(), |()| bytes)
}
