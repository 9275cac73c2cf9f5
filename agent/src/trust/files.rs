//! Opens debug files with the caller's rights. Their paths come from the target, so ours must never be used.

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
use crate::target::Process;

pub struct CallerFiles {
    caller: Arc<Caller>,
    /// The target's root folder and the caller's.
    roots: Vec<File>,
    debug_dirs: Vec<PathBuf>,
}

impl CallerFiles {
    pub fn new(caller: Arc<Caller>, target: &Process, debug_dirs: Vec<PathBuf>) -> Self {
        let own = caller.root.as_ref().and_then(|root| root.try_clone().ok());
        let roots = target.proc.open_relative("root").into_iter().chain(own).collect();
        Self { caller, roots, debug_dirs }
    }
}

/// Only a handle, since really opening a device or a pipe could have effects, or never return.
fn locate(root: &File, path: &Path) -> Option<OwnedFd> {
    let confined = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    openat2(root, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), confined).ok()
}

/// Opens what a handle stands for, if that is a regular file.
pub fn open_regular(handle: &OwnedFd) -> io::Result<File> {
    if FileType::from_raw_mode(fstat(handle)?.st_mode) != FileType::RegularFile {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    File::open(format!("/proc/self/fd/{}", handle.as_raw_fd()))
}

impl FileOpener for CallerFiles {
    fn open(&self, path: &Path) -> Vec<File> {
        let open = || self.roots.iter().filter_map(|root| open_regular(&locate(root, path)?).ok()).collect();
        if self.caller.uid == 0 {
            return open();
        }
        // Credentials belong to a thread, and this one ends with them.
        let as_caller = || {
            let (uid, gid) = (Uid::from_raw(self.caller.uid), Gid::from_raw(self.caller.gid));
            set_thread_groups(&self.caller.groups.iter().map(|&group| Gid::from_raw(group)).collect::<Vec<_>>())
                .ok()?;
            // The real and saved ids stay ours, or the caller could signal this thread.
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
