//! Injects the helper, which hooks each OpenCL driver of each process. A thread is held as it enqueues its first
//! command for a driver. Other threads that enqueue during the injection are held too, so that no command goes unseen.

use std::{collections::HashMap, os::unix::fs::FileExt};

use aya::maps::MapData;
use procfs::process::{MMPermissions, MemoryMap};
use rprofd_helper::{DISPATCH_TABLE_LEN, OPENCL_IMAGE};
use rprofd_shared::{event::OpenClEvent, probe::Action};

use crate::{
    collector::Context,
    inject::{self, InjectionError},
    output::Sink,
    process::{Process, describe},
    time::{SECOND, now},
    tracer::Held,
};

/// The indices of dispatch table entries that every driver has, from the creation of a queue to the launch of a kernel.
const CORE_ENTRIES: [usize; 8] = [1, 3, 9, 12, 42, 45, 47, 59];
/// The time that the helper has to reply. Time for which the recording holds targets does not count.
const REPLY_TIMEOUT_NS: u64 = 2 * SECOND;
const UNUSUAL_TABLE: InjectionError = "its driver has no dispatch table of the usual form";

/// The eBPF map of the drivers that the helper has hooked or cannot hook, by process id and the address of the dispatch
/// table. No thread is held for a driver in this map.
type KnownDrivers = aya::maps::HashMap<MapData, [u64; 2], u8>;

/// The addresses of the command queue for which a probe has held a thread, and of its driver's dispatch table.
struct HookRequest {
    queue: u64,
    table: u64,
}

/// A call of the helper that has had no reply yet.
struct Attempt {
    /// The address of the dispatch table that the helper is to hook.
    table: u64,
    /// The thread that calls the helper.
    tid: u32,
    /// When the attempt expires, less [`crate::collector::Status::held_ns`].
    deadline: u64,
    /// The other threads of the process that stay held until the attempt is over.
    waiting: Vec<Held>,
}

pub struct Injector {
    known_drivers: KnownDrivers,
    /// Whether the helper is to time commands. Otherwise the helper only reports their launches.
    times_commands: bool,
    /// The request of each thread that is about to be held, by thread id.
    requests: HashMap<u32, HookRequest>,
    /// The attempt that is under way in each process, by process id.
    attempts: HashMap<u32, Attempt>,
    /// Whether any driver could not be hooked.
    pub has_failed: bool,
}

/// Returns whether the dispatch table at `table` is read-only. Fails unless the memory there looks like a dispatch
/// table: aligned, not executable, with the same permissions at both ends, and with core entries that point to code.
fn is_table_read_only(process: &Process, table: u64) -> Result<bool, InjectionError> {
    let maps = process.maps().ok_or("it has exited")?;
    let permissions_at = |address: u64| {
        maps.iter().find(|map| (map.address.0..map.address.1).contains(&address)).map(|map: &MemoryMap| map.perms)
    };
    let is_code = |address| permissions_at(address).is_some_and(|perms| perms.contains(MMPermissions::EXECUTE));
    let mut entries = [[0; size_of::<u64>()]; DISPATCH_TABLE_LEN];
    let memory = process.memory().map_err(|_| UNUSUAL_TABLE)?;
    memory.read_exact_at(entries.as_flattened_mut(), table).map_err(|_| UNUSUAL_TABLE)?;

    let permissions = permissions_at(table).ok_or(UNUSUAL_TABLE)?;
    let is_usual = table.is_multiple_of(size_of::<u64>() as u64)
        && !is_code(table)
        && permissions_at(table + size_of_val(&entries) as u64 - 1) == Some(permissions)
        && CORE_ENTRIES.iter().all(|&index| is_code(u64::from_ne_bytes(entries[index])));
    if is_usual { Ok(!permissions.contains(MMPermissions::WRITE)) } else { Err(UNUSUAL_TABLE) }
}

impl Injector {
    pub fn new(known_drivers: KnownDrivers, times_commands: bool) -> Self {
        Self { known_drivers, times_commands, requests: HashMap::new(), attempts: HashMap::new(), has_failed: false }
    }

    /// Notes the queue and the driver for which a probe is about to hold the thread that sent `event`.
    pub fn expect_held_thread(&mut self, event: &OpenClEvent) {
        self.requests.insert(event.tid, HookRequest { queue: event.number, table: event.address });
    }

    /// Ends the injection for the driver with this dispatch table, releases the threads that waited for it, and warns
    /// if it has failed. No thread is held for that driver again.
    pub fn conclude(&mut self, sink: &mut Sink, pid: u32, table: u64, outcome: Result<(), InjectionError>) {
        let _ = self.known_drivers.insert([pid.into(), table], 1, 0);
        self.attempts.remove(&pid);
        if let Err(reason) = outcome {
            self.has_failed = true;
            let message = format!(
                "{} cannot take the helper, because {reason}; so there are no device times and no kernel names",
                describe(pid)
            );
            sink.warn("no_helper", message);
        }
    }

    /// Gives up the attempts that have had no reply by `time`, and returns when the next attempt expires.
    /// `held_ns` is [`crate::collector::Status::held_ns`].
    pub fn expire_attempts(&mut self, sink: &mut Sink, time: u64, held_ns: u64) -> Option<u64> {
        while let Some((&pid, attempt)) = self.attempts.iter().find(|(_, attempt)| attempt.deadline + held_ns <= time) {
            self.conclude(sink, pid, attempt.table, Err(inject::NOT_MAPPED));
        }
        self.attempts.values().map(|attempt| attempt.deadline + held_ns).min()
    }

    pub fn forget_process(&mut self, pid: u32) {
        self.attempts.remove(&pid);
        let keys: Vec<_> = self.known_drivers.keys().flatten().filter(|&[owner, _]| owner == u64::from(pid)).collect();
        for key in keys {
            let _ = self.known_drivers.remove(&key);
        }
    }

    /// Redirects a thread that is held for an unknown driver to the helper, or keeps it held while another thread of
    /// its process calls the helper.
    pub fn take_held_thread(&mut self, context: &mut Context, held: &Held) -> Option<()> {
        if held.reason != Action::OPENCL {
            return None;
        }
        let HookRequest { queue, table } = self.requests.remove(&held.tid)?;
        if held.registers.syscall().is_some() || self.known_drivers.get(&[held.pid.into(), table], 0).is_ok() {
            return None;
        }
        let outcome = match self.attempts.get_mut(&held.pid) {
            // The redirected thread is held again with no reply from the helper, so the helper never ran.
            Some(attempt) if attempt.tid == held.tid => Err(inject::NOT_MAPPED),
            Some(attempt) => {
                attempt.waiting.push(held.clone());
                return Some(());
            }
            None => {
                is_table_read_only(&context.targets.members.get(held.pid)?.process, table).and_then(|is_read_only| {
                    // The words are in the order of the fields of `rprofd_helper::OpenClArguments`.
                    let arguments = [table, queue, is_read_only.into(), self.times_commands.into()];
                    inject::call_helper(context.targets, held, OPENCL_IMAGE, &arguments)
                })
            }
        };
        outcome.inspect_err(|reason| self.conclude(context.sink, held.pid, table, Err(reason))).ok()?;
        let deadline = now() - context.status.held_ns + REPLY_TIMEOUT_NS;
        self.attempts.insert(held.pid, Attempt { table, tid: held.tid, deadline, waiting: Vec::new() });
        Some(())
    }
}
