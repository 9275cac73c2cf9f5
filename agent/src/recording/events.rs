//! Takes the events of the eBPF programs, and hands them to the collectors.

use std::collections::BTreeSet;

use rprofd_shared::{
    address::ModuleAddress,
    event::{CodeMapped, ProcessEntered, ProcessExeced, ProcessExited, ProcessForked},
};

use super::{Recording, membership::Origin};
use crate::{
    collector::Event,
    error::Result,
    kernel::{BATCH, RawEvent, Sample},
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

    /// Passes a sample to the collectors. A sample is guesswork, and is dropped, if its stack ran into a module that the
    /// walk did not know of, or had no unwind rows for. The walk had none for the modules in `just_loaded`.
    fn handle_sample(&mut self, sample: &Sample, just_loaded: &BTreeSet<u32>) -> Result<()> {
        let members = &self.targets.members;
        // The walk never learns of the mappings beyond its limit.
        let member = members.get(sample.pid).filter(|member| !member.has_too_many_mappings());
        let unready_module = |&frame: &ModuleAddress| match frame.generated_address() {
            Some(address) => Some(member?.module_address(address).module()).filter(|&module| module != 0),
            None => Some(frame.module()).filter(|module| just_loaded.contains(module) || !members.can_unwind(*module)),
        };
        if let Some(module) = sample.frames.iter().find_map(unready_module) {
            self.unwind_queue.push_urgent(module);
            return self.dispatch(&Event::SampleDropped);
        }
        self.name_generated_code(sample)?;
        self.dispatch(&Event::Sample(sample))
    }

    /// Handles a batch of events.
    pub(super) fn handle_events(&mut self) -> Result<EventRate> {
        let (mut remapped, just_loaded) = (BTreeSet::new(), std::mem::take(&mut self.unwind_queue.just_loaded));
        let (time, batch) = (now(), self.events.receive());
        let has_read_all_rings = self.rings.read();
        let mut rescanned = BTreeSet::new();
        self.batch_count += 1;
        self.status.has_lost_events = self.kernel.control().losses.ring_full.get() > 0;
        for event in batch.events() {
            let pid = event.pid();
            if self.take_ring_event(event)? {
                // The event has served to read the rings.
            } else if let Some(fork) = event.get::<ProcessForked>() {
                self.handle_fork(fork)?;
            } else if let Some(entry) = event.get::<ProcessEntered>() {
                self.handle_entry(entry)?;
            } else if self.take_wait_event(event, &just_loaded) {
                // The waits keep track of their processes themselves, since they are read after a process has left.
                self.name_generated_code_of_waits()?;
            } else if self.targets.members.get(pid).is_none() {
                // The process has left the recording, perhaps for having left the caller's reach.
            } else if event.get::<ProcessExeced>().is_some() {
                self.rejoin_or_skip(pid, Origin::Exec)?;
            } else if let Some(exit) = event.get::<ProcessExited>() {
                self.handle_exit(pid, exit.time, exit.wait_status != 0)?;
            } else if event.get::<CodeMapped>().is_some() {
                remapped.insert(pid);
            } else if let Some(sample) = event.as_sample() {
                // Code in no known module may be that of a module which the process has just mapped.
                let has_unknown_code = sample.frames.iter().any(|frame| frame.generated_address().is_some());
                if has_unknown_code && remapped.contains(&pid) && rescanned.insert(pid) {
                    remapped.remove(&pid);
                    self.rescan(pid)?;
                }
                self.handle_sample(&sample, &just_loaded)?;
            } else {
                self.dispatch(&Event::Kernel(event))?;
            }
        }
        let rate = match batch.events().len() {
            BATCH => EventRate::Backlog,
            _ if !has_read_all_rings => EventRate::Backlog,
            _ if batch.events().any(RawEvent::is_frequent) => EventRate::Frequent,
            _ => EventRate::Low,
        };
        if batch.events().len() < BATCH {
            self.handle_helper_events_until(time)?;
        }
        if rate != EventRate::Backlog {
            self.status.handled_until = time;
        }
        remapped.into_iter().try_for_each(|pid| self.rescan(pid))?;
        Ok(rate)
    }
}
