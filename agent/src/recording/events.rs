//! Takes the events of the eBPF programs, and hands them to the collectors.

use std::collections::BTreeSet;

use rprofd_shared::event::{CodeMapped, ProcessExeced, ProcessExited, ProcessForked};

use super::{Recording, membership::Origin};
use crate::{
    collector::Event,
    error::Result,
    kernel::{BATCH, RawEvent},
    time::now,
};

/// The number of batches that hold all that the ring buffer can.
const BATCHES_IN_RING: usize = 32;

/// How fast events are coming in.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum EventRate {
    /// No faster than timer samples.
    Low,
    /// Probes are reporting their hits.
    Frequent,
    /// More events are waiting than one batch takes.
    Backlog,
}

impl Recording {
    /// Handles every event that has been sent so far.
    pub(super) fn handle_all_events(&mut self) -> Result<()> {
        for _ in 0..BATCHES_IN_RING {
            if self.handle_events()? != EventRate::Backlog {
                break;
            }
        }
        Ok(())
    }

    /// Handles a batch of events, and loads the unwind rows that its stacks lacked.
    pub(super) fn handle_events(&mut self) -> Result<EventRate> {
        let (mut rate, mut lacking_rows) = self.handle_batch(&BTreeSet::new())?;
        while !lacking_rows.is_empty() {
            lacking_rows.iter().try_for_each(|&module| self.load_unwind_rows(module))?;
            // The rows of a large module take a while to make, and the stacks of that time were walked without them.
            (rate, lacking_rows) = self.handle_batch(&lacking_rows)?;
        }
        Ok(rate)
    }

    pub(super) fn load_unwind_rows(&mut self, module: u32) -> Result<()> {
        if let Some(warning) = self.targets.members.load_unwind_rows(&self.targets.modules, module)? {
            self.sink.send_warning(warning);
        }
        Ok(())
    }

    /// Handles one batch, and returns the modules that its stacks ran into without unwind rows. Such a stack is guesswork,
    /// so its sample is dropped. The modules in `just_loaded` count as having had no rows.
    fn handle_batch(&mut self, just_loaded: &BTreeSet<u32>) -> Result<(EventRate, BTreeSet<u32>)> {
        let (mut remapped, mut lacking_rows) = (BTreeSet::new(), BTreeSet::new());
        let (time, batch) = (now(), self.events.receive());
        self.status.has_lost_events = self.kernel.control().losses.ring_full.get() > 0;
        for event in batch.events() {
            let pid = event.pid();
            if let Some(fork) = event.get::<ProcessForked>() {
                self.handle_fork(fork)?;
            } else if self.targets.members.get(pid).is_none() {
                // The process has left the recording, perhaps for having left the caller's reach.
            } else if event.get::<ProcessExeced>().is_some() {
                self.admit(pid, Origin::Exec)?;
            } else if let Some(exit) = event.get::<ProcessExited>() {
                self.handle_exit(pid, exit.time, exit.wait_status != 0)?;
            } else if event.get::<CodeMapped>().is_some() {
                remapped.insert(pid);
            } else if let Some(sample) = event.as_sample() {
                let had_no_rows =
                    |module: &u32| just_loaded.contains(module) || !self.targets.members.can_unwind(*module);
                let lacking = sample.frames.iter().map(|frame| frame.module()).find(had_no_rows);
                lacking_rows.extend(lacking);
                self.dispatch(&if lacking.is_none() { Event::Sample(&sample) } else { Event::SampleDropped })?;
            } else {
                self.dispatch(&Event::Kernel(event))?;
            }
        }
        let rate = match batch.events().len() {
            BATCH => EventRate::Backlog,
            _ if batch.events().any(RawEvent::is_frequent) => EventRate::Frequent,
            _ => EventRate::Low,
        };
        if rate != EventRate::Backlog {
            self.status.handled_until = time;
        }
        remapped.into_iter().try_for_each(|pid| self.rescan(pid))?;
        Ok((rate, &lacking_rows - just_loaded))
    }
}
