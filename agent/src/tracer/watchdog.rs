//! A process that keeps a stopped or hung daemon from holding a target for more than a second.
//!
//! Each tracing thread of a recording writes the time to shared memory for as long as it has tracees. If one falls silent
//! because the daemon is stopped, the watchdog continues the daemon and sends it SIGTSTP, on which the daemon
//! [lets its targets go](super::suspend) and stops again. If the thread stays silent while a target waits for it, the
//! watchdog kills the daemon, and the kernel resumes the target.

use std::{
    error::Error,
    fs::File,
    io,
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    time::Duration,
};

use nix::{
    sys::{
        memfd::{MFdFlags, memfd_create},
        prctl,
        signal::{Signal, kill},
    },
    unistd::{Pid, getppid},
};
use rprofd_shared::Word;

use crate::{
    process::Process,
    sys::{shared_memory::SharedMemory, thread::set_real_time},
    time::MILLISECOND,
};

/// The argument that makes `rprofd` the watchdog. The id of the daemon follows it.
pub const ARGUMENT: &str = "__watchdog";
/// A tracing thread that has tracees writes its heartbeat at least this often.
pub(super) const HEARTBEAT_INTERVAL_NS: u64 = 50 * MILLISECOND;
/// Silence is counted in checks and not by the clock, so that a pause of the whole machine is not taken for a hang.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
const SILENT_CHECKS_BEFORE_CONTINUE: u32 = 3;
const SILENT_CHECKS_BEFORE_KILL: u32 = 7;
/// The most CPUs that Linux supports.
const MAX_CPUS: usize = 8192;

/// For the persistent tracer and then for each CPU's listener: the time of its last heartbeat, or zero if it has no tracee.
pub(super) struct Heartbeats(SharedMemory<[Word; 1 + MAX_CPUS]>);

impl Heartbeats {
    pub fn of_persistent_tracer(&self) -> &Word {
        &self.0[0]
    }

    pub fn of_listener(&self, cpu: usize) -> &Word {
        &self.0[1 + cpu]
    }

    pub fn any_has_tracees(&self) -> bool {
        self.0.iter().any(|heartbeat| heartbeat.get() != 0)
    }

    /// The earliest heartbeat of the threads that have tracees. It stays the same only while some thread is silent.
    fn oldest(&self) -> Option<u64> {
        self.0.iter().map(Word::get).filter(|&time| time != 0).min()
    }
}

/// The daemon's handle on the watchdog of one recording. Dropping it ends the watchdog.
pub(super) struct Watchdog(Child);

impl Watchdog {
    pub fn start() -> io::Result<(Self, Heartbeats)> {
        let memory = File::from(memfd_create(c"rprofd-heartbeats", MFdFlags::MFD_CLOEXEC)?);
        memory.set_len(size_of::<[Word; 1 + MAX_CPUS]>() as u64)?;
        let heartbeats = Heartbeats(SharedMemory::map(&memory)?);
        // In a process group of its own, the watchdog is not stopped along with the daemon.
        let child = Command::new("/proc/self/exe")
            .args([ARGUMENT, &std::process::id().to_string()])
            .env_clear()
            .process_group(0)
            .stdin(memory)
            .stdout(Stdio::null())
            .spawn()?;
        Ok((Self(child), heartbeats))
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Whether some thread on the host is in a ptrace stop for a thread of the process `daemon`.
fn keeps_a_thread_stopped(daemon: u32) -> bool {
    let processes = procfs::process::all_processes().into_iter().flatten().flatten();
    let threads = processes.filter_map(|process| process.tasks().ok()).flatten().flatten();
    threads.filter(|thread| thread.stat().is_ok_and(|stat| stat.state == 't')).any(|thread| {
        let tracer =
            Process::status_of(thread.tid as u32).and_then(|status| Process::status_of(status.tracerpid as u32));
        tracer.is_some_and(|tracer| tracer.tgid as u32 == daemon)
    })
}

/// The watchdog's main function. Its standard input is the shared memory.
pub fn run(daemon_pid: &str) -> Result<(), Box<dyn Error>> {
    let (heartbeats, daemon_pid) = (Heartbeats(SharedMemory::map(io::stdin())?), daemon_pid.parse::<u32>()?);
    let daemon = Pid::from_raw(daemon_pid as i32);
    prctl::set_name(c"rprofd-watchdog")?;
    let _ = set_real_time(true);
    let (mut last_heartbeat, mut silent_checks) = (None, 0);
    loop {
        std::thread::sleep(CHECK_INTERVAL);
        // The parent's id cannot pass to another process while this process is still its child.
        if getppid() != daemon {
            return Ok(());
        }
        let heartbeat = heartbeats.oldest();
        silent_checks = if heartbeat.is_some() && heartbeat == last_heartbeat { silent_checks + 1 } else { 0 };
        last_heartbeat = heartbeat;
        let is_stopped = || Process::status_of(daemon_pid).is_some_and(|status| status.state.starts_with('T'));
        if silent_checks >= SILENT_CHECKS_BEFORE_KILL && keeps_a_thread_stopped(daemon_pid) {
            kill(daemon, Signal::SIGKILL)?;
            return Err("the daemon has hung while a target was waiting for it, and has been killed".into());
        } else if silent_checks >= SILENT_CHECKS_BEFORE_CONTINUE && is_stopped() {
            kill(daemon, Signal::SIGCONT)?;
            kill(daemon, Signal::SIGTSTP)?;
        }
    }
}
