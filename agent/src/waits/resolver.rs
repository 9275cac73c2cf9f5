//! Turns the ids and codes of the kernel's keys into a [`Wait`].

use std::{collections::HashMap, rc::Rc};

use rprofd_proto::v1::off_cpu::Cause;
use rprofd_shared::{
    address::ModuleAddress,
    wait::{WaitKey, cause, flag, waker},
};
use rustc_hash::FxHashMap;
use syscalls::Sysno;

use super::{
    Peer, Stack, Symbols, Wait, Waker,
    idle::{CallSite, is_idle},
};
use crate::{
    process::Process,
    target::ModuleCache,
    time::{SECOND, now},
};

/// A process is remembered for this long after its exit, since it wakes its parent after it has reported the exit.
const EXIT_GRACE_NS: u64 = 2 * SECOND;

#[derive(Clone, Copy)]
pub enum Membership {
    Recorded,
    /// The process runs the client's launcher, whose waits are of no interest.
    Launcher,
    ExitedAt(u64),
}

#[derive(Default)]
pub struct Resolver {
    pub symbols: Rc<Symbols>,
    /// The processes whose waits the caller may see.
    pub processes: FxHashMap<u32, Membership>,
    pub objects: HashMap<u64, Rc<str>>,
    stacks: HashMap<u64, Rc<Stack>>,
    stack_count: u32,
    /// By [`Stack::id`].
    call_sites: FxHashMap<u32, CallSite>,
    /// The names of outside processes, for the length of one read.
    outside_names: FxHashMap<u32, Option<Rc<str>>>,
}

fn cause_of(code: u8) -> Cause {
    match code {
        cause::LOCK => Cause::Lock,
        cause::DISK => Cause::Disk,
        cause::SOCKET => Cause::Socket,
        cause::PIPE => Cause::Pipe,
        cause::SLEEP => Cause::Sleep,
        cause::POLL => Cause::Poll,
        cause::CHILD => Cause::Child,
        cause::PAGE_FAULT => Cause::PageFault,
        cause::RUN_QUEUE => Cause::RunQueue,
        _ => Cause::Other,
    }
}

impl Resolver {
    /// Notes the frames that the kernel's `id` stands for from now on.
    pub fn define_stack(&mut self, id: u64, frames: &[ModuleAddress]) {
        self.stack_count += 1;
        self.stacks.insert(id, Rc::new(Stack { id: self.stack_count, frames: frames.into() }));
    }

    /// Drops what a later read does not need.
    pub fn end_read(&mut self) {
        let time = now();
        self.processes
            .retain(|_, membership| !matches!(*membership, Membership::ExitedAt(at) if at + EXIT_GRACE_NS < time));
        self.outside_names.clear();
    }

    fn stack(&self, id: u64) -> Rc<Stack> {
        self.stacks.get(&id).cloned().unwrap_or_default()
    }

    fn waker(&mut self, key: &WaitKey) -> Waker {
        let pid = key.waker_pid;
        match key.waker {
            waker::DEADLINE => Waker::Deadline,
            waker::KERNEL => Waker::Device,
            waker::THREAD if self.processes.contains_key(&pid) => {
                Waker::Recorded { pid, stack: self.stack(key.waker_stack) }
            }
            waker::THREAD if pid != std::process::id() => {
                let read_name = || Process::status_of(pid).map(|status| status.name.into());
                Waker::Outside { pid, name: self.outside_names.entry(pid).or_insert_with(read_name).clone() }
            }
            _ => Waker::None,
        }
    }

    fn call_site(&mut self, modules: &ModuleCache, stack: &Stack) -> CallSite {
        *self.call_sites.entry(stack.id).or_insert_with(|| {
            let frames: Vec<_> = stack.frames.iter().map(|&address| self.symbols.frames_at(modules, address)).collect();
            CallSite::of(frames.iter().flat_map(|inlined| inlined.iter()).map(|(function, _)| function))
        })
    }

    /// The wait with this key, or `None` if its process is not one to report on.
    pub fn resolve(&mut self, modules: &ModuleCache, key: &WaitKey, is_unfinished: bool) -> Option<Wait> {
        if matches!(self.processes.get(&key.pid)?, Membership::Launcher) {
            return None;
        }
        let has = |flag: u8| key.flags & flag != 0;
        let mut wait = Wait {
            pid: key.pid,
            stack: self.stack(key.stack),
            syscall: Sysno::new(key.syscall.into()),
            cause: cause_of(key.cause),
            object: self.objects.get(&key.object).cloned(),
            peer: match () {
                () if has(flag::PEER_IS_CLIENT) => Peer::Client,
                () if has(flag::PEER_IS_SERVER) => Peer::Server,
                () => Peer::Unknown,
            },
            waker: self.waker(key),
            has_deadline: has(flag::HAS_DEADLINE),
            reads: has(flag::READS),
            reads_standard_input: has(flag::STANDARD_INPUT),
            awaits_signal: has(flag::AWAITS_SIGNAL),
            is_nested: has(flag::NESTED),
            is_unfinished,
            is_idle: false,
        };
        // Most distinct stacks are those of preempted threads, which need no names here.
        if wait.cause != Cause::RunQueue {
            let waker_site = match &wait.waker {
                Waker::Recorded { stack, .. } => self.call_site(modules, stack),
                _ => CallSite::default(),
            };
            wait.is_idle = is_idle(&wait, self.call_site(modules, &wait.stack), waker_site);
        }
        Some(wait)
    }
}
