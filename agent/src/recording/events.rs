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

    /// Handles a batch of events. A sample whose stack ran into a module without unwind rows is guesswork, and is dropped.
    pub(super) fn handle_events(&mut self) -> Result<EventRate> {
        let (mut remapped, just_loaded) = (BTreeSet::new(), std::mem::take(&mut self.unwind_queue.just_loaded));
        let (time, batch) = (now(), self.events.receive());
        self.batch_count += 1;
        self.status.has_lost_events = self.kernel.control().losses.ring_full.get() > 0;
        for event in batch.events() {
            let pid = event.pid();
            if let Some(fork) = event.get::<ProcessForked>() {
                self.handle_fork(fork)?;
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
                let had_no_rows =
                    |module: &u32| just_loaded.contains(module) || !self.targets.members.can_unwind(*module);
                let lacking = sample
                    .frames
                    .iter()
                    .filter(|frame| frame.is_in_module())
                    .map(|frame| frame.module())
                    .find(had_no_rows);
                if let Some(module) = lacking {
                    self.unwind_queue.push_urgent(module);
                } else {
                    self.name_generated_code(&sample)?;
                }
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
        Ok(rate)
    }
}
