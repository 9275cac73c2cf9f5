//! Binaries and debug info are parsed in a child process that has no privilege, and limits on its time and memory.
//! A [`Module`] stands for the child's [`rprofd_code::Module`], and passes each question on.

mod channel;
pub mod child;
mod module;
mod questions;

use std::{
    cell::RefCell,
    collections::HashSet,
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use rprofd_code::{Opener, Source, data::Reader};

use self::channel::{Channel, Reply, Request};
pub use self::module::Module;

#[derive(Clone, Copy)]
pub struct Limits {
    /// For one question.
    pub time: Duration,
    pub memory_bytes: u64,
}

struct Worker {
    child: Child,
    channel: Channel,
    /// The modules that it has opened.
    known: HashSet<u32>,
}

impl Worker {
    fn start(limits: Limits) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = Command::new("/proc/self/exe");
        command.args([child::ARGUMENT, &limits.memory_bytes.to_string()]).env_clear().current_dir("/");
        let child = command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Ok(Self { child, channel: Channel::new(ours), known: HashSet::new() })
    }

    /// Serves what the child needs until it answers.
    fn converse(&mut self, opener: &dyn Opener, read: Reader, deadline: Instant) -> io::Result<(Vec<u8>, Vec<String>)> {
        loop {
            match self.channel.receive(Some(deadline))?.0 {
                Reply::Answer(answer, problems) => return Ok((answer, problems)),
                Reply::NeedsWord(address) => self.channel.send(&read(address), &[])?,
                Reply::NeedsFile(path) => {
                    let files = opener.open(&path);
                    self.channel.send(&(), &files.iter().map(AsFd::as_fd).collect::<Vec<_>>())?;
                }
            }
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.channel.close();
        let _ = (self.child.kill(), self.child.wait());
    }
}

/// The child of one request. If a module is too much for it, another takes over the rest.
pub struct Parser {
    limits: Limits,
    worker: RefCell<Option<Worker>>,
}

impl Parser {
    pub fn new(limits: Limits) -> Self {
        Self { limits, worker: RefCell::new(None) }
    }

    /// Returns the answer and the problems met on the way, or else why the module has to be given up.
    fn ask(&self, module: &Module, question: &Request, read: Reader) -> Result<(Vec<u8>, Vec<String>), String> {
        let (mut slot, deadline) = (self.worker.borrow_mut(), Instant::now() + self.limits.time);
        let mut worker = slot
            .take()
            .map_or_else(|| Worker::start(self.limits), Ok)
            .map_err(|error| format!("no parser can be started ({error})"))?;
        let mut attempt = || {
            if worker.known.insert(module.id) {
                let (image, file) = match module.source() {
                    Source::File(file) => (None, vec![file.as_fd()]),
                    Source::Memory(image) => (Some(image.clone()), Vec::new()),
                };
                let (path, debug_dirs) = (module.path().to_owned(), module.opener.debug_dirs().to_vec());
                worker.channel.send(&Request::Open { module: module.id, path, debug_dirs, image }, &file)?;
            }
            worker.channel.send(question, &[])?;
            worker.converse(&*module.opener, read, deadline)
        };
        let answer = attempt().map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => {
                format!("reading it takes longer than the limit of {} s", self.limits.time.as_secs_f64())
            }
            _ => format!(
                "its parser has died: it is corrupt, or needs more than the limit of {} MB",
                self.limits.memory_bytes >> 20
            ),
        })?;
        *slot = Some(worker);
        Ok(answer)
    }
}
