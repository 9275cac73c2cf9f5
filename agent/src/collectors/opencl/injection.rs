//! Injects the helper, which hooks each OpenCL driver of each process. A thread is held as it enqueues its first
//! command for a driver. Other threads that enqueue during the injection are held too, so that no command goes unseen.
//!
//! The helper then reports the loader's other drivers, and each is hooked at one of the next commands. Only when all are
//! hooked can the process do without the probes that would notice the first command for another driver.

use std::{collections::HashMap, os::unix::fs::FileExt};

use aya::maps::MapData;
use procfs::process::{MMPermissions, MemoryMap};
use rprofd_helper::{DISPATCH_TABLE_LEN, OPENCL_IMAGE};
use rprofd_shared::{
    event::OpenClEvent,
    opencl::{HOOKED, OTHER_DRIVER, REFUSED, WANTED},
    probe::Action,
};

use crate::{
    collector::Context,
    inject::{self, InjectionError},
    process::{Process, describe},
    time::{SECOND, now},
    tracer::Held,
};

/// The indices of dispatch table entries that every driver has, from the creation of a queue to the launch of a kernel.
const CORE_ENTRIES: [usize; 8] = [1, 3, 9, 12, 42, 45, 47, 59];
/// The time that the helper has to reply. Time for which the recording holds targets does not count.
const REPLY_TIMEOUT_NS: u64 = 2 * SECOND;
/// The most drivers of one process that are kept track of.
const MAX_DRIVERS: usize = 64;
const UNUSUAL_TABLE: InjectionError = "its driver has no dispatch table of the usual form";

/// The eBPF map of the drivers that the helper has hooked or cannot hook, by process id and the address of the dispatch
/// table. No thread is held for a driver in this map.
type KnownDrivers = aya::maps::HashMap<MapData, [u64; 2], u8>;

/// A driver to hook: the address of its dispatch table, and that of one of its queues or else of its platform.
#[derive(Clone, Copy)]
struct HookRequest {
    table: u64,
    queue: u64,
    platform: u64,
}

/// What the helper is to report of each command, besides its launch.
#[derive(Clone, Copy)]
pub struct HelperTasks {
    pub times: bool,
    pub dependencies: bool,
}

/// The drivers of one process.
#[derive(Default)]
struct Drivers {
    /// The dispatch tables that are hooked, or for which the failure has been reported.
    done: Vec<u64>,
    /// The drivers that the helper has reported, and that have not been tried.
    untried: Vec<HookRequest>,
    /// Whether the helper has reported all the drivers.
    is_list_complete: bool,
    has_failure: bool,
}

/// How an injection has ended.
pub enum Outcome {
    Hooked {
        pid: u32,
        time: u64,
        has_all_drivers: bool,
    },
    /// A driver that the process uses cannot be hooked.
    Failed {
        pid: u32,
        message: String,
    },
}

/// A call of the helper that has had no reply yet.
struct Attempt {
    request: HookRequest,
    /// The thread that calls the helper.
    tid: u32,
    /// When the attempt expires, less [`crate::collector::Status::held_ns`].
    deadline: u64,
    /// The other threads of the process that stay held until the attempt is over.
    waiting: Vec<Held>,
}

pub struct Injector {
    known_drivers: KnownDrivers,
    tasks: HelperTasks,
    /// By process id.
    drivers: HashMap<u32, Drivers>,
    /// The request of each thread that is about to be held, by thread id.
    requests: HashMap<u32, HookRequest>,
    /// The attempt that is under way in each process, by process id.
    attempts: HashMap<u32, Attempt>,
    /// The outcomes that the collector has yet to take.
    pub outcomes: Vec<Outcome>,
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
    pub fn new(known_drivers: KnownDrivers, tasks: HelperTasks) -> Self {
        let (drivers, requests, attempts, outcomes) = Default::default();
        Self { known_drivers, tasks, drivers, requests, attempts, outcomes }
    }

    /// Whether a thread is running the helper's entry point, which calls the loader itself.
    pub fn is_injecting(&self, pid: u32, tid: u32) -> bool {
        self.attempts.get(&pid).is_some_and(|attempt| attempt.tid == tid)
    }

    /// Handles a reply of the helper, or a probe's request for the helper.
    pub fn handle_event(&mut self, event: &OpenClEvent) {
        let (pid, table) = (event.header.pid, event.address);
        if event.code == WANTED {
            self.requests.insert(event.tid, HookRequest { table, queue: event.number, platform: 0 });
        }
        // Any other reply is to another recording.
        let Some(&Attempt { request, .. }) = self.attempts.get(&pid).filter(|attempt| attempt.tid == event.tid) else {
            return;
        };
        let drivers = self.drivers.entry(pid).or_default();
        match event.code {
            OTHER_DRIVER
                if drivers.untried.len() < MAX_DRIVERS && drivers.untried.iter().all(|one| one.table != table) =>
            {
                drivers.untried.push(HookRequest { table, queue: 0, platform: event.number });
            }
            HOOKED => {
                drivers.is_list_complete |= event.number != 0;
                self.conclude(pid, request, Ok(event.time));
            }
            REFUSED => {
                let reason =
                    "its driver is older than OpenCL 1.2, its dispatch table cannot be changed, or it lacks memory";
                self.conclude(pid, request, Err(reason));
            }
            _ => {}
        }
    }

    /// Ends the injection for one driver, with the time at which it was hooked, and releases the threads that waited.
    fn conclude(&mut self, pid: u32, request: HookRequest, outcome: Result<u64, InjectionError>) {
        self.attempts.remove(&pid);
        let drivers = self.drivers.entry(pid).or_default();
        drivers.untried.retain(|other| other.table != request.table);
        drivers.has_failure |= outcome.is_err();
        match outcome {
            Ok(time) => {
                let has_all_drivers = drivers.is_list_complete && drivers.untried.is_empty() && !drivers.has_failure;
                self.outcomes.push(Outcome::Hooked { pid, time, has_all_drivers });
            }
            // The failure of a driver that is not in use is no loss. The driver is tried again if it is ever used.
            Err(_) if request.queue == 0 => {}
            Err(reason) => {
                let (name, loss) = (describe(pid), "so there are no device times and no kernel names");
                let message = format!("{name} cannot take the helper, because {reason}; {loss}");
                self.outcomes.push(Outcome::Failed { pid, message });
            }
        }
        drivers.done.extend((outcome.is_ok() || request.queue != 0).then_some(request.table));
        if drivers.untried.is_empty() {
            for table in drivers.done.drain(..) {
                let _ = self.known_drivers.insert([pid.into(), table], 1, 0);
            }
        }
    }

    /// Gives up the attempts that have had no reply by `time`, and returns when the next attempt expires.
    /// `held_ns` is [`crate::collector::Status::held_ns`].
    pub fn expire_attempts(&mut self, time: u64, held_ns: u64) -> Option<u64> {
        while let Some((&pid, attempt)) = self.attempts.iter().find(|(_, attempt)| attempt.deadline + held_ns <= time) {
            self.conclude(pid, attempt.request, Err(inject::NOT_MAPPED));
        }
        self.attempts.values().map(|attempt| attempt.deadline + held_ns).min()
    }

    pub fn forget_process(&mut self, pid: u32) {
        self.attempts.remove(&pid);
        self.drivers.remove(&pid);
        let keys: Vec<_> = self.known_drivers.keys().flatten().filter(|&[owner, _]| owner == u64::from(pid)).collect();
        for key in keys {
            let _ = self.known_drivers.remove(&key);
        }
    }

    /// Redirects a thread that is held for an unknown driver to the helper, or keeps it held while another thread of
    /// its process calls the helper. `list_platforms` is the address of the loader's `clGetPlatformIDs`, or zero.
    pub fn take_held_thread(&mut self, context: &mut Context, held: &Held, list_platforms: u64) -> Option<()> {
        if held.reason != Action::OPENCL {
            return None;
        }
        let mut request = self.requests.remove(&held.tid)?;
        if held.registers.syscall().is_some() || self.known_drivers.get(&[held.pid.into(), request.table], 0).is_ok() {
            return None;
        }
        let drivers = self.drivers.entry(held.pid).or_default();
        let outcome = match self.attempts.get_mut(&held.pid) {
            // The redirected thread is held again with no reply from the helper, so the helper never ran.
            Some(attempt) if attempt.tid == held.tid => {
                request = attempt.request;
                Err(inject::NOT_MAPPED)
            }
            Some(attempt) => {
                attempt.waiting.push(held.clone());
                return Some(());
            }
            None => {
                if drivers.done.contains(&request.table) {
                    request = *drivers.untried.last()?;
                }
                let is_first = drivers.done.is_empty() && !drivers.is_list_complete && !drivers.has_failure;
                let (HookRequest { table, queue, platform }, HelperTasks { times, dependencies }) =
                    (request, self.tasks);
                is_table_read_only(&context.targets.members.get(held.pid)?.process, table).and_then(|is_read_only| {
                    let [is_read_only, times, dependencies] = [is_read_only, times, dependencies].map(u64::from);
                    // The words are in the order of the fields of `rprofd_helper::OpenClArguments`.
                    let arguments = [
                        table,
                        queue,
                        platform,
                        is_read_only,
                        times,
                        dependencies,
                        if is_first { list_platforms } else { 0 },
                    ];
                    inject::call_helper(context.targets, held, OPENCL_IMAGE, &arguments)
                })
            }
        };
        if outcome == Err(inject::HOLD_EXPIRED) {
            return None;
        }
        outcome.inspect_err(|reason| self.conclude(held.pid, request, Err(reason))).ok()?;
        let deadline = now() - context.status.held_ns + REPLY_TIMEOUT_NS;
        self.attempts.insert(held.pid, Attempt { request, tid: held.tid, deadline, waiting: Vec::new() });
        Some(())
    }
}
