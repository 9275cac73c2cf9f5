//! Reads the source files that a target's debug info names. The target's owner chooses those paths, so root reads them
//! with that owner's rights. Every check is made on the open file, which cannot be swapped for another meanwhile.

use std::{
    fs::{self, File},
    io::Read,
    os::fd::{AsFd, AsRawFd},
    path::Path,
    thread,
};

use rprofd_proto::v1::Owner;
use rustix::{
    fs::{CWD, Mode, OFlags, ResolveFlags, openat2},
    process::{Gid, Uid, geteuid},
    thread::{
        CapabilitySet, CapabilitySets, capabilities, set_capabilities, set_thread_groups, set_thread_res_gid,
        set_thread_res_uid,
    },
};

use crate::target_roots::TargetRoots;

const MAX_FILE_BYTES: u64 = 4 << 20;
/// Only files with these extensions are read, so that debug info cannot get an arbitrary file into a profile.
const SOURCE_EXTENSIONS: &str =
    "c cc cpp cxx c++ h hh hpp hxx inc inl ipp tcc cu cuh cl rs go f for f77 f90 f95 f03 f08 s d zig py js mjs cjs";

/// Runs `work` with no more rights to files than `owner` has. Returns `None` if the rights cannot be taken on.
fn with_rights_of<T: Send>(owner: &Owner, work: impl FnOnce() -> Option<T> + Send) -> Option<T> {
    // Only root can take on another's rights, and any other user records only their own processes.
    if owner.privileged || !geteuid().is_root() {
        return work();
    }
    // Credentials belong to a thread, so a temporary thread takes on the owner's, and ends without changing back.
    let as_owner = || {
        set_thread_groups(&owner.groups.iter().map(|&group| Gid::from_raw(group)).collect::<Vec<_>>()).ok()?;
        // Only the effective ids change. If the real or saved ids did, the owner could signal this thread.
        set_thread_res_gid(None, Gid::from_raw(owner.gid), None).ok()?;
        set_thread_res_uid(None, Uid::from_raw(owner.uid), None).ok()?;
        set_capabilities(None, CapabilitySets { effective: CapabilitySet::empty(), ..capabilities(None).ok()? })
            .ok()?;
        work()
    };
    thread::scope(|scope| thread::Builder::new().spawn_scoped(scope, as_owner).ok()?.join().ok()?)
}

/// Opens `path`, if it leads to a regular file with the extension of source code. With a `root`, the path and its links
/// are resolved inside that folder.
fn open(root: Option<&File>, path: &Path) -> Option<File> {
    // `O_PATH` does not really open the file, which could block or have side effects for a pipe or a device. The links
    // in `/proc/self` are refused, since they lead past folders that the owner cannot enter.
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let (folder, confinement) = root.map_or((CWD, ResolveFlags::empty()), |root| (root.as_fd(), ResolveFlags::IN_ROOT));
    let handle =
        File::from(openat2(folder, path, flags, Mode::empty(), confinement | ResolveFlags::NO_MAGICLINKS).ok()?);
    let link = format!("/proc/self/fd/{}", handle.as_raw_fd());
    let extension = fs::read_link(&link).ok()?.extension()?.to_ascii_lowercase();
    if !handle.metadata().ok()?.is_file() || !SOURCE_EXTENSIONS.split(' ').any(|known| extension == known) {
        return None;
    }
    File::open(link).ok()
}

/// Reads a source file in the targets' containers, or else in the client's own files, where it may have been built. A
/// profile does not tell which of its processes has named a path, so a file that differs between containers is left out.
pub fn read(path: &Path, roots: &TargetRoots, owners: &[Owner]) -> Option<Vec<u8>> {
    let mut contents = roots.folders().filter_map(|root| read_under(Some(root), path, owners));
    match contents.next() {
        Some(first) => contents.all(|other| other == first).then_some(first),
        None => read_under(None, path, owners),
    }
}

/// Returns `None` if the file is missing, too large or not source code, or if any of `owners` could not read it.
fn read_under(root: Option<&File>, path: &Path, owners: &[Owner]) -> Option<Vec<u8>> {
    let (first, others) = owners.split_first().filter(|_| path.is_absolute())?;
    let read_as = |owner| {
        with_rights_of(owner, || {
            let mut content = Vec::new();
            open(root, path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut content).ok()?;
            Some(content).filter(|content| content.len() as u64 <= MAX_FILE_BYTES)
        })
    };
    // The contents are compared, because the path may lead to another file each time.
    read_as(first).filter(|content| others.iter().all(|owner| read_as(owner).as_ref() == Some(content)))
}
