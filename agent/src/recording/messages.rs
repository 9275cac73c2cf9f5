//! Takes the events of the eBPF programs, and hands them to the collectors.

use std::collections::BTreeSet;

use super::Recording;
use crate::{
    collectors::Event,
    error::Result,
    kernel::{BATCH, Message},
    sys::now,
};

/// So many batches hold all that the ring can.
const BATCHES_IN_RING: usize = 32;

/// How events are coming in.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub enum Flow {
    Trickle,
    /// Probes report their hits.
    Stream,
    /// More are waiting.
    Flood,
}

impl Recording {
    /// Takes every event that has been sent so far.
    pub(super) fn drain(&mut self) -> Result<()> {
        for _ in 0..BATCHES_IN_RING {
            if self.take_messages()? != Flow::Flood {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn take_messages(&mut self) -> Result<Flow> {
        let (mut flow, mut unfamiliar) = self.take_batch(&BTreeSet::new())?;
        while !unfamiliar.is_empty() {
            unfamiliar.iter().try_for_each(|&module| self.context.teach_unwinding(module))?;
            // The rows of a large module take a while to make, and what was sampled meanwhile did without them.
            (flow, unfamiliar) = self.take_batch(&unfamiliar)?;
        }
        Ok(flow)
    }

    /// Also returns the modules that stacks ran into without unwind rows. Those stacks are guesswork.
    fn take_batch(&mut self, just_taught: &BTreeSet<u32>) -> Result<(Flow, BTreeSet<u32>)> {
        let (mut remapped, mut unfamiliar) = (BTreeSet::new(), BTreeSet::new());
        let (time, messages) = (now(), self.context.kernel.receive());
        let is_rare = |message: &Message| {
            matches!(
                message,
                Message::Sample(_) | Message::Touch(_) | Message::Edge(_) | Message::Mapped(_) | Message::NewKey(_)
            )
        };
        let flow = match !messages.iter().all(is_rare) {
            _ if messages.len() == BATCH => Flow::Flood,
            true => Flow::Stream,
            false => Flow::Trickle,
        };
        for message in messages {
            match message {
                Message::Mapped(pid) => drop(remapped.insert(pid)),
                Message::Edge(edge) => self.dispatch(&Event::Edge(edge))?,
                Message::NewKey(key) => self.dispatch(&Event::NewKey(key))?,
                Message::Hit(hit) => self.dispatch(&Event::Hit(&hit))?,
                Message::Kokkos(event) => self.dispatch(&Event::Kokkos(&event))?,
                Message::Call(call) => self.dispatch(&Event::Call(&call))?,
                Message::OpenCl(event) => self.dispatch(&Event::OpenCl(&event))?,
                Message::Bound(bound) => self.dispatch(&Event::Bound(bound))?,
                Message::Touch(touch) => self.dispatch(&Event::Touch(&touch))?,
                Message::Snapshot(snapshot) => self.dispatch(&Event::Snapshot(&snapshot))?,
                Message::Block(block) => self.dispatch(&Event::Block(&block))?,
                Message::Declared(declared) => self.dispatch(&Event::Declared(&declared))?,
                Message::Sample(sample) => {
                    let lacked_rows =
                        |module: &u32| just_taught.contains(module) || !self.context.members.can_unwind(*module);
                    let lacking = sample.frames.iter().map(|place| place.module()).find(lacked_rows);
                    unfamiliar.extend(lacking);
                    self.dispatch(&lacking.map_or(Event::Sample(&sample), |_| Event::UnsoundSample))?;
                }
            }
        }
        if flow != Flow::Flood {
            self.context.heard_until = time;
        }
        remapped.into_iter().try_for_each(|pid| self.rescan(pid))?;
        Ok((flow, &unfamiliar - just_taught))
    }
}
