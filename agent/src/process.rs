//! A process, seen from outside. A pidfd and an open `/proc` folder identify it, so a process that later gets the same id
//! cannot be taken for it.

use std::{
    collections::HashMap,
    ffi::CStr,
    fs,
    io::Read,
    ops::Range,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::{FileExt, MetadataExt},
    },
    path::PathBuf,
    time::{Duration, SystemTime},
};

use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    time::{ClockId, clock_gettime},
};
use procfs::{
    FromBufRead, ProcResult,
    process::{MemoryMaps, StatFlags, Status, Task},
};
use rustix::{
    fs::OFlags,
    io::Errno,
    process::{Pid, PidfdFlags, pidfd_open},
};

use crate::error::{Attempt, Error, Result};

/// The most bytes of a command line that go into a profile.
const MAX_COMMAND: usize = 1024;

/// Where launchers of MPI jobs put a process's rank, the most specific first.
const RANK_VARIABLES: [&str; 6] =
    ["OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "PALS_RANKID", "SLURM_PROCID"];

pub struct Process {
    /// In the daemon's PID namespace.
    pub pid: u32,
    pub proc: procfs::process::Process,
    pidfd: OwnedFd,
}

impl Process {
    pub fn open(pid: u32) -> Result<Self> {
        if let Some(status) = Self::status_of(pid).filter(|status| status.tgid as u32 != pid) {
            let reason = format!("it is a thread; name its process, {}", status.tgid);
            return Err(Error::Unsuitable { pid, reason });
        }
        let number = i32::try_from(pid).ok().and_then(Pid::from_raw).ok_or(Error::NoProcess(pid))?;
        match pidfd_open(number, PidfdFlags::empty()) {
            Err(Errno::SRCH | Errno::NOENT | Errno::INVAL) => Err(Error::NoProcess(pid)),
            result => Self::with_pidfd(pid, result.to("open a pidfd")?),
        }
    }

    pub fn all() -> impl Iterator<Item = Self> {
        procfs::process::all_processes()
            .into_iter()
            .flatten()
            .filter_map(|process| Self::open(process.ok()?.pid as u32).ok())
    }

    pub fn with_pidfd(pid: u32, pidfd: OwnedFd) -> Result<Self> {
        let proc = procfs::process::Process::new(pid as i32).map_err(|_| Error::NoProcess(pid))?;
        // The folder was found by id, so it is the right one only if the process has lived until now.
        Some(Self { pid, proc, pidfd }).filter(Self::is_alive).ok_or(Error::NoProcess(pid))
    }

    pub fn is_alive(&self) -> bool {
        poll(&mut [PollFd::new(self.pidfd.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(0)
    }

    /// The status of whichever thread has this id now.
    pub fn status_of(tid: u32) -> Option<Status> {
        let bytes = fs::read(format!("/proc/{tid}/status")).ok()?;
        Status::from_buf_read(String::from_utf8_lossy(&bytes).as_bytes()).ok()
    }

    /// Whether the main thread has exited. The other threads may go on.
    fn has_lost_main_thread(&self) -> bool {
        self.proc.stat().is_ok_and(|stat| stat.state == 'Z')
    }

    /// The id of the main thread or, once that has exited, of the oldest thread that runs.
    pub fn live_thread(&self) -> u32 {
        self.with_live_folder(|folder| folder.pid as u32)
    }

    /// Calls `read` with the folder in `/proc` that shows the process as it runs. Once the main thread has exited, the
    /// process's own folder has no memory, root or namespaces, so that of another thread stands in.
    pub fn with_live_folder<T>(&self, read: impl FnOnce(&procfs::process::Process) -> T) -> T {
        let of_thread = |task: Task| {
            let folder = procfs::process::Process::new(task.tid).ok()?;
            // The folder was found by id, so it is the right one only if the thread is still one of the process's.
            task.stat().is_ok_and(|stat| stat.vsize > 0).then_some(folder)
        };
        let stand_in = self.has_lost_main_thread().then(|| self.proc.tasks().ok()?.flatten().find_map(of_thread));
        read(stand_in.flatten().as_ref().unwrap_or(&self.proc))
    }

    /// Opens one of the process's files in `/proc`.
    pub fn open_file(&self, file: &str) -> ProcResult<fs::File> {
        self.with_live_folder(|folder| folder.open_relative(file))
    }

    /// An `O_PATH` descriptor of the file that is mapped at exactly these addresses.
    pub fn mapped_file(&self, addresses: &Range<u64>) -> Option<OwnedFd> {
        self.open_link(&format!("map_files/{:x}-{:x}", addresses.start, addresses.end))
    }

    /// An `O_PATH` descriptor of the file that one of the process's links in `/proc` leads to.
    pub fn open_link(&self, link: &str) -> Option<OwnedFd> {
        self.with_live_folder(|folder| folder.open_relative_flags(link, OFlags::PATH | OFlags::CLOEXEC))
            .ok()
            .map(Into::into)
    }

    /// The id by which the process knows itself, in its own PID namespace.
    pub fn own_pid(&self) -> Option<i32> {
        let status = self.read("status").ok()?;
        status.lines().find_map(|line| line.strip_prefix("NStgid:"))?.split_whitespace().last()?.parse().ok()
    }

    pub fn started_at(&self) -> Option<SystemTime> {
        let after_boot = Duration::from_millis(1000 * self.proc.stat().ok()?.starttime / procfs::ticks_per_second());
        let since_boot = Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME).ok()?);
        SystemTime::now().checked_sub(since_boot.saturating_sub(after_boot))
    }

    /// The path that the process passed to `execve`. It outlasts a change of the process's title.
    pub fn started_as(&self) -> Option<PathBuf> {
        let (auxiliary, memory) = self.with_live_folder(|folder| (folder.auxv(), folder.mem()));
        let mut bytes = vec![0; libc::PATH_MAX as usize];
        memory.ok()?.read_at(&mut bytes, *auxiliary.ok()?.get(&libc::AT_EXECFN)?).ok()?;
        Some(CStr::from_bytes_until_nul(&bytes).ok()?.to_str().ok()?.into())
    }

    /// Reads one of the process's files in `/proc`. Names in those files come from the target, and need not be UTF-8.
    pub fn read(&self, file: &str) -> ProcResult<String> {
        let mut bytes = Vec::new();
        self.open_file(file)?.read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    pub fn has_seccomp_filter(&self) -> bool {
        Self::status_of(self.live_thread()).is_some_and(|status| status.seccomp.unwrap_or(0) != 0)
    }

    /// The identity of one of the process's namespaces, such as `net`.
    pub fn namespace(&self, kind: &str) -> Option<u64> {
        Some(self.open_file(&format!("ns/{kind}")).ok()?.metadata().ok()?.ino())
    }

    pub fn maps(&self) -> Option<MemoryMaps> {
        MemoryMaps::from_buf_read(self.read("maps").ok()?.as_bytes()).ok()
    }

    pub fn memory(&self) -> ProcResult<fs::File> {
        self.with_live_folder(|folder| folder.open_relative_flags("mem", OFlags::RDWR | OFlags::CLOEXEC))
    }

    pub fn command(&self) -> String {
        let words = self.read("cmdline").unwrap_or_default();
        words[..words.floor_char_boundary(MAX_COMMAND)].replace('\0', " ").trim_end().to_owned()
    }

    /// The process's rank in an MPI job.
    pub fn rank(&self) -> Option<u32> {
        let environment = self.read("environ").ok()?;
        let value = |name: &&str| environment.split('\0').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='));
        // Slurm gives a batch script the rank 0 too, although only the tasks of its steps are ranks.
        let is_batch_script = value(&"ENVIRONMENT") == Some("BATCH") && value(&"SLURM_STEP_ID").is_none();
        let mut variables = RANK_VARIABLES.into_iter().filter(|name| !(is_batch_script && name.starts_with("SLURM_")));
        variables.find_map(|name| value(&name))?.parse().ok()
    }

    pub fn cpu_ns(&self) -> Option<u64> {
        let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(self.pid as i32)).ok()?;
        Some(Duration::from(clock.now().ok()?).as_nanos() as u64)
    }

    /// The id of the process, then that of its parent, and so on.
    pub fn ancestors(&self) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(self.pid), |&pid| Some(Self::status_of(pid)?.ppid as u32).filter(|&pid| pid != 0))
    }

    /// Fails for a process that has no code in user space that could be profiled.
    pub fn require_user_program(&self) -> Result<()> {
        let stat = self.proc.stat().map_err(|_| Error::NoProcess(self.pid))?;
        let reason = match () {
            () if stat.flags & StatFlags::PF_KTHREAD.bits() != 0 => "it is a kernel thread",
            () if self.pid == std::process::id() => "it is rprofd itself",
            () if stat.state == 'Z' && stat.num_threads <= 1 => "it has exited",
            () => return Ok(()),
        };
        Err(Error::Unsuitable { pid: self.pid, reason: reason.to_owned() })
    }
}

/// Names, for a message, the process that a thread belongs to.
pub fn describe(tid: u32) -> String {
    let pid = Process::status_of(tid).map_or(tid, |status| status.tgid as u32);
    Process::status_of(pid).map_or(format!("process {pid}"), |status| format!("{} (process {pid})", status.name))
}

/// The whole process tree of the host, as it is now.
pub fn children_by_parent() -> HashMap<u32, Vec<u32>> {
    let mut children: HashMap<u32, Vec<u32>> = HashMap::new();
    let processes = procfs::process::all_processes().into_iter().flatten().flatten();
    for stat in processes.filter_map(|process| process.stat().ok()) {
        children.entry(stat.ppid as u32).or_default().push(stat.pid as u32);
    }
    children
}
