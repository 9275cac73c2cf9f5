//! The opener: a child process that becomes a target's owner, opens one file, and hands it to the daemon.
//!
//! A user's FUSE mount admits only processes whose real, effective and saved ids are all that user's, or that are in the
//! user namespace of the mount. A thread of the daemon cannot be such: the user could signal it, and so end the daemon.

use std::{
    error::Error,
    fs::File,
    io,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use nix::{
    sched::{CloneFlags, setns},
    sys::prctl,
    unistd::{Gid, Uid, setgroups, setresgid, setresuid},
};
use rprofd_proto::v1::Owner;
use rustix::{
    fs::ResolveFlags,
    thread::{CapabilitySet, CapabilitySets, set_capabilities},
};
use serde::{Deserialize, Serialize};

use super::open::{Failure, open_elf, open_regular};
use crate::parser::Channel;

/// The only argument that makes `rprofd` run as the opener.
pub const ARGUMENT: &str = "__open";
/// The user can stop the opener, and the server of a file system may never answer.
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 4096;

/// What the opener is to do. The message carries a file or a root folder, and then the target's user namespace if that is
/// not the daemon's.
#[derive(Deserialize, Serialize)]
struct Request {
    uid: u32,
    gid: u32,
    groups: Vec<u32>,
    /// The path of an ELF file under the root folder, or `None` to open the file that the message carries.
    path: Option<PathBuf>,
}

/// Opens as `owner` the ELF file at `path` under the root folder `start`, or with no path the regular file `start` itself.
pub fn open_as(
    owner: &Owner,
    user_namespace: Option<&File>,
    start: BorrowedFd,
    path: Option<&Path>,
) -> Result<File, Failure> {
    let request = Request { uid: owner.uid, gid: owner.gid, groups: owner.groups.clone(), path: path.map(Into::into) };
    let files: Vec<BorrowedFd> = [start].into_iter().chain(user_namespace.map(AsFd::as_fd)).collect();
    let ask = || {
        let (daemon_end, child_end) = UnixStream::pair()?;
        let mut child = Command::new("/proc/self/exe")
            .arg(ARGUMENT)
            .env_clear()
            .current_dir("/")
            .stdin(OwnedFd::from(child_end))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let (channel, deadline) = (Channel::new(daemon_end), Some(Instant::now() + TIMEOUT));
        let reply =
            channel.send(&request, &files, deadline).and_then(|()| channel.receive_bytes(MAX_REPLY_BYTES, deadline));
        let _ = child.kill();
        // A process that waits for a FUSE server does not die until that has answered.
        drop(thread::Builder::new().spawn(move || child.wait()));
        let (body, files) = reply?;
        io::Result::Ok((postcard::from_bytes::<Result<(), Failure>>(&body).map_err(io::Error::other)?, files))
    };
    let (outcome, mut files) = ask().map_err(|error| Failure::Other(format!("as user {}: {error}", owner.uid)))?;
    outcome.and_then(|()| files.pop().ok_or(Failure::Other("rprofd has too many open files".to_owned())))
}

/// Takes on the ids of the request for good, with no capability.
fn become_owner(request: &Request, user_namespace: Option<&File>) -> io::Result<()> {
    let (uid, gid, none) = (Uid::from_raw(request.uid), Gid::from_raw(request.gid), CapabilitySet::empty());
    let drop_capabilities =
        || set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none });
    setgroups(&request.groups.iter().map(|&group| Gid::from_raw(group)).collect::<Vec<_>>())?;
    setresgid(gid, gid, gid).and_then(|()| setresuid(uid, uid, uid))?;
    drop_capabilities()?;
    // The kernel admits only the user who has made the namespace, and gives that user every capability inside it.
    if user_namespace.is_some_and(|namespace| setns(namespace, CloneFlags::CLONE_NEWUSER).is_ok()) {
        drop_capabilities()?;
    }
    Ok(prctl::set_dumpable(false)?)
}

/// The opener's main function. It serves one request on standard input.
pub fn run() -> Result<(), Box<dyn Error>> {
    let channel = Channel::new(UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?));
    let (request, files): (Request, _) = channel.receive_trusted()?;
    let start = files.first().ok_or("a request lacks its file")?;
    let opened = match (become_owner(&request, files.get(1)), &request.path) {
        (Err(error), _) => Err(Failure::Other(format!("rprofd cannot become user {}: {error}", request.uid))),
        (Ok(()), Some(path)) => open_elf(start, path, ResolveFlags::IN_ROOT),
        (Ok(()), None) => open_regular(start),
    };
    let file: Vec<BorrowedFd> = opened.iter().map(AsFd::as_fd).collect();
    Ok(channel.send(&opened.as_ref().map(drop), &file, None)?)
}
