//! Who is asking, and what they may reach through us.

mod files;
mod policy;

use std::{fs, os::fd::AsFd};

use nix::sys::socket::{getsockopt, sockopt};

pub use self::files::{CallerFiles, open_regular};
use self::policy::Credentials;
use crate::{
    error::{Attempt, Error, Result},
    sys,
    target::Process,
};

/// The process at the other end of a connection.
pub struct Caller {
    pub uid: u32,
    gid: u32,
    groups: Vec<u32>,
    pub process: Process,
    /// As they were when it connected. Root's are not needed.
    credentials: Option<Credentials>,
    waive_yama: bool,
}

impl Caller {
    pub fn of(connection: &impl AsFd, waive_yama: bool) -> Result<Self> {
        let action = "identify the caller";
        let peer = getsockopt(connection, sockopt::PeerCredentials).to(action)?;
        let process = Process::with_pidfd(peer.pid() as u32, getsockopt(connection, sockopt::PeerPidfd).to(action)?)?;
        let credentials = if peer.uid() == 0 { None } else { Some(Credentials::of(&process).to(action)?) };
        let groups = credentials.as_ref().map(|credentials| credentials.groups.clone()).unwrap_or_default();
        Ok(Self { uid: peer.uid(), gid: peer.gid(), groups, process, credentials, waive_yama })
    }

    /// The process that the caller knows as `pid`, if the caller may profile it.
    pub fn reach(&self, pid: u32) -> Result<Process> {
        let action = "read the caller's PID namespace";
        let namespace = self.process.proc.open_relative("ns/pid").to(action)?;
        let ours = match sys::pid_from_namespace(namespace, pid.min(i32::MAX as u32)) {
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => return Err(Error::NoProcess(pid)),
            result => result.to(action)?,
        };
        let process = Process::open(ours)?;
        process.require_user_program()?;
        self.authorise(&process)?;
        Ok(process)
    }

    pub fn authorise(&self, target: &Process) -> Result<()> {
        let Some(own) = &self.credentials else { return Ok(()) };
        let theirs = Credentials::of(target).ok().filter(|_| target.is_alive()).ok_or(Error::NoProcess(target.pid))?;
        let yama = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").ok().filter(|_| !self.waive_yama);
        let yama_allows = match yama.as_deref().map(str::trim) {
            None | Some("0") => true,
            Some("1") => target.ancestors().any(|pid| pid == self.process.pid),
            Some(_) => false,
        };
        let reason = policy::objection(self.uid, self.gid, own, &theirs);
        let reason =
            reason.or((!yama_allows).then_some("Yama forbids it, and rprofd was not started with --waive-yama"));
        reason.map_or(Ok(()), |reason| Err(Error::Denied { pid: target.pid, reason }))
    }
}
