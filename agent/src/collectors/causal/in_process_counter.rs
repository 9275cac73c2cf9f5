//! Counts the visits of a `coz.h` mark with no trap. Each macro increments a counter if its static pointer is set, so
//! the daemon points that pointer at a spare word of the target, and reads the word.

use std::{fs::File, os::unix::fs::FileExt, sync::Arc, time::Duration};

use rprofd_code::marks::CozCounter;

use super::runner::ExperimentRunner;
use crate::{
    probes::{Group, Probes},
    process::Process,
    target::Targets,
    trust::Caller,
};

/// How many times to check whether all threads of a process have stopped.
const STOP_CHECKS: usize = 8;
const STOP_CHECK_INTERVAL: Duration = Duration::from_micros(700);

/// The counter of one macro in one process. Dropping this value gives the macro's pointer back to the program.
struct MacroCounter {
    caller: Arc<Caller>,
    process: Arc<Process>,
    /// The memory of the program that ran when the file was opened. After an exec, the file reaches nothing.
    memory: File,
    /// The addresses in the process.
    addresses: CozCounter,
}

impl MacroCounter {
    fn read_word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.memory.read_exact_at(&mut bytes, address).ok().map(|()| u64::from_le_bytes(bytes))
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Option<()> {
        self.caller.authorise(&self.process).ok()?;
        self.memory.write_all_at(bytes, address).ok()
    }

    /// Whether the macro's pointer points at the spare word.
    fn is_installed(&self) -> bool {
        self.read_word(self.addresses.counter_pointer) == Some(self.addresses.count_word)
    }

    /// Waits briefly until every thread of the process sleeps or is stopped, and tells whether that came about.
    fn await_all_stopped(&self) -> bool {
        for _ in 0..STOP_CHECKS {
            if let Ok(tasks) = self.process.proc.tasks()
                && tasks.filter_map(|task| task.ok()?.stat().ok()).all(|stat| matches!(stat.state, 'S' | 't'))
            {
                return true;
            }
            std::thread::sleep(STOP_CHECK_INTERVAL);
        }
        false
    }

    /// Points the macro's pointer at the spare word, unless the program has set it. The kernel may copy the pointer
    /// byte by byte, so no thread may run meanwhile.
    fn install(&self) -> Option<()> {
        if !self.is_installed() {
            if !self.await_all_stopped() || self.read_word(self.addresses.counter_pointer) != Some(0) {
                return None;
            }
            self.write(self.addresses.counter_pointer, &self.addresses.count_word.to_le_bytes())?;
        }
        self.write(self.addresses.initialized_flag, &[1])
    }

    /// The count so far, or `None` if the macro no longer increments the spare word.
    fn count(&self) -> Option<u64> {
        self.read_word(self.addresses.count_word).filter(|_| self.is_installed())
    }
}

impl Drop for MacroCounter {
    /// Clears the macro's flag, so that the macro itself resets the pointer. If the daemon dies first, the macro goes on
    /// counting, which is harmless.
    fn drop(&mut self) {
        if self.is_installed() {
            self.write(self.addresses.initialized_flag, &[0]);
        }
    }
}

/// Counts the visits of one progress point, over all its macros and all processes.
pub struct InProcessCounter {
    /// The point's probes, which the counter replaces.
    group: Group,
    macros: Vec<MacroCounter>,
    /// The sum of the macros' counts when they were last read.
    total: u64,
}

/// Every counter behind the probes of `group`, or `None` if one of the probed sites has no counter that is safe to use.
fn locate_counters<'a>(
    targets: &'a Targets,
    probes: &Probes,
    group: Group,
) -> Option<Vec<(&'a Arc<Process>, CozCounter)>> {
    let mut found = Vec::new();
    for (module, site) in probes.sites_of(group) {
        for (process, bias) in targets.members.using(module) {
            found.push((process, site.counter?.relocated(bias)));
        }
    }
    found.sort_by_key(|&(process, counter)| (process.pid, counter));
    found.dedup_by_key(|&mut (process, counter)| (process.pid, counter));
    Some(found)
}

fn open_counters(targets: &Targets, probes: &Probes, group: Group) -> Option<Vec<MacroCounter>> {
    let open = |(process, addresses): (&Arc<Process>, CozCounter)| {
        let (caller, memory) = (Arc::clone(&targets.caller), process.memory().ok()?);
        Some(MacroCounter { caller, process: Arc::clone(process), memory, addresses })
    };
    locate_counters(targets, probes, group)?.into_iter().map(open).collect()
}

impl InProcessCounter {
    /// Pauses the targets and makes the macros behind the probes of `group` count. Call this between experiments.
    pub fn install(targets: &Targets, probes: &Probes, group: Group, runner: &mut ExperimentRunner) -> Option<Self> {
        let macros = open_counters(targets, probes, group).filter(|macros| !macros.is_empty())?;
        let has_module = |counter: &MacroCounter, name: &str| {
            let mut named = targets.modules.iter().filter(|(_, module)| module.name() == name);
            named.any(|(id, _)| targets.members.using(id).any(|(user, _)| user.pid == counter.process.pid))
        };
        // C libraries other than glibc hand the spare words to malloc, and Coz needs the pointers for itself.
        if !macros.iter().all(|counter| has_module(counter, "libc.so.6") && !has_module(counter, "libcoz.so")) {
            return None;
        }
        runner.with_all_paused(|| macros.iter().try_for_each(MacroCounter::install))?;
        let mut counter = Self { group, macros, total: 0 };
        counter.take_visits(targets, probes)?;
        Some(counter)
    }

    /// The visits since the last call. `None` once the counter no longer sees every visit, as after a fork.
    pub fn take_visits(&mut self, targets: &Targets, probes: &Probes) -> Option<u64> {
        let needed = locate_counters(targets, probes, self.group)?;
        let needed = needed.into_iter().map(|(process, addresses)| (process.pid, addresses));
        if !needed.eq(self.macros.iter().map(|counter| (counter.process.pid, counter.addresses))) {
            // A child has inherited the pointers. Opening and dropping its counters gives them back.
            drop(open_counters(targets, probes, self.group));
            return None;
        }
        let total = self.macros.iter().try_fold(0u64, |sum, counter| sum.checked_add(counter.count()?))?;
        total.checked_sub(std::mem::replace(&mut self.total, total)).filter(|&visits| visits <= u32::MAX.into())
    }
}
