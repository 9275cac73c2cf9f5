//! The parser process. It drops its privileges and limits itself before it reads a byte of any file.

use std::{
    collections::HashMap,
    error::Error,
    fs::File,
    io,
    os::{fd::AsFd, unix::net::UnixStream},
    path::{Path, PathBuf},
    rc::Rc,
};

use nix::{
    sys::{
        prctl,
        resource::{Resource, setrlimit},
        signal::Signal,
    },
    unistd::{Gid, Uid, setgroups, setresgid, setresuid},
};
use rprofd_code::{
    FileOpener, Module, Source,
    generated::{python::read_code_object, read_symbols, v8::read_inlined_calls},
};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::{
    channel::{Channel, Reply, Request},
    module::{MAX_PROBLEMS, Summary},
    queries,
};
use crate::arch::{PARSER_SYSCALLS, SECCOMP_ARCH};

/// The first argument that makes `rprofd` run as the parser. The second argument is its memory limit in bytes.
pub const ARGUMENT: &str = "__parse";
/// The user id and group id that the parser runs as.
const NOBODY: u32 = 65534;
/// The parser's stack limit, which is large because nested debug info is parsed by recursion.
const STACK_BYTES: u64 = 32 << 20;

/// Limits this process's memory, drops all its privileges, and installs its seccomp filter.
fn confine(memory_bytes: u64) -> Result<(), Box<dyn Error>> {
    for (resource, limit) in [(Resource::RLIMIT_AS, memory_bytes), (Resource::RLIMIT_CORE, 0)] {
        setrlimit(resource, limit, limit)?;
    }
    let _ = setrlimit(Resource::RLIMIT_STACK, STACK_BYTES, STACK_BYTES);
    let (uid, gid, none) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY), CapabilitySet::empty());
    setgroups(&[]).and_then(|()| setresgid(gid, gid, gid)).and_then(|()| setresuid(uid, uid, uid))?;
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    prctl::set_dumpable(false)?;
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    prctl::set_name(c"rprofd-parser")?;
    let allowed = PARSER_SYSCALLS.into_iter().map(|syscall| (syscall, Vec::new())).collect();
    let filter =
        SeccompFilter::new(allowed, SeccompAction::Errno(libc::EPERM as u32), SeccompAction::Allow, SECCOMP_ARCH)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}

/// Has the daemon open debug files, since the parser cannot open any file itself.
struct DaemonFileOpener {
    channel: Rc<Channel>,
    debug_dirs: Vec<PathBuf>,
}

impl FileOpener for DaemonFileOpener {
    fn open(&self, path: &Path) -> Vec<File> {
        let sent = self.channel.send(&Reply::NeedsFile(path.to_owned()), &[], None);
        sent.and_then(|()| self.channel.receive_trusted::<()>()).map(|(_, files)| files).unwrap_or_default()
    }

    fn debug_dirs(&self) -> &[PathBuf] {
        &self.debug_dirs
    }
}

/// The parser's main function. It serves requests on standard input until the daemon closes the socket.
pub fn run(memory_bytes: &str) -> Result<(), Box<dyn Error>> {
    let channel = Rc::new(Channel::new(UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?)));
    confine(memory_bytes.parse()?)?;
    let read_word =
        |address| channel.send(&Reply::NeedsWord(address), &[], None).and_then(|()| channel.receive_trusted()).ok()?.0;
    let read_bytes = |address, len| {
        channel.send(&Reply::NeedsBytes { address, len }, &[], None).and_then(|()| channel.receive_trusted()).ok()?.0
    };
    let finish = |problems, result: Vec<u8>| {
        channel.send(&Reply::Done { problems }, &[], None).and_then(|()| channel.send_bytes(&result, &[], None))
    };
    let mut modules = HashMap::new();
    loop {
        match channel.receive_trusted()? {
            (Request::Open { module, path, name, debug_dirs, image }, mut files) => {
                let source =
                    image.map(Source::Memory).or(files.pop().map(Source::File)).ok_or("a module lacks its file")?;
                let opener = Box::new(DaemonFileOpener { channel: Rc::clone(&channel), debug_dirs });
                let opened = Module::open(path, source, opener).map(|opened| opened.named(name));
                modules.insert(module, opened.map_err(|error| error.to_string()));
            }
            (Request::Query { module, query }, _) => {
                let module = modules.get(&module).ok_or("a module is not open")?;
                let (result, mut problems) = match module {
                    Ok(module) => (queries::execute(module, *query, &read_word)?, module.take_problems()),
                    // A module that could not be opened gets only `Query::Summary`, whose result can hold the error.
                    Err(error) => (postcard::to_stdvec(&Err::<Summary, _>(error))?, Vec::new()),
                };
                problems.truncate(MAX_PROBLEMS);
                finish(problems, result)?;
            }
            (Request::Symbols { format, offset }, files) => {
                let chunk = read_symbols(files.first().ok_or("a request lacks its file")?, format, offset);
                finish(
                    Vec::new(),
                    postcard::to_stdvec(&chunk.map_err(|error| format!("it cannot be read ({error})")))?,
                )?;
            }
            (Request::PythonCode { interpreter, address }, _) => {
                finish(Vec::new(), postcard::to_stdvec(&read_code_object(interpreter, address, &read_bytes))?)?;
            }
            (Request::InlinedCalls { release, addresses, outermost }, _) => {
                let events = read_inlined_calls(release, addresses, &outermost, &read_bytes).unwrap_or_default();
                finish(Vec::new(), postcard::to_stdvec(&events)?)?;
            }
        }
    }
}
