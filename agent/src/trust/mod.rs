//! Identifies the client behind a request, and decides which processes, files and resources that client may use through
//! the daemon.

mod files;
mod open;
pub mod opener;
mod policy;
mod proof;
mod quota;
mod reach;

use std::{
    collections::{BTreeMap, HashMap},
    ffi::CString,
    fs::{self, File},
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    sync::{Arc, Mutex, PoisonError},
};

use nix::{
    errno::Errno,
    sys::socket::{getsockopt, sockopt},
    unistd::{User, getgrouplist},
};
use rprofd_shared::task::MAX_PROCESSES;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

pub use self::{
    files::{CallerFiles, OpenFailures, owner_of},
    open::try_lookup,
    quota::{Account, Accounts},
};
use self::{
    policy::{Credentials, Evidence, YamaScope},
    proof::Proof,
    reach::{ProcessKey, Reach},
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
    pub process: Option<Arc<Process>>,
    /// A pidfd of the client's process, through which its descriptors are copied.
    pidfd: Option<Arc<OwnedFd>>,
    /// The client's root folder, under which debug files are looked for.
    root: Option<Arc<File>>,
    /// The client's credentials at the time that it connected. `None` for root, who may profile any process.
    credentials: Option<Credentials>,
    waive_yama: bool,
    reach: Mutex<Reach>,
    /// The proofs for targets whose security label cannot be compared with the client's. They hold only until an exec.
    label_proofs: HashMap<ProcessKey, Proof>,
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
        let pidfd = match getsockopt(connection, sockopt::PeerPidfd) {
            // `SO_PEERPIDFD` is missing before Linux 6.5. If the pid has been reused since the client connected,
            // `authorise` still requires the new process to be the same user's.
            Err(Errno::ENOPROTOOPT) => {
                pidfd_open(Pid::from_raw(peer.pid()).ok_or(Error::NoProcess(pid))?, PidfdFlags::empty()).to(action)?
            }
            pidfd => pidfd.to(action)?,
        };
        let process = Process::with_pidfd(pid, pidfd.try_clone().to(action)?)?;
        let credentials = if uid == 0 { None } else { Some(Credentials::of(&process).to(action)?) };
        let groups = credentials.as_ref().map(|credentials| credentials.groups.clone()).unwrap_or_default();
        let mut reach = Reach::default();
        // The children that the client forks from now on inherit the sandbox that was just read.
        if credentials.as_ref().is_some_and(Credentials::may_be_sandboxed) {
            reach.add(ProcessKey::of(&process).as_slice());
        }
        let root = process.proc.open_relative("root").ok().map(Arc::new);
        let account = accounts.of(uid);
        let origin = format!("process {pid}");
        Ok(Self {
            uid,
            gid: peer.gid(),
            groups,
            process: Some(Arc::new(process)),
            pidfd: Some(Arc::new(pidfd)),
            reach: Mutex::new(reach),
            label_proofs: HashMap::new(),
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
        let root = File::open("/").ok().map(Arc::new);
        let account = accounts.of(uid);
        Ok(Self {
            uid,
            gid,
            groups,
            process: None,
            pidfd: None,
            root,
            credentials,
            waive_yama,
            reach: Mutex::default(),
            label_proofs: HashMap::new(),
            account,
            origin,
        })
    }

    /// Returns the caller for one request, with what that request's `memory_descriptors` prove. A descriptor that
    /// proves nothing is ignored, since its process may have exited or exec'd since the client opened it.
    ///
    /// The descriptors can be of any file system, so this function may block.
    pub fn with_proofs(&self, descriptors: &BTreeMap<u32, u32>) -> Result<Arc<Self>> {
        if descriptors.len() > MAX_PROCESSES {
            return Err(Error::Invalid(format!("pass at most {MAX_PROCESSES} memory descriptors")));
        }
        let mut label_proofs = HashMap::new();
        let verify = |(&pid, &number): (&u32, &u32)| {
            let (of_caller, pidfd) = (self.credentials.as_ref()?, self.pidfd.as_ref()?);
            let target = Process::open(self.translate_pid(pid).ok()?).ok()?;
            let proof = Proof::take(pidfd, self.root.as_deref(), number, &target)?;
            let key = ProcessKey::of(&target)?;
            if !of_caller.has_readable_labels() || !Credentials::of(&target).ok()?.has_readable_labels() {
                label_proofs.insert(key, proof);
            }
            Some(key)
        };
        let proven: Vec<ProcessKey> = descriptors.iter().filter_map(verify).collect();
        let mut reach = self.reach.lock().unwrap_or_else(PoisonError::into_inner).clone();
        reach.add(&proven);
        Ok(Arc::new(Self {
            groups: self.groups.clone(),
            process: self.process.clone(),
            pidfd: self.pidfd.clone(),
            root: self.root.clone(),
            credentials: self.credentials.clone(),
            reach: Mutex::new(reach),
            label_proofs,
            account: Arc::clone(&self.account),
            origin: self.origin.clone(),
            ..*self
        }))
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
        let gone = || Error::NoProcess(target.pid);
        let of_target = Credentials::of(target).map_err(|_| gone())?;
        let key = ProcessKey::of(target).ok_or_else(gone)?;
        let yama = if self.waive_yama { YamaScope::Anyone } else { YamaScope::of_host() };
        let asks_yama = yama == YamaScope::Descendants;
        // Ancestors are looked up only where they matter, since a target is authorised before every write to it.
        let evidence = Evidence {
            has_current_proof: self.label_proofs.get(&key).is_some_and(Proof::is_current),
            is_within_reach: (asks_yama || of_caller.may_be_sandboxed())
                && self.reach.lock().unwrap_or_else(PoisonError::into_inner).contains(key),
            is_descendant: asks_yama && target.ancestors().any(|pid| self.is_process(pid)),
        };
        if !target.is_alive() {
            return Err(gone());
        }
        match policy::reason_to_deny((self.uid, self.gid), of_caller, &of_target, yama, evidence) {
            Some(reason) => Err(Error::Denied { pid: target.pid, reason }),
            None => Ok(()),
        }
    }
}
