//! Gets the helper into each driver of each process. A thread is held as it enters its first command, and so are those
//! that come while the helper goes in, so that no command gets past.

use std::{collections::HashMap, os::unix::fs::FileExt};

use procfs::process::{MMPermissions, MemoryMap};
use rprofd_helper::{DISPATCH_TABLE_LEN, OPENCL_IMAGE};
use rprofd_shared::event;

use crate::{
    collectors::{Diversion, SECOND},
    inject::{self, Obstacle},
    recording::Context,
    sys::now,
    target::{Process, describe},
    tracer::Held,
};

/// The entries that every driver has, from the creation of a queue to the launch of a kernel.
const CORE_ENTRIES: [usize; 8] = [1, 3, 9, 12, 42, 45, 47, 59];
/// The helper has this long to report, besides the time for which we hold targets up.
const PATIENCE: u64 = 2 * SECOND;

/// The helper is being called in a process.
struct Attempt {
    table: u64,
    tid: u32,
    /// Less `Context::held_ns`.
    deadline: u64,
    /// Held until it is over.
    waiting: Vec<u32>,
}

pub struct Hooks {
    timing: bool,
    /// By thread: the queue and the table that it was stopped for.
    wanted: HashMap<u32, (u64, u64)>,
    /// By process.
    attempts: HashMap<u32, Attempt>,
    pub have_failed: bool,
}

/// Whether a dispatch table is read-only. It is an error unless it looks like one.
fn examine(process: &Process, table: u64) -> Result<bool, Obstacle> {
    let (strange, maps) =
        ("its driver has no dispatch table of the usual form", process.maps().ok_or("it has exited")?);
    let rights = |address: u64| {
        maps.iter().find(|map| (map.address.0..map.address.1).contains(&address)).map(|map: &MemoryMap| map.perms)
    };
    let mut entries = [[0; 8]; DISPATCH_TABLE_LEN];
    process
        .memory()
        .ok()
        .and_then(|memory| memory.read_exact_at(entries.as_flattened_mut(), table).ok())
        .ok_or(strange)?;
    let is_code = |address| rights(address).is_some_and(|rights| rights.contains(MMPermissions::EXECUTE));
    let is_even = rights(table) == rights(table + size_of_val(&entries) as u64 - 1);
    let is_table = CORE_ENTRIES.iter().all(|&index| is_code(u64::from_le_bytes(entries[index])));
    let own = rights(table).filter(|_| table.is_multiple_of(8) && is_even && is_table && !is_code(table));
    Ok(!own.ok_or(strange)?.contains(MMPermissions::WRITE))
}

impl Hooks {
    pub fn new(timing: bool) -> Self {
        Self { timing, wanted: HashMap::new(), attempts: HashMap::new(), have_failed: false }
    }

    pub fn want(&mut self, event: &event::OpenCl) {
        self.wanted.insert(event.tid, (event.number, event.address));
    }

    /// No thread is stopped for this table again.
    pub fn conclude(&mut self, context: &mut Context, pid: u32, table: u64, outcome: Result<(), Obstacle>) {
        context.kernel.note_driver(pid, table);
        for tid in self.attempts.remove(&pid).into_iter().flat_map(|attempt| attempt.waiting) {
            context.tracer.release(tid, None);
        }
        if let Err(obstacle) = outcome {
            self.have_failed = true;
            let message = format!(
                "{} cannot take the helper, because {obstacle}; so there are no device times and no kernel names",
                describe(pid)
            );
            context.warn("no_helper", message);
        }
    }

    /// Gives up the attempts that have had no answer in time, and returns when to look again.
    pub fn expire(&mut self, context: &mut Context, time: u64) -> u64 {
        while let Some((&pid, attempt)) =
            self.attempts.iter().find(|(_, attempt)| attempt.deadline + context.held_ns <= time)
        {
            self.conclude(context, pid, attempt.table, Err(inject::NOT_MAPPED));
        }
        self.attempts.values().map(|attempt| attempt.deadline + context.held_ns).min().unwrap_or(u64::MAX)
    }

    pub fn forget(&mut self, context: &mut Context, pid: u32) {
        self.attempts.remove(&pid);
        context.kernel.forget_drivers(pid);
    }

    pub fn divert(&mut self, context: &mut Context, held: &Held) -> Option<Diversion> {
        let wanted = self.wanted.remove(&held.tid).filter(|_| !held.is_in_syscall());
        let (queue, table) = wanted.filter(|&(_, table)| !context.kernel.knows_driver(held.pid, table))?;
        let outcome = match self.attempts.get_mut(&held.pid) {
            Some(attempt) if attempt.tid == held.tid => Err(inject::NOT_MAPPED),
            Some(attempt) => {
                attempt.waiting.push(held.tid);
                return Some(Diversion::Keep);
            }
            None => examine(&context.members.get(held.pid)?.process, table).and_then(|is_read_only| {
                let request = [table, queue, is_read_only.into(), self.timing.into()];
                inject::call_helper(context, held, OPENCL_IMAGE, &request)
            }),
        };
        let registers = outcome.map_err(|obstacle| self.conclude(context, held.pid, table, Err(obstacle))).ok()?;
        self.attempts.insert(
            held.pid,
            Attempt { table, tid: held.tid, deadline: now() - context.held_ns + PATIENCE, waiting: Vec::new() },
        );
        Some(Diversion::To(Box::new(registers)))
    }
}
