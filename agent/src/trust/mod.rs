//! Who is asking, and what they may reach through us.

mod files;
mod policy;
mod quota;

use std::{
    ffi::CString,
    fs::{self, File},
    os::{fd::AsFd, unix::fs::MetadataExt},
    sync::Arc,
};

use nix::{
    errno::Errno,
    sys::socket::{getsockopt, sockopt},
    unistd::{User, getgrouplist},
};

use self::policy::Credentials;
pub use self::{
    files::{CallerFiles, open_regular},
    quota::{Account, Accounts},
};
use crate::{
    error::{Attempt, Error, Result},
    sys,
    target::Process,
};

/// Whoever is at the other end of a connection. A recording may outlive them.
pub struct Caller {
    pub uid: u32,
    gid: u32,
    groups: Vec<u32>,
    /// `None` for a caller on another host.
    pub process: Option<Process>,
    root: Option<File>,
    /// As they were when it connected. Root's are not needed.
    credentials: Option<Credentials>,
    waive_yama: bool,
    pub account: Arc<Account>,
    /// How it came, for the audit.
    pub origin: String,
}

impl Caller {
    pub fn local(connection: &impl AsFd, waive_yama: bool, accounts: &Accounts) -> Result<Self> {
        let action = "identify the caller";
        let peer = getsockopt(connection, sockopt::PeerCredentials).to(action)?;
        let (pid, uid) = (peer.pid() as u32, peer.uid());
        let process = match getsockopt(connection, sockopt::PeerPidfd) {
            // Before Linux 6.5. Should the number have passed to another process, that has to be the same user's.
            Err(Errno::ENOPROTOOPT) => Process::open(pid)?,
            pidfd => Process::with_pidfd(pid, pidfd.to(action)?)?,
        };
        let credentials = if uid == 0 { None } else { Some(Credentials::of(&process).to(action)?) };
        let groups = credentials.as_ref().map(|credentials| credentials.groups.clone()).unwrap_or_default();
        let (root, account, origin) =
            (process.proc.open_relative("root").ok(), accounts.of(uid), format!("process {pid}"));
        Ok(Self {
            uid,
            gid: peer.gid(),
            groups,
            process: Some(process),
            root,
            credentials,
            waive_yama,
            account,
            origin,
        })
    }

    /// It has the rights of a plain login of `user`.
    pub fn remote(user: &User, origin: String, waive_yama: bool, accounts: &Accounts) -> Result<Self> {
        let (action, uid, gid) = ("identify the caller", user.uid.as_raw(), user.gid.as_raw());
        let groups = getgrouplist(&CString::new(user.name.as_str()).to(action)?, user.gid).to(action)?;
        let groups: Vec<u32> = groups.into_iter().map(|group| group.as_raw()).collect();
        let own = Credentials::of(&Process::open(std::process::id())?).to(action)?;
        let credentials = (uid != 0).then(|| own.for_login(uid, gid, groups.clone()));
        let (root, account) = (File::open("/").ok(), accounts.of(uid));
        Ok(Self { uid, gid, groups, process: None, root, credentials, waive_yama, account, origin })
    }

    pub fn is(&self, pid: u32) -> bool {
        self.process.as_ref().is_some_and(|process| process.pid == pid && process.is_alive())
    }

    /// Our number for what the caller knows as `pid`.
    fn translate(&self, pid: u32) -> Result<u32> {
        let action = "read the caller's PID namespace";
        let Some(process) = &self.process else { return Ok(pid) };
        let namespace = process.proc.open_relative("ns/pid").to(action)?;
        let identity = namespace.metadata().to(action)?.ino();
        if identity == fs::metadata("/proc/self/ns/pid").to(action)?.ino() {
            return Ok(pid);
        }
        match sys::pid_from_namespace(namespace, pid.min(i32::MAX as u32)) {
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Err(Error::NoProcess(pid)),
            // Before Linux 6.11.
            Err(error) if error.raw_os_error() == Some(libc::ENOTTY) => {
                let is_it = |one: &Process| {
                    one.namespace("pid") == Some(identity)
                        && Process::status_of(one.pid).and_then(|status| status.nspid?.pop()) == Some(pid as i32)
                };
                Process::all().find(is_it).map(|process| process.pid).ok_or(Error::NoProcess(pid))
            }
            result => result.to(action),
        }
    }

    /// The process that the caller knows as `pid`, if the caller may profile it.
    pub fn reach(&self, pid: u32) -> Result<Process> {
        let process = Process::open(self.translate(pid)?)?;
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
            Some("1") => target.ancestors().any(|pid| self.is(pid)),
            Some(_) => false,
        };
        let reason = policy::objection(self.uid, self.gid, own, &theirs);
        let reason =
            reason.or((!yama_allows).then_some("Yama forbids it, and rprofd was not started with --waive-yama"));
        reason.map_or(Ok(()), |reason| Err(Error::Denied { pid: target.pid, reason }))
    }
}
