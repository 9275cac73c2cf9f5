//! The parser's own side. It gives up all that it can before it reads a byte.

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
use rprofd_code::{Module, Opener, Source};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch};

use super::{
    channel::{Channel, Reply, Request},
    questions,
};

/// Makes `rprofd` the parser. The limit on its memory follows.
pub const ARGUMENT: &str = "__parse";
const NOBODY: u32 = 65534;
/// Parsers of nested debug info recurse.
const STACK: u64 = 32 << 20;
/// Enough to read the files that it is given, to talk, and to allocate.
const SYSCALLS: [i64; 23] = {
    use libc::*;
    [
        SYS_read,
        SYS_pread64,
        SYS_lseek,
        SYS_statx,
        SYS_fstat,
        SYS_newfstatat,
        SYS_close,
        SYS_write,
        SYS_recvmsg,
        SYS_sendmsg,
        SYS_recvfrom,
        SYS_sendto,
        SYS_brk,
        SYS_mmap,
        SYS_mremap,
        SYS_munmap,
        SYS_madvise,
        SYS_futex,
        SYS_getrandom,
        SYS_sigaltstack,
        SYS_rt_sigreturn,
        SYS_rt_sigaction,
        SYS_exit_group,
    ]
};

fn confine(memory_bytes: u64) -> Result<(), Box<dyn Error>> {
    for (resource, limit) in [(Resource::RLIMIT_AS, memory_bytes), (Resource::RLIMIT_CORE, 0)] {
        setrlimit(resource, limit, limit)?;
    }
    let _ = setrlimit(Resource::RLIMIT_STACK, STACK, STACK);
    let (uid, gid, none) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY), CapabilitySet::empty());
    setgroups(&[]).and_then(|()| setresgid(gid, gid, gid)).and_then(|()| setresuid(uid, uid, uid))?;
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    prctl::set_dumpable(false)?;
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    prctl::set_name(c"rprofd-parser")?;
    let allowed = SYSCALLS.into_iter().map(|syscall| (syscall, Vec::new())).collect();
    let filter = SeccompFilter::new(
        allowed,
        SeccompAction::Errno(libc::EPERM as u32),
        SeccompAction::Allow,
        TargetArch::x86_64,
    )?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}

struct DaemonFiles {
    channel: Rc<Channel>,
    debug_dirs: Vec<PathBuf>,
}

impl Opener for DaemonFiles {
    fn open(&self, path: &Path) -> Vec<File> {
        let asked = self.channel.send(&Reply::NeedsFile(path.to_owned()), &[]);
        asked.and_then(|()| self.channel.receive::<()>(None)).map(|(_, files)| files).unwrap_or_default()
    }

    fn debug_dirs(&self) -> &[PathBuf] {
        &self.debug_dirs
    }
}

/// Answers until the daemon hangs up.
pub fn run(memory_bytes: &str) -> Result<(), Box<dyn Error>> {
    let channel = Rc::new(Channel::new(UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?)));
    confine(memory_bytes.parse()?)?;
    let read = |address| channel.send(&Reply::NeedsWord(address), &[]).and_then(|()| channel.receive(None)).ok()?.0;
    let mut modules = HashMap::new();
    loop {
        match channel.receive(None)? {
            (Request::Open { module, path, debug_dirs, image }, mut files) => {
                let source =
                    image.map(Source::Memory).or(files.pop().map(Source::File)).ok_or("a module lacks its file")?;
                let opener = Box::new(DaemonFiles { channel: Rc::clone(&channel), debug_dirs });
                modules.insert(module, Module::open(path, source, opener).map_err(|error| error.to_string()));
            }
            (Request::Question { module, name, arguments }, _) => {
                let module = modules.get(&module).ok_or("a module is not open")?;
                let answer = questions::answer(module, &name, &arguments, &read)?;
                channel.send(&Reply::Answer(answer, module.iter().flat_map(Module::take_problems).collect()), &[])?;
            }
        }
    }
}
