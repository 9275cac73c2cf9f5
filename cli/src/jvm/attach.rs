//! HotSpot's attach mechanism, as `jcmd` uses it.
//!
//! A JVM opens its socket for commands when it gets SIGQUIT and finds a *trigger file*. Without that file, or with the
//! mechanism disabled, the signal makes the JVM print its threads, and a JVM that has no handler dies of it. So the
//! signal is sent only to a JVM that is known to be ready, and the file stays until the JVM has acted on it.

use std::{
    fs::{self, File},
    io::{Read, Write},
    os::{
        fd::AsRawFd,
        unix::{
            fs::{MetadataExt, fchown},
            net::UnixStream,
        },
    },
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::{
        signal::{Signal, kill},
        socket::{AddressFamily, SockFlag, SockType, UnixAddr, connect, getsockopt, socket, sockopt::PeerCredentials},
    },
    unistd::Pid,
};
use procfs::{
    FromBufRead,
    process::{Process, Status},
};
use rustix::fs::{Mode, OFlags};

use super::perf_data;
use crate::target_files::{self, path_of};

pub const LIBRARY: &str = "libjvm.so";
/// The version of the protocol, then a command and its three arguments.
const WRITE_PERF_MAP: &[u8] = b"1\0jcmd\0Compiler.perfmap\0\0\0";
const MAX_REPLY_BYTES: u64 = 4096;
/// How long the JVM gets to open its socket, and then to answer.
const TIMEOUT: Duration = Duration::from_millis(800);

pub struct Jvm {
    process: Process,
    /// The id by which the JVM knows itself, which is in the names of its files.
    own_pid: i32,
    /// The JVM's `/tmp`.
    folder: File,
    /// Whether the trigger file that is there now was made by this value.
    has_trigger: bool,
    had_perf_map: bool,
}

impl Jvm {
    /// `None` unless the process is a JVM whose files the user may open.
    pub fn find(pid: u32) -> Option<Self> {
        let process = Process::new(pid as i32).ok()?;
        target_files::read_proc(&process, "maps").filter(|maps| maps.contains(&format!("/{LIBRARY}")))?;
        let own_pid = *status(&process)?.nstgid?.last()?;
        let folder = target_files::locate(&process, "/tmp".as_ref())?;
        let mut jvm = Self { process, own_pid, folder, has_trigger: false, had_perf_map: true };
        jvm.had_perf_map = jvm.perf_map().symlink_metadata().is_ok();
        Some(jvm)
    }

    fn is_alive(&self) -> bool {
        self.process.stat().is_ok_and(|stat| stat.state != 'Z')
    }

    fn perf_map(&self) -> PathBuf {
        path_of(&self.folder).join(format!("perf-{}.map", self.own_pid))
    }

    fn trigger(&self) -> PathBuf {
        path_of(&self.folder).join(format!(".attach_pid{}", self.own_pid))
    }

    fn socket(&self) -> PathBuf {
        path_of(&self.folder).join(format!(".java_pid{}", self.own_pid))
    }

    /// Has the JVM write its perf map anew, and returns how long the writing took. `None` if the JVM cannot be asked.
    pub fn write_perf_map(&mut self) -> Option<Duration> {
        let mut stream = self.connect().or_else(|| self.start_listener())?;
        self.remove_trigger();
        let began = Instant::now();
        stream.set_read_timeout(Some(TIMEOUT)).ok()?;
        stream.write_all(WRITE_PERF_MAP).ok()?;
        // The reply tells only that the command has ended. The daemon warns of a JVM that has no map.
        let _ = stream.take(MAX_REPLY_BYTES).read_to_end(&mut Vec::new());
        Some(began.elapsed())
    }

    /// Connects to the JVM's socket. A link in its place is not followed, and another process's socket is not used.
    fn connect(&self) -> Option<UnixStream> {
        let handle = rustix::fs::open(self.socket(), OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty());
        let uid = status(&self.process)?.euid;
        let handle = File::from(handle.ok()?);
        handle.metadata().ok().filter(|file| file.uid() == uid && !file.is_symlink())?;
        // A blocking socket would wait for as long as the JVM's queue of connections is full.
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let stream = UnixStream::from(socket(AddressFamily::Unix, SockType::Stream, flags, None).ok()?);
        connect(stream.as_raw_fd(), &UnixAddr::new(&path_of(&handle)).ok()?).ok()?;
        stream.set_nonblocking(false).ok()?;
        (getsockopt(&stream, PeerCredentials).ok()?.pid() == self.process.pid).then_some(stream)
    }

    /// The thread that takes SIGQUIT, once the JVM is ready for that signal. No thread of the program is interrupted
    /// by a signal that goes to this one.
    fn signalled_thread(&self) -> Option<Pid> {
        let threads: Vec<_> = self.process.tasks().ok()?.flatten().flat_map(|task| task.stat()).collect();
        let named = |name: &str| threads.iter().find(|thread| thread.comm == name);
        let is_caught = status(&self.process)?.sigcgt >> (Signal::SIGQUIT as u32 - 1) & 1 != 0;
        let is_ready =
            is_caught && named("Signal Dispatch").is_some() && perf_data::can_be_asked(&self.process, self.own_pid);
        named("VM Thread").filter(|thread| is_ready && thread.state != 'T').map(|thread| Pid::from_raw(thread.pid))
    }

    /// Makes the JVM open its socket, and connects to it.
    fn start_listener(&mut self) -> Option<UnixStream> {
        let (thread, owner) = (self.signalled_thread()?, status(&self.process)?);
        // If the file exists, a signal is already on its way, and a second would find the socket open.
        let trigger = File::create_new(self.trigger()).ok()?;
        self.has_trigger = true;
        // The JVM ignores a trigger file of another user.
        let is_owned = fchown(&trigger, Some(owner.euid), None).is_ok();
        if !is_owned || self.socket().symlink_metadata().is_ok() || kill(thread, Signal::SIGQUIT).is_err() {
            self.remove_trigger();
            return None;
        }
        let deadline = Instant::now() + TIMEOUT;
        let attempts = std::iter::repeat_with(|| thread::sleep(Duration::from_millis(2)));
        attempts.take_while(|()| Instant::now() < deadline).find_map(|()| self.connect())
    }

    fn remove_trigger(&mut self) {
        if std::mem::take(&mut self.has_trigger) {
            let _ = fs::remove_file(self.trigger());
        }
    }

    /// Removes the files that are there only because the JVM was asked.
    pub fn clean_up(mut self) {
        if !self.is_alive() || self.socket().exists() {
            self.remove_trigger();
        }
        if !self.had_perf_map {
            let _ = fs::remove_file(self.perf_map());
        }
    }
}

fn status(process: &Process) -> Option<Status> {
    Status::from_buf_read(target_files::read_proc(process, "status")?.as_bytes()).ok()
}
