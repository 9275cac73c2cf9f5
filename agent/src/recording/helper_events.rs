//! Hands the events in the helpers' rings to the collectors, each in its place among the events of the eBPF programs.

use rprofd_shared::{
    event::{
        AllocationEvent, IntervalCrossed, KokkosEvent, OpenClCall, OpenClEvent, RingNotice, RunBoundary, StackSample,
        TraceHit,
    },
    helper_ring::OPENED,
};

use super::Recording;
use crate::{collector::Event, error::Result, kernel::RawEvent, process::describe};

/// The time of an event whose order among the helpers' events matters.
fn time_of(event: RawEvent) -> Option<u64> {
    macro_rules! first_of {
        ($($kind:ident.$field:ident),*) => { None$(.or_else(|| Some(event.get::<$kind>()?.$field)))* };
    }
    first_of!(
        TraceHit.time,
        OpenClCall.end,
        OpenClEvent.time,
        KokkosEvent.time,
        AllocationEvent.time,
        StackSample.time,
        RunBoundary.time,
        IntervalCrossed.time,
        RingNotice.time
    )
}

impl Recording {
    /// Handles the helpers' events that came before `event`. Returns true if `event` concerns only the rings.
    pub(super) fn take_ring_event(&mut self, event: RawEvent) -> Result<bool> {
        if self.rings.has_events()
            && let Some(time) = time_of(event)
        {
            self.handle_helper_events_until(time)?;
        }
        if let Some(crossing) = event.get::<IntervalCrossed>() {
            self.rings.is_outside = crossing.is_outside != 0;
            return Ok(true);
        }
        let Some(notice) = event.get::<RingNotice>() else { return Ok(false) };
        match notice.code {
            OPENED => self.open_ring(notice),
            _ => self.rings.note_thread(notice),
        }
        Ok(true)
    }

    fn open_ring(&mut self, notice: &RingNotice) {
        let (pid, control) = (notice.header.pid, self.kernel.control());
        if control.has_helper_rings.get() == 0 {
            control.has_helper_rings.set(1);
            self.rings.is_outside = control.between.is_outside();
        }
        if self.rings.open(&self.targets, notice).is_none() && self.targets.members.get(pid).is_some() {
            let message = format!("the memory in which the helper of {} reports cannot be read", describe(pid));
            self.sink.warn("no_helper", message);
        }
    }

    /// Handles the events that have been read from the rings, up to those of `time`.
    pub(super) fn handle_helper_events_until(&mut self, time: u64) -> Result<()> {
        self.report_ring_losses()?;
        while let Some(event) = self.rings.pop_until(time) {
            self.dispatch(&Event::Helper(&event))?;
        }
        Ok(())
    }

    /// Handles the last events of a process whose program has ended.
    pub(super) fn close_rings(&mut self, pid: u32) -> Result<()> {
        let events = self.rings.close(pid);
        self.report_ring_losses()?;
        events.iter().try_for_each(|event| self.dispatch(&Event::Helper(event)))
    }

    fn report_ring_losses(&mut self) -> Result<()> {
        for ((pid, role), count) in std::mem::take(&mut self.rings.losses) {
            self.sink.count_losses("helper_ring_full", count);
            self.dispatch(&Event::HelperEventsLost { pid, role })?;
        }
        Ok(())
    }
}
