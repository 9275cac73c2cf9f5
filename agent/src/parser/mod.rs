//! Binaries and debug info are parsed in a child process that has no privilege, and limits on its time and memory.
//! The daemon uses a [`Module`] as a proxy for a [`rprofd_code::Module`] in the child: each method sends a query.

mod channel;
pub mod child;
mod debug_paths;
mod decode;
mod module;
mod queries;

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

use rprofd_code::{Source, data::WordReader};
use serde::de::DeserializeOwned;

pub use self::module::Module;
use self::{
    channel::{Channel, Reply, Request},
    debug_paths::may_hold_debug_file,
    decode::{TOO_LARGE, decode},
    queries::Query,
};

/// The most memory that a [`Reply`] may take. The result of a query has a limit of its own.
const MAX_CONTROL_BYTES: usize = 1 << 20;

/// The limits on a parser process.
#[derive(Clone, Copy)]
pub struct Limits {
    /// How long one query may take.
    pub time: Duration,
    /// The size of the parser's address space.
    pub memory_bytes: u64,
    /// The most of the daemon's memory that the result of one query may take, both as it is sent and once decoded.
    pub reply_bytes: usize,
}

/// What a query has returned.
struct QueryOutput<T> {
    result: T,
    /// A message for each file that could not be read.
    problems: Vec<String>,
}

/// A running parser process. Dropping the worker kills the process.
struct Worker {
    child: Child,
    channel: Channel,
    /// The ids of the modules that this process has opened.
    open_modules: HashSet<u32>,
}

impl Worker {
    fn start(limits: Limits) -> io::Result<Self> {
        let (daemon_end, child_end) = UnixStream::pair()?;
        let mut command = Command::new("/proc/self/exe");
        command.args([child::ARGUMENT, &limits.memory_bytes.to_string()]).env_clear().current_dir("/");
        let child = command.stdin(OwnedFd::from(child_end)).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Ok(Self { child, channel: Channel::new(daemon_end), open_modules: HashSet::new() })
    }

    /// Runs `query` in the child, and first has the child open `module` if it has not yet done so. While the query
    /// runs, the worker serves the child's requests for debug files and for words of the target's memory.
    fn run_query<T: DeserializeOwned>(
        &mut self,
        module: &Module,
        query: Query,
        read: WordReader,
        limits: Limits,
    ) -> io::Result<QueryOutput<T>> {
        let deadline = Some(Instant::now() + limits.time);
        if self.open_modules.insert(module.id) {
            self.open(module, deadline)?;
        }
        self.channel.send(&Request::Query { module: module.id, query: Box::new(query) }, &[], deadline)?;
        loop {
            match self.receive(MAX_CONTROL_BYTES, deadline)? {
                Reply::Done { problems } => {
                    return Ok(QueryOutput { result: self.receive(limits.reply_bytes, deadline)?, problems });
                }
                Reply::NeedsWord(address) => self.channel.send(&read(address), &[], deadline)?,
                Reply::NeedsFile(path) => {
                    let is_allowed = may_hold_debug_file(&path, module.path(), module.opener.debug_dirs());
                    let files = if is_allowed { module.opener.open(&path) } else { Vec::new() };
                    self.channel.send(&(), &files.iter().map(AsFd::as_fd).collect::<Vec<_>>(), deadline)?;
                }
            }
        }
    }

    /// Returns the child's next message, or the error `FileTooLarge` if that would take more than `max_bytes`.
    fn receive<T: DeserializeOwned>(&self, max_bytes: usize, deadline: Option<Instant>) -> io::Result<T> {
        let (body, _) = self.channel.receive_bytes(max_bytes, deadline)?;
        decode(&body, max_bytes).map_err(|error| {
            if error == TOO_LARGE { io::ErrorKind::FileTooLarge.into() } else { io::Error::other(error) }
        })
    }

    fn open(&self, module: &Module, deadline: Option<Instant>) -> io::Result<()> {
        let (image, files) = match module.source() {
            Source::File(file) => (None, vec![file.as_fd()]),
            Source::Memory(image) => (Some(image.clone()), Vec::new()),
        };
        let path = module.path().to_owned();
        let debug_dirs = module.opener.debug_dirs().to_vec();
        self.channel.send(&Request::Open { module: module.id, path, debug_dirs, image }, &files, deadline)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.channel.close();
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The parser for one client request. If a module makes the child crash or exceed its limits, a new child takes over
/// the other modules.
pub struct Parser {
    limits: Limits,
    worker: RefCell<Option<Worker>>,
}

impl Parser {
    pub fn new(limits: Limits) -> Self {
        Self { limits, worker: RefCell::new(None) }
    }

    /// Runs `query` on `module`, and starts a child first if none is running. If the query fails, the child is killed,
    /// and the error is a message for the user on why the module cannot be read.
    fn run_query<T: DeserializeOwned>(
        &self,
        module: &Module,
        query: Query,
        read: WordReader,
    ) -> Result<QueryOutput<T>, String> {
        let mut slot = self.worker.borrow_mut();
        let mut worker = match slot.take() {
            Some(worker) => worker,
            None => Worker::start(self.limits).map_err(|error| format!("no parser can be started ({error})"))?,
        };
        let output = worker.run_query(module, query, read, self.limits).map_err(|error| match error.kind() {
            io::ErrorKind::FileTooLarge => {
                format!("what is read from it is larger than the limit of {} MB", self.limits.reply_bytes >> 20)
            }
            io::ErrorKind::TimedOut => {
                format!("reading it takes longer than the limit of {} s", self.limits.time.as_secs_f64())
            }
            _ => format!(
                "its parser has died: it is corrupt, or needs more than the limit of {} MB",
                self.limits.memory_bytes >> 20
            ),
        })?;
        *slot = Some(worker);
        Ok(output)
    }
}
