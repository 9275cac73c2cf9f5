//! Identifies the client behind a request, and decides which processes, files and resources that client may use through
//! the daemon.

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
    process::Process,
    sys,
};

/// The client at the other end of a connection. A recording keeps its caller, even after the client has exited.
pub struct Caller {
    pub uid: u32,
    gid: u32,
    groups: Vec<u32>,
    /// The client's process, or `None` for a client on another host.
    pub process: Option<Process>,
    /// The client's root folder, under which debug files are looked for.
    root: Option<File>,
    /// The client's credentials at the time that it connected. `None` for root, who may profile any process.
    credentials: Option<Credentials>,
    waive_yama: bool,
    /// The quotas of the client's user.
    pub account: Arc<Account>,
    /// Where the connection came from, for the audit log.
    pub origin: String,
}

impl Caller {
    /// Identifies the client of a Unix socket by its peer credentials.
    pub fn local(connection: &impl AsFd, waive_yama: bool, accounts: &Accounts) -> Result<Self> {
        let action = "identify the caller";
        let peer = getsockopt(connection, sockopt::PeerCredentials).to(action)?;
        let (pid, uid) = (peer.pid() as u32, peer.uid());
        let process = match getsockopt(connection, sockopt::PeerPidfd) {
            // `SO_PEERPIDFD` is missing before Linux 6.5. If the pid has been reused since the client connected,
            // `authorise` still requires the new process to be the same user's.
            Err(Errno::ENOPROTOOPT) => Process::open(pid)?,
            pidfd => Process::with_pidfd(pid, pidfd.to(action)?)?,
        };
        let credentials = if uid == 0 { None } else { Some(Credentials::of(&process).to(action)?) };
        let groups = credentials.as_ref().map(|credentials| credentials.groups.clone()).unwrap_or_default();
        let root = process.proc.open_relative("root").ok();
        let account = accounts.of(uid);
        let origin = format!("process {pid}");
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

    /// Describes a client on another host, which gets the rights of a plain login of `user`.
    pub fn remote(user: &User, origin: String, waive_yama: bool, accounts: &Accounts) -> Result<Self> {
        let action = "identify the caller";
        let (uid, gid) = (user.uid.as_raw(), user.gid.as_raw());
        let groups = getgrouplist(&CString::new(user.name.as_str()).to(action)?, user.gid).to(action)?;
        let groups: Vec<u32> = groups.into_iter().map(|group| group.as_raw()).collect();
        let of_daemon = Credentials::of(&Process::open(std::process::id())?).to(action)?;
        let credentials = (uid != 0).then(|| of_daemon.for_login(uid, gid, groups.clone()));
        let root = File::open("/").ok();
        let account = accounts.of(uid);
        Ok(Self { uid, gid, groups, process: None, root, credentials, waive_yama, account, origin })
    }

    /// Returns whether `pid` is the client's own process, and that process is still alive.
    pub fn is_process(&self, pid: u32) -> bool {
        self.process.as_ref().is_some_and(|process| process.pid == pid && process.is_alive())
    }

    /// Translates `pid` from the client's PID namespace to the daemon's.
    fn translate_pid(&self, pid: u32) -> Result<u32> {
        let action = "read the caller's PID namespace";
        let Some(process) = &self.process else { return Ok(pid) };
        let namespace = process.proc.open_relative("ns/pid").to(action)?;
        let namespace_inode = namespace.metadata().to(action)?.ino();
        if namespace_inode == fs::metadata("/proc/self/ns/pid").to(action)?.ino() {
            return Ok(pid);
        }
        match sys::pid_from_namespace(namespace, pid.min(i32::MAX as u32)) {
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Err(Error::NoProcess(pid)),
            // The ioctl that translates a pid is missing before Linux 6.11, so every process is searched instead.
            Err(error) if error.raw_os_error() == Some(libc::ENOTTY) => {
                let has_that_pid = |other: &Process| {
                    other.namespace("pid") == Some(namespace_inode)
                        && Process::status_of(other.pid).and_then(|status| status.nspid?.pop()) == Some(pid as i32)
                };
                Process::all().find(has_that_pid).map(|process| process.pid).ok_or(Error::NoProcess(pid))
            }
            result => result.to(action),
        }
    }

    /// Opens the process that the client knows as `pid`. Fails if the client may not profile that process.
    pub fn open_target(&self, pid: u32) -> Result<Process> {
        let process = Process::open(self.translate_pid(pid)?)?;
        process.require_user_program()?;
        self.authorise(&process)?;
        Ok(process)
    }

    /// Fails, with the reason, unless the client may profile `target`.
    pub fn authorise(&self, target: &Process) -> Result<()> {
        let Some(of_caller) = &self.credentials else { return Ok(()) };
        let of_target =
            Credentials::of(target).ok().filter(|_| target.is_alive()).ok_or(Error::NoProcess(target.pid))?;
        let yama = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").ok().filter(|_| !self.waive_yama);
        let yama_allows = match yama.as_deref().map(str::trim) {
            None | Some("0") => true,
            Some("1") => target.ancestors().any(|pid| self.is_process(pid)),
            Some(_) => false,
        };
        let deny = |reason| Err(Error::Denied { pid: target.pid, reason });
        if let Some(reason) = policy::reason_to_deny(self.uid, self.gid, of_caller, &of_target) {
            return deny(reason);
        }
        if !yama_allows {
            return deny("Yama forbids it, and rprofd was not started with --waive-yama");
        }
        Ok(())
    }
}
