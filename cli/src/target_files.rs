//! Opens files of a process on this host. The process's owner chooses what lies at each path, so a path never leads out
//! of the process's root folder, and no device or pipe is opened.

use std::{
    collections::BTreeSet,
    fs::File,
    io::Read,
    os::fd::{AsFd, AsRawFd},
    path::{Path, PathBuf},
};

use procfs::{
    FromBufRead,
    process::{MMapPath, MemoryMap, MemoryMaps, Process},
};
use rprofd_proto::v1;
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

/// The text of one of the process's files in `/proc`, which need not be UTF-8.
pub fn read_proc(process: &Process, file: &str) -> Option<String> {
    let mut bytes = Vec::new();
    process.open_relative(file).ok()?.read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The process that a record announces, if the record's id leads to the same process here. It does not if the client has
/// another PID namespace.
pub fn find_announced(announced: &v1::Process) -> Option<Process> {
    let process = Process::new(announced.pid as i32).ok()?;
    read_proc(&process, "cmdline")?.replace('\0', " ").starts_with(&announced.command).then_some(process)
}

/// The paths of the files that the process has mapped, in those mappings that `is_wanted` accepts.
pub fn mapped_paths(process: &Process, is_wanted: impl Fn(&MemoryMap) -> bool) -> BTreeSet<PathBuf> {
    let maps = read_proc(process, "maps").and_then(|text| MemoryMaps::from_buf_read(text.as_bytes()).ok());
    let path = |map: MemoryMap| if let MMapPath::Path(path) = map.pathname { Some(path) } else { None };
    maps.into_iter().flatten().filter(is_wanted).filter_map(path).collect()
}

/// An `O_PATH` descriptor for `path`, as the process resolves it.
pub fn locate(process: &Process, path: &Path) -> Option<File> {
    let (root, confinement) =
        (process.open_relative("root").ok()?, ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS);
    openat2(root, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), confinement).ok().map(File::from)
}

/// A path that leads to the file which `handle` refers to, whatever has become of the file's own path.
pub fn path_of(handle: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", handle.as_fd().as_raw_fd()).into()
}

/// Opens the regular file that the process has at `path`.
pub fn open(process: &Process, path: &Path) -> Option<File> {
    let handle = locate(process, path).filter(|handle| handle.metadata().is_ok_and(|file| file.is_file()))?;
    File::open(path_of(&handle)).ok()
}
