//! Device time: joins the launch of each command with its times, and moves those to the host's clock.

use std::collections::HashMap;

use rprofd_proto::v1::{
    OpenCl,
    open_cl::{Commands, Queue},
};
use rprofd_shared::{
    event,
    opencl::{Done, FAILED, NAME_LEN, OUT_OF_ORDER, REJECTED, TIMED},
};
use zerocopy::FromBytes;

use super::{api, names::Names};
use crate::{collectors::text, recording::Context};

const MAX_PENDING: usize = 1 << 20;
/// Further queues of a process count as one.
const MAX_QUEUES: usize = 1 << 14;
/// Two clocks are taken to drift apart by at most one part in this many.
const DRIFT: u64 = 10_000;

struct Launch {
    queue: u32,
    name: u32,
    tid: u32,
    run: u32,
    time: u64,
}

/// How far the host's clock is ahead of a device's. A command is queued just after its launch is reported, so each
/// gives a lower bound, and the best is the highest.
#[derive(Default)]
struct Offset(Option<(i128, u64)>);

impl Offset {
    fn update(&mut self, launched: u64, queued: u64) -> i128 {
        let bound = i128::from(launched) - i128::from(queued);
        let aged =
            |(offset, at): (i128, u64)| (offset - i128::from(launched.saturating_sub(at) / DRIFT), at.max(launched));
        let (offset, at) = self.0.map_or((bound, launched), aged);
        self.0.insert((offset.max(bound), at)).0
    }
}

#[derive(Default)]
pub struct DeviceCommands {
    /// By process, address, order and device.
    queues: HashMap<(u32, u64, bool, String), u32>,
    /// By queue, less one.
    offsets: Vec<Offset>,
    /// By process and id.
    pending: HashMap<(u32, u64), Launch>,
    unsent: HashMap<u32, Commands>,
    /// All that were announced, and not refused.
    pub launches: u64,
    /// Those of them that were still to run when their process ended.
    abandoned: u64,
}

impl DeviceCommands {
    fn queue(&mut self, event: &event::OpenCl, record: &mut OpenCl) -> u32 {
        let mut key =
            (event.header.pid, event.address, event.what & OUT_OF_ORDER != 0, text(&event.payload[NAME_LEN..]));
        if self.queues.len() >= MAX_QUEUES && !self.queues.contains_key(&key) {
            key = (key.0, 0, true, "(others)".to_owned());
        }
        *self.queues.entry(key).or_insert_with_key(|(pid, _, out_of_order, device)| {
            self.offsets.push(Offset::default());
            let id = self.offsets.len() as u32;
            record.queues.push(Queue { id, pid: *pid, device: device.clone(), out_of_order: *out_of_order });
            id
        })
    }

    pub fn launch(&mut self, context: &mut Context, event: &event::OpenCl, names: &mut Names, record: &mut OpenCl) {
        let Some(time) = event.time.checked_sub(context.started_at) else { return };
        self.launches += 1;
        let Some(run) = context.runs.at(time).filter(|_| event.gate_closed == 0) else { return };
        if self.pending.len() == MAX_PENDING {
            return context.sink.lose("opencl_untimed");
        }
        let (command_type, kernel) = (api::command_type(event.what >> 16), text(&event.payload[..NAME_LEN]));
        let name = names.number(command_type, if kernel.is_empty() { command_type } else { &kernel }, record);
        let launch = Launch { queue: self.queue(event, record), name, tid: event.tid, run, time };
        self.pending.insert((event.header.pid, event.number), launch);
    }

    pub fn complete(&mut self, context: &mut Context, event: &event::OpenCl, record: &mut OpenCl) {
        let batch = event.payload.chunks_exact(size_of::<Done>()).take(event.number as usize);
        for [id, outcome, bytes, queued, start, end] in batch.flat_map(Done::read_from_bytes) {
            self.launches -= u64::from(outcome == REJECTED && self.launches > 0);
            let Some(launch) = self.pending.remove(&(event.header.pid, id)) else { continue };
            match outcome {
                TIMED if start <= end => {}
                REJECTED => continue,
                FAILED => {
                    record.failed += 1;
                    continue;
                }
                _ => {
                    context.sink.lose("opencl_untimed");
                    continue;
                }
            }
            // Some drivers leave the first time out.
            let queued = if (1..=start).contains(&queued) { queued } else { start };
            let offset = self.offsets[launch.queue as usize - 1].update(launch.time, queued);
            let commands = self.unsent.entry(launch.queue).or_default();
            commands.names.push(launch.name);
            commands.tids.push(launch.tid);
            commands.runs.push(launch.run);
            commands.launches_ns.push(launch.time);
            commands.starts_ns.push(u64::try_from(i128::from(start) + offset).unwrap_or(launch.time));
            commands.durations_ns.push(end - start);
            commands.waits_ns.push(start - queued);
            commands.bytes.push(bytes);
        }
    }

    pub fn pending(&self) -> usize {
        self.pending.len()
    }

    /// The commands whose end was never seen.
    pub fn unfinished(&self) -> u64 {
        self.abandoned + self.pending.len() as u64
    }

    pub fn forget(&mut self, pid: u32) {
        self.abandoned += self.pending.extract_if(|key, _| key.0 == pid).count() as u64;
        self.queues.retain(|key, _| key.0 != pid);
    }

    pub fn report(&mut self, record: &mut OpenCl) {
        record.commands.extend(self.unsent.drain().map(|(queue, commands)| Commands { queue, ..commands }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_offset_keeps_the_tightest_bound_and_follows_a_drift() {
        let mut offset = Offset::default();
        assert_eq!(offset.update(5_000, 1_900), 3_100);
        assert_eq!(offset.update(6_000, 2_010), 3_990);
        assert_eq!(offset.update(7_000, 3_500), 3_990);
        assert_eq!(offset.update(1_000_007_000, 1_000_053_000), -46_000);
    }
}
