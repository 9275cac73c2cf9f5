//! Counts the visits of a `coz.h` mark with no trap. Each macro increments a counter if its static pointer is set, so
//! the pointer is aimed at a spare word of the target, which the daemon reads.

use std::{fs::File, os::unix::fs::FileExt, sync::Arc, time::Duration};

use rprofd_code::marks::CozCounter;

use super::lab::Lab;
use crate::{probes::Group, recording::Context, target::Process, trust::Caller};

/// How often, and how far apart, to look whether all threads have come to rest.
const LOOKS: (usize, Duration) = (8, Duration::from_micros(700));

/// One counter in one process, at its addresses there. Dropping it gives the pointer back to the program.
struct Cell {
    caller: Arc<Caller>,
    process: Arc<Process>,
    /// Bound to the program that runs now: after an exec it reaches nothing.
    memory: File,
    counter: CozCounter,
}

impl Cell {
    fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.memory.read_exact_at(&mut bytes, address).ok().map(|()| u64::from_le_bytes(bytes))
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Option<()> {
        self.caller.authorise(&self.process).ok()?;
        self.memory.write_all_at(bytes, address).ok()
    }

    fn is_aimed(&self) -> bool {
        self.word(self.counter.counter_pointer) == Some(self.counter.count_word)
    }

    /// The kernel may copy the pointer byte by byte, so no thread may run meanwhile.
    fn aim(&self) -> Option<()> {
        let is_still = || {
            let mut tasks = self.process.proc.tasks().ok()?.filter_map(|task| task.ok()?.stat().ok());
            tasks.all(|stat| matches!(stat.state, 'S' | 't')).then_some(())
        };
        if !self.is_aimed() {
            (0..LOOKS.0).find_map(|_| is_still().or_else(|| (std::thread::sleep(LOOKS.1), None).1))?;
            self.word(self.counter.counter_pointer).filter(|&pointer| pointer == 0)?;
            self.write(self.counter.counter_pointer, &self.counter.count_word.to_le_bytes())?;
        }
        self.write(self.counter.initialized_flag, &[1])
    }
}

impl Drop for Cell {
    /// With its flag clear, the macro itself resets the pointer. If the daemon dies first, it goes on counting.
    fn drop(&mut self) {
        if self.is_aimed() {
            self.write(self.counter.initialized_flag, &[0]);
        }
    }
}

pub struct Tap {
    cells: Vec<Cell>,
    total: u64,
}

/// Every counter behind the probes of `group`, or `None` if one of those has no counter that is safe to use.
fn counters(context: &Context, group: Group) -> Option<Vec<(&Arc<Process>, CozCounter)>> {
    let mut found = Vec::new();
    for (module, site) in context.probes.sites_of(group) {
        found.extend(
            context.members.using(module).map(|(process, bias)| Some((process, site.counter?.relocated(bias)))),
        );
    }
    let mut found: Vec<_> = found.into_iter().collect::<Option<_>>()?;
    found.sort_by_key(|&(process, counter)| (process.pid, counter));
    found.dedup_by_key(|&mut (process, counter)| (process.pid, counter));
    Some(found)
}

fn cells(context: &Context, group: Group) -> Option<Vec<Cell>> {
    let cell = |(process, counter): (&Arc<Process>, CozCounter)| {
        let (caller, memory) = (Arc::clone(&context.caller), process.memory().ok()?);
        Some(Cell { caller, process: Arc::clone(process), memory, counter })
    };
    counters(context, group)?.into_iter().map(cell).collect()
}

impl Tap {
    /// Call between experiments.
    pub fn open(context: &Context, lab: &Lab, group: Group) -> Option<Self> {
        let cells = cells(context, group).filter(|cells| !cells.is_empty())?;
        let has = |cell: &Cell, name: &str| {
            let mut named = context.library.modules().filter(|(_, module)| module.name() == name);
            named.any(|(number, _)| context.members.using(number).any(|(user, _)| user.pid == cell.process.pid))
        };
        // Other C libraries hand the spare words to malloc, and Coz needs the pointers for itself.
        if !cells.iter().all(|cell| has(cell, "libc.so.6") && !has(cell, "libcoz.so")) {
            return None;
        }
        lab.with_all_paused(context, || cells.iter().try_for_each(Cell::aim))?;
        let mut tap = Self { cells, total: 0 };
        tap.take_visits(context, group).map(|_| tap)
    }

    /// The visits since the last call. `None` once it no longer sees them all, as after a fork.
    pub fn take_visits(&mut self, context: &Context, group: Group) -> Option<u64> {
        let now = counters(context, group)?.into_iter().map(|(process, counter)| (process.pid, counter));
        if !now.eq(self.cells.iter().map(|cell| (cell.process.pid, cell.counter))) {
            // A child has inherited the pointer, and this gives it back.
            drop(cells(context, group));
            return None;
        }
        let count = |cell: &Cell| cell.word(cell.counter.count_word).filter(|_| cell.is_aimed());
        let total = self.cells.iter().try_fold(0u64, |sum, cell| sum.checked_add(count(cell)?))?;
        total.checked_sub(std::mem::replace(&mut self.total, total)).filter(|&visits| visits <= u32::MAX.into())
    }
}
