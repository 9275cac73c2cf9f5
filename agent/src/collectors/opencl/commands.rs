//! Device time: joins the launch of each command with the times that the device reports for it, and converts those
//! times to the host's clock.

use std::{collections::HashMap, rc::Rc};

use rprofd_proto::v1::{
    OpenCl,
    open_cl::{Commands, Queue},
};
use rprofd_shared::opencl::{Done, FAILED, REJECTED, TIMED};
use rustc_hash::FxHashMap;

use super::{api, names::Names};
use crate::{
    inject::HelperEvent,
    output::{Runs, Sink},
};

/// The most commands that are tracked between their launch and their completion.
const MAX_PENDING: usize = 1 << 20;
/// The most distinct queues. The further queues of a process count as one.
const MAX_QUEUES: usize = 1 << 14;
/// The clocks of the host and a device are assumed to drift apart by at most the elapsed time divided by this.
const DRIFT_DIVISOR: u64 = 10_000;

/// A command that has been launched, and whose completion has not been reported yet.
struct Launch {
    queue_id: u32,
    name_id: u32,
    tid: u32,
    run: u32,
    /// The host's time of the launch, from the start of the recording.
    time: u64,
}

/// An estimate of how far the host's clock is ahead of a device's clock. A command is queued just after its launch is
/// reported, so each command gives a lower bound on the offset, and the highest bound is the best estimate.
#[derive(Default)]
struct ClockOffset {
    /// `None` until the first command.
    best_bound: Option<i128>,
    /// The host's time of the latest launch.
    updated_at: u64,
}

impl ClockOffset {
    /// Takes a command's launch time by the host's clock and its queueing time by the device's clock, and returns the
    /// new estimate. The earlier bound is first lowered by as much as the clocks may have drifted since.
    fn update(&mut self, launched: u64, queued: u64) -> i128 {
        let bound = i128::from(launched) - i128::from(queued);
        let max_drift = i128::from(launched.saturating_sub(self.updated_at) / DRIFT_DIVISOR);
        let best_bound = self.best_bound.map_or(bound, |earlier| bound.max(earlier - max_drift));
        self.best_bound = Some(best_bound);
        self.updated_at = self.updated_at.max(launched);
        best_bound
    }
}

/// What tells queues apart. The address alone does not, since a new queue may get the address of a released queue.
#[derive(Clone, Eq, Hash, PartialEq)]
struct QueueKey {
    pid: u32,
    address: u64,
    out_of_order: bool,
    device: Vec<u8>,
}

#[derive(Default)]
pub struct DeviceCommands {
    runs: Rc<Runs>,
    /// The ids of the queues of running programs. The keys of a program that has ended are removed, and their ids are
    /// never used again, which a [`crate::interner::Interner`] does not provide for.
    queue_ids: HashMap<QueueKey, u32>,
    /// The queue of the latest launch, with its id.
    latest_queue: Option<(QueueKey, u32)>,
    /// The clock offset of each queue, by the queue's id less one.
    clock_offsets: Vec<ClockOffset>,
    /// The commands that have not completed, by process id and command id.
    pending: HashMap<(u32, u64), Launch>,
    /// The completed commands that have not been reported yet, by queue id.
    unreported: FxHashMap<u32, Commands>,
    /// The time that commands have taken since the last [`Self::take_times`], by the id of their name.
    times_ns: FxHashMap<u32, u64>,
    /// How many commands were still pending when their program ended.
    abandoned: u64,
}

impl DeviceCommands {
    pub fn new(runs: Rc<Runs>) -> Self {
        Self { runs, ..Self::default() }
    }

    /// Returns the id of the queue of a launch, and defines the queue in `record` if it is new.
    fn queue_id(&mut self, launch: &HelperEvent, record: &mut OpenCl) -> u32 {
        let ([_, address, _, order], pid, device) = (launch.numbers(), launch.pid, launch.text(1));
        let out_of_order = order != 0;
        if let Some((key, id)) = &self.latest_queue
            && (key.pid, key.address, key.out_of_order, &key.device[..]) == (pid, address, out_of_order, device)
        {
            return *id;
        }
        let mut key = QueueKey { pid, address, out_of_order, device: device.to_vec() };
        if self.queue_ids.len() >= MAX_QUEUES && !self.queue_ids.contains_key(&key) {
            key = QueueKey { pid, address: 0, out_of_order: true, device: b"(others)".to_vec() };
        }
        let id = *self.queue_ids.entry(key.clone()).or_insert_with_key(|key| {
            self.clock_offsets.push(ClockOffset::default());
            let (id, device) = (self.clock_offsets.len() as u32, String::from_utf8_lossy(&key.device).into_owned());
            record.queues.push(Queue { id, pid, device, out_of_order: key.out_of_order });
            id
        });
        self.latest_queue = Some((key, id));
        id
    }

    /// Notes the launch of a command, unless it came before `started_at`, which is the start of the recording.
    pub fn add_launch(
        &mut self,
        sink: &mut Sink,
        started_at: u64,
        event: &HelperEvent,
        names: &mut Names,
        record: &mut OpenCl,
    ) {
        let Some(time) = event.time.checked_sub(started_at) else { return };
        let Some(run) = self.runs.number_at(time).filter(|_| !event.is_outside) else { return };
        if self.pending.len() == MAX_PENDING {
            return sink.count_loss("opencl_untimed");
        }
        let ([id, _, command_type], kernel) = (event.numbers(), event.text(0));
        let command_type = api::command_type_name(command_type as u32);
        let name_id =
            names.intern(command_type, if kernel.is_empty() { command_type.as_bytes() } else { kernel }, record);
        let launch = Launch { queue_id: self.queue_id(event, record), name_id, tid: event.tid, run, time };
        self.pending.insert((event.pid, id), launch);
    }

    /// Joins a completed command of the process `pid` with its launch.
    pub fn add_completion(&mut self, sink: &mut Sink, pid: u32, done: Done, record: &mut OpenCl) {
        let [id, outcome, bytes, queued, start, end] = done;
        let Some(launch) = self.pending.remove(&(pid, id)) else { return };
        match outcome {
            TIMED if queued <= start && start <= end => self.add_timed_command(&launch, bytes, queued, start, end),
            REJECTED => {}
            FAILED => record.failed += 1,
            _ => sink.count_loss("opencl_untimed"),
        }
    }

    /// Adds a command to the next report. `queued`, `start` and `end` are by the device's clock.
    fn add_timed_command(&mut self, launch: &Launch, bytes: u64, queued: u64, start: u64, end: u64) {
        let total_ns = self.times_ns.entry(launch.name_id).or_default();
        *total_ns = total_ns.saturating_add(end - start);
        let offset = self.clock_offsets[launch.queue_id as usize - 1].update(launch.time, queued);
        let commands = self.unreported.entry(launch.queue_id).or_default();
        commands.names.push(launch.name_id);
        commands.tids.push(launch.tid);
        commands.runs.push(launch.run);
        commands.launches_ns.push(launch.time);
        commands.starts_ns.push(u64::try_from(i128::from(start) + offset).unwrap_or(launch.time));
        commands.durations_ns.push(end - start);
        commands.waits_ns.push(start - queued);
        commands.bytes.push(bytes);
    }

    /// The time that the commands of each name have taken since the last call, by the name's id.
    pub fn take_times(&mut self) -> FxHashMap<u32, u64> {
        std::mem::take(&mut self.times_ns)
    }

    /// Whether any command has been launched and has yet to complete.
    pub fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Returns the number of commands whose completion has not been seen.
    pub fn unfinished(&self) -> u64 {
        self.abandoned + self.pending.len() as u64
    }

    pub fn forget_process(&mut self, pid: u32) {
        self.abandoned += self.pending.extract_if(|&(owner, _), _| owner == pid).count() as u64;
        self.latest_queue = None;
        self.queue_ids.retain(|key, _| key.pid != pid);
    }

    /// Moves the completed commands that have gathered into `record`.
    pub fn report(&mut self, record: &mut OpenCl) {
        record.commands.extend(self.unreported.drain().map(|(queue, commands)| Commands { queue, ..commands }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clock_offset_keeps_the_tightest_bound_and_follows_a_drift() {
        let mut offset = ClockOffset::default();
        assert_eq!(offset.update(5_000, 1_900), 3_100);
        assert_eq!(offset.update(6_000, 2_010), 3_990);
        assert_eq!(offset.update(7_000, 3_500), 3_990);
        assert_eq!(offset.update(1_000_007_000, 1_000_053_000), -46_000);
    }
}
