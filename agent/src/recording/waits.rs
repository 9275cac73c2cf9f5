//! Reads the waits of the targets for the collectors, if any of them needs waits.

use std::collections::BTreeSet;

use super::Recording;
use crate::{collector::Event, error::Result, kernel::RawEvent, time::now};

impl Recording {
    /// Passes an event on if it is one of the waits, and tells whether it was. `just_loaded` are the modules that had no
    /// unwind rows when the event was sent.
    pub(super) fn take_wait_event(&mut self, event: RawEvent, just_loaded: &BTreeSet<u32>) -> bool {
        let lacks_rows = |module: u32| {
            let has_rows = self.targets.members.can_unwind(module);
            if !has_rows {
                self.unwind_queue.push_urgent(module);
            }
            !has_rows || just_loaded.contains(&module)
        };
        self.waits.as_mut().is_some_and(|waits| waits.take_event(event, &mut self.sink, lacks_rows))
    }

    /// Hands the waits that have ended to the collectors, if that is due. Returns when it is next due.
    pub(super) fn read_waits_if_due(&mut self) -> Result<u64> {
        if self.waits.as_ref().is_some_and(|waits| now() >= waits.next_read_at()) {
            self.read_waits()?;
        }
        Ok(self.waits.as_ref().map_or(u64::MAX, |waits| waits.next_read_at()))
    }

    /// Hands the last waits to the collectors, those that are still open included.
    pub(super) fn read_last_waits(&mut self) -> Result<()> {
        if let Some(waits) = &mut self.waits {
            waits.stop(self.kernel.control().between.time_inside(now()));
        }
        // Either table of sums may hold waits.
        self.read_waits()?;
        self.read_waits()
    }

    fn read_waits(&mut self) -> Result<()> {
        self.name_generated_code_of_waits()?;
        let Some(waits) = &self.waits else { return Ok(()) };
        waits.begin_read();
        self.handle_all_events()?;
        let Some(waits) = &mut self.waits else { return Ok(()) };
        let batch = waits.finish_read(&self.targets, &mut self.sink)?;
        waits.follow_replies_if_needed(&mut self.kernel, &batch, &mut self.sink);
        self.dispatch(&Event::Waits(&batch))
    }
}
