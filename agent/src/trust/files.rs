//! Opens debug files with the caller's rights. The paths of such files come from the target, so they must never be
//! opened with the daemon's rights.

use std::{
    fs::File,
    io,
    os::fd::{AsRawFd, OwnedFd},
    path::{Path, PathBuf},
    sync::Arc,
    thread,
};

use rprofd_code::FileOpener;
use rustix::{
    fs::{FileType, Mode, OFlags, ResolveFlags, fstat, openat2},
    process::{Gid, Uid},
    thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid},
};

use super::Caller;
use crate::process::Process;

/// Opens the debug files of one target on behalf of a caller.
pub struct CallerFiles {
    caller: Arc<Caller>,
    /// The folders under which each path is looked up: the target's root folder, then the caller's.
    roots: Vec<File>,
    debug_dirs: Vec<PathBuf>,
}

impl CallerFiles {
    pub fn new(caller: Arc<Caller>, target: &Process, debug_dirs: Vec<PathBuf>) -> Self {
        let caller_root = caller.root.as_ref().and_then(|root| root.try_clone().ok());
        let roots = target.proc.open_relative("root").into_iter().chain(caller_root).collect();
        Self { caller, roots, debug_dirs }
    }
}

/// Returns an `O_PATH` descriptor for `path`, resolved inside `root`. The file is not really opened, since opening a
/// device or a pipe could have side effects, or never return.
fn open_path(root: &File, path: &Path) -> Option<OwnedFd> {
    let confined = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    openat2(root, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), confined).ok()
}

/// Opens for reading the file that an `O_PATH` descriptor refers to. Fails unless that file is a regular file.
pub fn open_regular(handle: &OwnedFd) -> io::Result<File> {
    if FileType::from_raw_mode(fstat(handle)?.st_mode) != FileType::RegularFile {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    File::open(format!("/proc/self/fd/{}", handle.as_raw_fd()))
}

impl FileOpener for CallerFiles {
    fn open(&self, path: &Path) -> Vec<File> {
        let open = || self.roots.iter().filter_map(|root| open_regular(&open_path(root, path)?).ok()).collect();
        if self.caller.uid == 0 {
            return open();
        }
        // Credentials belong to a thread, so a temporary thread takes on the caller's, and ends without changing back.
        let as_caller = || {
            let (uid, gid) = (Uid::from_raw(self.caller.uid), Gid::from_raw(self.caller.gid));
            set_thread_groups(&self.caller.groups.iter().map(|&group| Gid::from_raw(group)).collect::<Vec<_>>())
                .ok()?;
            // Only the effective ids change. If the real or saved ids did, the caller could signal this thread.
            set_thread_res_gid(None, gid, None).ok()?;
            set_thread_res_uid(None, uid, None).ok()?;
            Some(open())
        };
        thread::scope(|scope| scope.spawn(as_caller).join()).ok().flatten().unwrap_or_default()
    }

    fn debug_dirs(&self) -> &[PathBuf] {
        &self.debug_dirs
    }
}
