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
    fs::File,
    io,
    ops::Range,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::{fs::FileExt, net::UnixStream},
    },
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use rprofd_code::{
    Source,
    data::WordReader,
    generated::{
        CodeEvent, GeneratedFunction, SymbolChunk, SymbolFormat,
        python::{CodeObject, Interpreter},
        v8,
    },
};
use serde::de::DeserializeOwned;

pub use self::{channel::Channel, module::Module};
use self::{
    channel::{Reply, Request},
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

/// What the child may ask for while it serves one request.
struct Access<'a> {
    /// The module whose debug files the child may get.
    module: Option<&'a Module>,
    read: WordReader<'a>,
    /// The memory of the target, if the child may read stretches of it.
    memory: Option<&'a File>,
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
        self.await_result(&Access { module: Some(module), read, memory: None }, limits, deadline)
    }

    /// Serves the child's requests until it sends the result of the request that it was last sent.
    fn await_result<T: DeserializeOwned>(
        &self,
        access: &Access,
        limits: Limits,
        deadline: Option<Instant>,
    ) -> io::Result<QueryOutput<T>> {
        loop {
            match self.receive(MAX_CONTROL_BYTES, deadline)? {
                Reply::Done { problems } => {
                    return Ok(QueryOutput { result: self.receive(limits.reply_bytes, deadline)?, problems });
                }
                Reply::NeedsWord(address) => self.channel.send(&(access.read)(address), &[], deadline)?,
                Reply::NeedsBytes { address, len } => {
                    let bytes = access.memory.filter(|_| len <= MAX_CONTROL_BYTES).and_then(|memory| {
                        let mut bytes = vec![0; len];
                        memory.read_exact_at(&mut bytes, address).ok().map(|()| bytes)
                    });
                    self.channel.send(&bytes, &[], deadline)?;
                }
                Reply::NeedsFile(path) => {
                    let is_allowed =
                        |module: &&Module| may_hold_debug_file(&path, module.path(), module.opener.debug_dirs());
                    let files = access.module.filter(is_allowed).map_or(Vec::new(), |module| module.opener.open(&path));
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
        let (path, name) = (module.path().to_owned(), module.name().to_owned());
        let debug_dirs = module.opener.debug_dirs().to_vec();
        self.channel.send(&Request::Open { module: module.id, path, name, debug_dirs, image }, &files, deadline)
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

    /// Reads a part of a perf map or jitdump file. See [`rprofd_code::generated::read_symbols`].
    pub fn read_symbols(&self, file: &File, format: SymbolFormat, offset: u64) -> Result<SymbolChunk, String> {
        self.run_request(&Request::Symbols { format, offset }, &[file.as_fd()], None)?
    }

    /// Reads the Python function at `address` in the process that has `memory`.
    pub fn read_python_code(
        &self,
        memory: &File,
        interpreter: Interpreter,
        address: u64,
    ) -> Result<Option<CodeObject>, String> {
        self.run_request(&Request::PythonCode { interpreter, address }, &[], Some(memory))
    }

    /// Divides V8's code at `addresses` by its inlined calls. See [`v8::read_inlined_calls`].
    pub fn read_inlined_calls(
        &self,
        memory: &File,
        release: v8::Release,
        addresses: Range<u64>,
        outermost: &GeneratedFunction,
    ) -> Result<Vec<CodeEvent>, String> {
        let outermost = Box::new(outermost.clone());
        self.run_request(&Request::InlinedCalls { release, addresses, outermost }, &[], Some(memory))
    }

    /// Runs a request that concerns no module.
    fn run_request<T: DeserializeOwned>(
        &self,
        request: &Request,
        files: &[BorrowedFd],
        memory: Option<&File>,
    ) -> Result<T, String> {
        self.with_worker(|worker| {
            let deadline = Some(Instant::now() + self.limits.time);
            worker.channel.send(request, files, deadline)?;
            Ok(worker.await_result(&Access { module: None, read: &|_| None, memory }, self.limits, deadline)?.result)
        })
    }

    fn run_query<T: DeserializeOwned>(
        &self,
        module: &Module,
        query: Query,
        read: WordReader,
    ) -> Result<QueryOutput<T>, String> {
        self.with_worker(|worker| worker.run_query(module, query, read, self.limits))
    }

    /// Runs `work`, and starts a child first if none is running. If the work fails, the child is killed, and the error
    /// is a message for the user on why the input cannot be read.
    fn with_worker<T>(&self, work: impl FnOnce(&mut Worker) -> io::Result<T>) -> Result<T, String> {
        let mut slot = self.worker.borrow_mut();
        let mut worker = match slot.take() {
            Some(worker) => worker,
            None => Worker::start(self.limits).map_err(|error| format!("no parser can be started ({error})"))?,
        };
        let output = work(&mut worker).map_err(|error| match error.kind() {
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
