//! Decides with whose rights a target's files are opened. The paths of debug files come from the target, and the parser may
//! have been taken over by the target's binary. So the parser gets only ELF files, and only with the rights of the
//! target's owner, unless the caller has named the folder.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    thread,
};

use procfs::{FromBufRead, process::Status};
use rprofd_code::FileOpener;
use rprofd_proto::v1::Owner;
use rustix::{
    fs::{ResolveFlags, fstat},
    process::{Gid, Uid},
    thread::{
        CapabilitySet, CapabilitySets, capabilities, set_capabilities, set_thread_groups, set_thread_res_gid,
        set_thread_res_uid,
    },
};

use super::{
    Caller,
    open::{Failure, open_elf, open_path, open_regular},
    opener::open_as,
};
use crate::process::Process;

/// The most files of a recording that are reported because they could not be opened.
const MAX_FAILURES: usize = 100;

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

/// Runs `work` with no more rights to files than `owner` has.
fn with_rights_of<T: Send>(owner: &Owner, work: impl FnOnce() -> T + Send) -> Result<T, Failure> {
    if owner.privileged {
        return Ok(work());
    }
    // Credentials belong to a thread, so a temporary thread takes on the owner's, and ends without changing back.
    let as_owner = || -> io::Result<T> {
        set_thread_groups(&owner.groups.iter().map(|&group| Gid::from_raw(group)).collect::<Vec<_>>())?;
        // Only the effective ids change. If the real or saved ids did, the owner could signal this thread.
        set_thread_res_gid(None, Gid::from_raw(owner.gid), None)?;
        set_thread_res_uid(None, Uid::from_raw(owner.uid), None)?;
        set_capabilities(None, CapabilitySets { effective: CapabilitySet::empty(), ..capabilities(None)? })?;
        Ok(work())
    };
    let outcome = thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, as_owner)?.join().map_err(|_| io::ErrorKind::Other)?
    });
    outcome.map_err(|error| Failure::Other(format!("rprofd cannot act as user {}: {error}", owner.uid)))
}

/// A message for each file of a recording that may well exist, but could not be opened. Each is handed out once.
#[derive(Default)]
pub struct OpenFailures(Mutex<(Vec<String>, usize)>);

impl OpenFailures {
    fn add(&self, path: &Path, failure: &Failure) {
        let message = match failure {
            Failure::Absent | Failure::NotRegular | Failure::FolderDenied => return,
            Failure::LookupForbidden => format!("debug files and perf maps: {failure}"),
            Failure::FileDenied | Failure::Other(_) => format!("{}: {failure}", path.display()),
        };
        let (messages, _) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if messages.len() < MAX_FAILURES && !messages.contains(&message) {
            messages.push(message);
        }
    }

    /// The messages that are new since the last call.
    pub fn take(&self) -> Vec<String> {
        let (messages, taken) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        messages[std::mem::replace(taken, messages.len())..].to_vec()
    }
}

/// Opens the files of one module of a target, on behalf of a caller.
pub struct CallerFiles {
    caller: Arc<Caller>,
    owner: Owner,
    /// The target's user namespace, if that is not the daemon's.
    user_namespace: Option<File>,
    /// The folders under which each path is looked up: the target's root folder, then the caller's.
    roots: [Option<File>; 2],
    debug_dirs: Vec<PathBuf>,
    failures: Arc<OpenFailures>,
}

impl CallerFiles {
    pub fn new(caller: Arc<Caller>, target: &Process, debug_dirs: Vec<PathBuf>, failures: Arc<OpenFailures>) -> Self {
        let caller_root = caller.root.as_ref().and_then(|root| root.try_clone().ok());
        let roots = [target.open_link("root").map(File::from), caller_root];
        // A caller other than root is the owner of all their targets.
        let owner = match caller.uid {
            0 => owner_of(target).unwrap_or_else(Owner::nobody),
            uid => Owner { uid, gid: caller.gid, groups: caller.groups.clone(), privileged: false },
        };
        let ours = std::fs::metadata("/proc/self/ns/user").ok().map(|namespace| namespace.ino());
        let user_namespace = target.open_file("ns/user").ok().filter(|_| target.namespace("user") != ours);
        Self { caller, owner, user_namespace, roots, debug_dirs, failures }
    }

    /// Opens a file that the target has mapped, by an `O_PATH` descriptor. If the file system refuses root, as NFS with
    /// `root_squash` and a user's FUSE mount do, the target's owner opens the file.
    pub fn open_mapped(&self, handle: &OwnedFd) -> Result<File, Failure> {
        match open_regular(handle) {
            Err(Failure::FileDenied) if !self.owner.privileged => {
                open_as(&self.owner, self.user_namespace.as_ref(), handle.as_fd(), None)
            }
            outcome => outcome,
        }
    }

    /// Opens the regular file at `path` under the target's root folder, if the target's owner owns it. Anyone can put a
    /// file or a link in a folder such as `/tmp`, so another user's file is left alone, and no link is followed.
    pub fn open_owned_by_target(&self, path: &Path) -> Option<File> {
        let (root, folder, name) = (self.roots[0].as_ref()?, path.parent()?, path.file_name()?);
        let open = || {
            let folder = open_path(root, folder, ResolveFlags::IN_ROOT)?;
            let handle = open_path(folder, name.as_ref(), ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS)?;
            let is_owned = fstat(&handle).is_ok_and(|file| file.st_uid == self.owner.uid);
            if is_owned { open_regular(handle) } else { Err(Failure::Absent) }
        };
        with_rights_of(&self.owner, open).flatten().inspect_err(|failure| self.failures.add(path, failure)).ok()
    }

    /// Opens the ELF file at `path` under each root folder, with the rights of the target's owner.
    fn open_under_roots(&self, path: &Path) -> Vec<Result<File, Failure>> {
        let roots = || self.roots.iter().flatten();
        let open = |root| open_elf(root, path, ResolveFlags::IN_ROOT);
        let outcomes = with_rights_of(&self.owner, || roots().map(open).collect()).unwrap_or_else(|why| vec![Err(why)]);
        let retry = |(outcome, root): (_, &File)| match outcome {
            // The folder may be on the owner's FUSE mount.
            Err(Failure::FolderDenied) if !self.owner.privileged => {
                open_as(&self.owner, self.user_namespace.as_ref(), root.as_fd(), Some(path))
            }
            outcome => outcome,
        };
        outcomes.into_iter().zip(roots()).map(retry).collect()
    }

    /// Opens `path` with the daemon's rights, if the caller is root and `path` stays inside a folder that root named.
    fn open_in_named_folder(&self, path: &Path) -> Option<File> {
        let root = self.caller.root.as_ref().filter(|_| self.caller.uid == 0)?;
        self.debug_dirs.iter().find_map(|folder| {
            let rest = path.strip_prefix(folder).ok()?;
            open_elf(open_path(root, folder, ResolveFlags::IN_ROOT).ok()?, rest, ResolveFlags::BENEATH).ok()
        })
    }
}

impl FileOpener for CallerFiles {
    fn open(&self, path: &Path) -> Vec<File> {
        let mut outcomes = self.open_under_roots(path);
        if !self.owner.privileged {
            outcomes.extend(self.open_in_named_folder(path).map(Ok));
        }
        if outcomes.iter().all(Result::is_err) {
            let failures = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
            failures.for_each(|failure| self.failures.add(path, failure));
        }
        outcomes.into_iter().flatten().collect()
    }

    fn debug_dirs(&self) -> &[PathBuf] {
        &self.debug_dirs
    }
}
