//! Proofs of access. The kernel lets a process open `/proc/PID/mem` only if that process may debug the other, by every
//! security module including Landlock and Yama. A client that holds such a descriptor has thereby passed that check.

use std::{
    fs::File,
    os::{fd::OwnedFd, unix::fs::FileExt},
};

use procfs::{FromRead, process::Status};
use rustix::{
    fs::{Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags, fcntl_getfl, fstat, fstatfs, openat, openat2},
    process::{PidfdGetfdFlags, pidfd_getfd},
};

use crate::process::Process;

/// A descriptor of a target's memory that a client has opened for reading and writing.
pub struct Proof(File);

impl Proof {
    /// Copies the descriptor `number` from the process `client`. Returns `None` unless the descriptor is of the present
    /// memory of `target`, and is open for reading and writing. `client_root` is the client's root folder.
    pub fn take(client: &OwnedFd, client_root: Option<&File>, number: u32, target: &Process) -> Option<Self> {
        let file = File::from(pidfd_getfd(client, number.try_into().ok()?, PidfdGetfdFlags::empty()).ok()?);
        if fcntl_getfl(&file).ok()? & OFlags::ACCMODE != OFlags::RDWR || fstatfs(&file).ok()?.f_type != PROC_SUPER_MAGIC
        {
            return None;
        }
        // Each mount of `/proc` has inodes of its own, and a client in a container does not use the daemon's mount.
        let in_our_mount = target.proc.open_relative_flags(".", OFlags::PATH | OFlags::CLOEXEC).ok().map(OwnedFd::from);
        let is_memory = in_our_mount.is_some_and(|folder| is_memory_file(&file, &folder))
            || client_root.is_some_and(|root| folders_under(root, target).any(|folder| is_memory_file(&file, &folder)));
        Some(Self(file)).filter(|proof| is_memory && proof.is_current() && target.is_alive())
    }

    /// Returns whether the address space that the descriptor was opened on still exists. An exec ends it.
    pub fn is_current(&self) -> bool {
        // A read gives no bytes and no error once the address space is gone. Until then, it fails at address zero.
        match self.0.read_at(&mut [0], 0) {
            Ok(bytes) => bytes > 0,
            Err(error) => error.raw_os_error() == Some(libc::EIO),
        }
    }
}

/// Opens an entry of a folder in `/proc`. Fails if something is mounted over the entry.
fn open_entry(folder: &OwnedFd, name: &str, flags: OFlags) -> Option<OwnedFd> {
    openat2(folder, name, flags | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_XDEV).ok()
}

/// Returns whether `file` is the entry `mem` of `folder`.
fn is_memory_file(file: &File, folder: &OwnedFd) -> bool {
    let entry = open_entry(folder, "mem", OFlags::PATH).and_then(|entry| fstat(entry).ok());
    entry.zip(fstat(file).ok()).is_some_and(|(entry, file)| (entry.st_dev, entry.st_ino) == (file.st_dev, file.st_ino))
}

/// Returns the folders of `target` in the `/proc` under `root`. A client may control the mounts there, so a folder is
/// identified by its contents: no two processes share both their PID namespace and their id in it.
fn folders_under(root: &File, target: &Process) -> impl Iterator<Item = OwnedFd> {
    let pids = Process::status_of(target.pid).and_then(|status| status.nspid).unwrap_or_default();
    let identity = target.namespace("pid").zip(pids.last().copied());
    pids.into_iter().filter_map(move |pid| {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let confined = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        let folder = openat2(root, format!("proc/{pid}"), flags, Mode::empty(), confined).ok()?;
        if fstatfs(&folder).ok()?.f_type != PROC_SUPER_MAGIC {
            return None;
        }
        let status = Status::from_read(File::from(open_entry(&folder, "status", OFlags::RDONLY)?)).ok()?;
        let namespaces = open_entry(&folder, "ns", OFlags::PATH)?;
        // The link itself is opened first, to see that nothing is mounted over it.
        open_entry(&namespaces, "pid", OFlags::PATH | OFlags::NOFOLLOW)?;
        let namespace = fstat(openat(&namespaces, "pid", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?).ok()?;
        ((namespace.st_ino, status.nspid?.pop()?) == identity?).then_some(folder)
    })
}
