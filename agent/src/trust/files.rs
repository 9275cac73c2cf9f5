//! Opens debug files for the parser. The paths of such files come from the target, and the parser may have been taken
//! over by the target's binary. So the parser gets only ELF files, and only with the rights of the target's owner,
//! unless the caller has named the folder.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::fs::FileExt,
    },
    path::{Path, PathBuf},
    sync::Arc,
    thread,
};

use procfs::{FromBufRead, process::Status};
use rprofd_code::FileOpener;
use rprofd_proto::v1::Owner;
use rustix::{
    fs::{FileType, MemfdFlags, Mode, OFlags, ResolveFlags, fstat, memfd_create, openat2},
    process::{Gid, Uid},
    thread::{
        CapabilitySet, CapabilitySets, capabilities, set_capabilities, set_thread_groups, set_thread_res_gid,
        set_thread_res_uid,
    },
};

use super::Caller;
use crate::process::Process;

/// Returns the ids with which `process` opens files, or `None` if the process has gone.
pub fn owner_of(process: &Process) -> Option<Owner> {
    let status = Status::from_buf_read(process.read("status").ok()?.as_bytes()).ok()?;
    let ours = Process::open(std::process::id()).ok().and_then(|daemon| daemon.namespace("user"));
    let shares_namespace = ours == Some(process.namespace("user")?);
    let overrides = CapabilitySet::from_bits_retain(status.capeff).contains(CapabilitySet::DAC_OVERRIDE);
    Some(Owner {
        uid: status.fuid,
        gid: status.fgid,
        groups: status.groups,
        privileged: status.fuid == 0 && overrides && shares_namespace,
    })
}

/// Runs `work` with no more rights to files than `owner` has. Returns `None` if the rights cannot be taken on.
fn with_rights_of<T: Send>(owner: &Owner, work: impl FnOnce() -> T + Send) -> Option<T> {
    if owner.privileged {
        return Some(work());
    }
    // Credentials belong to a thread, so a temporary thread takes on the owner's, and ends without changing back.
    let as_owner = || {
        set_thread_groups(&owner.groups.iter().map(|&group| Gid::from_raw(group)).collect::<Vec<_>>()).ok()?;
        // Only the effective ids change. If the real or saved ids did, the owner could signal this thread.
        set_thread_res_gid(None, Gid::from_raw(owner.gid), None).ok()?;
        set_thread_res_uid(None, Uid::from_raw(owner.uid), None).ok()?;
        set_capabilities(None, CapabilitySets { effective: CapabilitySet::empty(), ..capabilities(None).ok()? })
            .ok()?;
        Some(work())
    };
    thread::scope(|scope| thread::Builder::new().spawn_scoped(scope, as_owner).ok()?.join().ok()?)
}

/// Opens the debug files of one module of a target, on behalf of a caller.
pub struct CallerFiles {
    caller: Arc<Caller>,
    owner: Owner,
    /// The folders under which each path is looked up: the target's root folder, then the caller's.
    roots: [Option<File>; 2],
    debug_dirs: Vec<PathBuf>,
}

impl CallerFiles {
    pub fn new(caller: Arc<Caller>, target: &Process, debug_dirs: Vec<PathBuf>) -> Self {
        let caller_root = caller.root.as_ref().and_then(|root| root.try_clone().ok());
        let roots = [target.open_file("root").ok(), caller_root];
        // A caller other than root is the owner of all their targets.
        let owner = match caller.uid {
            0 => owner_of(target).unwrap_or_else(Owner::nobody),
            uid => Owner { uid, gid: caller.gid, groups: caller.groups.clone(), privileged: false },
        };
        Self { caller, owner, roots, debug_dirs }
    }

    /// Opens the regular file at `path` under the target's root folder, if the target's owner owns it. Anyone can put a
    /// file or a link in a folder such as `/tmp`, so another user's file is left alone, and no link is followed.
    pub fn open_owned_by_target(&self, path: &Path) -> Option<File> {
        let open = || {
            let folder = open_path(self.roots[0].as_ref()?, path.parent()?, ResolveFlags::IN_ROOT)?;
            let handle =
                open_path(folder, path.file_name()?.as_ref(), ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS)?;
            (fstat(&handle).ok()?.st_uid == self.owner.uid).then(|| open_regular(&handle).ok())?
        };
        with_rights_of(&self.owner, open)?
    }

    /// Opens `path` with the daemon's rights, if the caller is root and `path` stays inside a folder that root named.
    fn open_in_named_folder(&self, path: &Path) -> Option<File> {
        let root = self.caller.root.as_ref().filter(|_| self.caller.uid == 0)?;
        self.debug_dirs.iter().find_map(|folder| {
            let rest = path.strip_prefix(folder).ok()?;
            open_elf(&open_path(open_path(root, folder, ResolveFlags::IN_ROOT)?, rest, ResolveFlags::BENEATH)?)
        })
    }
}

/// Returns an `O_PATH` descriptor for `path`, resolved inside `folder`. The file is not really opened, since opening a
/// device or a pipe could have side effects, or never return.
fn open_path(folder: impl AsFd, path: &Path, confinement: ResolveFlags) -> Option<OwnedFd> {
    openat2(folder, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), confinement | ResolveFlags::NO_MAGICLINKS).ok()
}

/// Opens for reading the file that an `O_PATH` descriptor refers to. Fails unless that file is a regular file.
pub fn open_regular(handle: &OwnedFd) -> io::Result<File> {
    if FileType::from_raw_mode(fstat(handle)?.st_mode) != FileType::RegularFile {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    File::open(format!("/proc/self/fd/{}", handle.as_raw_fd()))
}

/// Opens the regular file that an `O_PATH` descriptor refers to, if it is an ELF file other than a core dump, which
/// holds the memory of a process. Any other file is replaced by an empty one, so that the parser reports it as damaged.
fn open_elf(handle: &OwnedFd) -> Option<File> {
    let (file, mut header) = (open_regular(handle).ok()?, [0; 18]);
    // The size is checked first. The files of `/proc` have none, and a read of one can block or consume what it returns.
    let is_elf = file.metadata().ok()?.len() >= header.len() as u64
        && file.read_exact_at(&mut header, 0).is_ok()
        && header.starts_with(b"\x7fELF")
        && u16::from_ne_bytes([header[16], header[17]]) != libc::ET_CORE;
    if is_elf { Some(file) } else { memfd_create("empty", MemfdFlags::CLOEXEC).ok().map(File::from) }
}

impl FileOpener for CallerFiles {
    fn open(&self, path: &Path) -> Vec<File> {
        let open = |root| open_elf(&open_path(root, path, ResolveFlags::IN_ROOT)?);
        let mut files: Vec<File> =
            with_rights_of(&self.owner, || self.roots.iter().flatten().filter_map(open).collect()).unwrap_or_default();
        if !self.owner.privileged {
            files.extend(self.open_in_named_folder(path));
        }
        files
    }

    fn debug_dirs(&self) -> &[PathBuf] {
        &self.debug_dirs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_elf_files_other_than_core_dumps_are_opened() {
        let folder = tempfile::tempdir().unwrap();
        let opens = |content: &[u8]| {
            std::fs::write(folder.path().join("file"), content).unwrap();
            let handle = open_path(File::open(&folder).unwrap(), "file".as_ref(), ResolveFlags::BENEATH);
            open_elf(&handle.unwrap()).unwrap().metadata().unwrap().len() > 0
        };
        let elf = |kind: u16| [&b"\x7fELF"[..], &[0; 12], &kind.to_ne_bytes()].concat();
        assert!(opens(&elf(libc::ET_REL)) && opens(&elf(libc::ET_DYN)));
        assert!(!opens(&elf(libc::ET_CORE)) && !opens(b"some text that is long enough"));
    }
}
