//! One progress point: how often it is being visited, and whether probes or an in-process counter count its visits.

use rprofd_proto::v1::{self, point::Rate, record::Kind};
use rprofd_shared::event::{BoundaryVisit, Header, KernelEvent};

use super::{call_sites::move_to_call_sites, in_process_counter::InProcessCounter, runner::ExperimentRunner};
use crate::{
    collector::Context,
    kernel::ProgressCounters,
    output::Sink,
    probes::{Group, Probes},
    time::{MILLISECOND, SECOND, now},
    virtual_clock::VirtualClock,
};

/// A probed point with a shorter period than this is *hot*: at about a microsecond a hit, its probe distorts the program.
const HOT_PERIOD_NS: u64 = 10_000;
/// A mark with a shorter period than this gets an in-process counter if it can. With a longer period, a probe costs
/// little and tells the exact virtual time of each visit.
const IN_PROCESS_PERIOD_NS: u64 = 100_000;
/// A single-stepped probe with a shorter period than this costs the program about 1% or more.
const CALL_SITES_PERIOD_NS: u64 = MILLISECOND;
/// How often to try installing an in-process counter. All threads must be stopped for that, and on a busy host they may
/// not stop in time.
const IN_PROCESS_ATTEMPTS: u32 = 8;
/// A discovered point with a shorter period than this is retired: its probe is most of what the program does, and the
/// user did not ask for it.
const MIN_DISCOVERED_PERIOD_NS: u64 = 2_500;

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// The user named the point.
    Requested,
    /// The point is a mark in the program's source.
    Mark,
    /// [Discovery](super::discovery) picked the point.
    Discovered,
    /// Discovery picked the point, and it has since been given up.
    Retired,
}

/// The visits of a point up to a time.
#[derive(Clone, Copy)]
struct Checkpoint {
    time: u64,
    visits: u64,
}

pub struct ProgressPoint {
    /// The index of the point's counter in the kernel, which is also its id in the profile.
    pub index: u8,
    pub name: String,
    pub is_latency: bool,
    pub origin: Origin,
    pub group: Group,
    /// For a discovered point: its own rate and those of the alternatives, all relative to its own.
    pub discovery_rates: Vec<Rate>,
    /// The time between two visits. `None` while the point is not being visited.
    pub period_ns: Option<u64>,
    /// False while counting is switched off, for a rest or for a hot point's turn without probes.
    pub is_counting: bool,
    pub is_hot: bool,
    counters: ProgressCounters,
    is_announced: bool,
    /// The moment from which the next period is worked out.
    checkpoint: Checkpoint,
    /// The visits that have been added to activity records.
    reported_visits: u64,
    /// Counts the visits in place of the probes, if it is set.
    in_process_counter: Option<InProcessCounter>,
    in_process_attempts_left: u32,
    has_tried_call_sites: bool,
    /// While `group` is on the calls of a function: the disabled probes on the function itself.
    entry_group: Option<Group>,
}

impl ProgressPoint {
    pub fn new(
        counters: ProgressCounters,
        index: u8,
        name: String,
        is_latency: bool,
        origin: Origin,
        group: Group,
        may_count_in_process: bool,
    ) -> Self {
        Self {
            index,
            name,
            is_latency,
            origin,
            group,
            discovery_rates: Vec::new(),
            period_ns: None,
            is_counting: true,
            is_hot: false,
            counters,
            is_announced: false,
            checkpoint: Checkpoint { time: now(), visits: 0 },
            reported_visits: 0,
            in_process_counter: None,
            in_process_attempts_left: if may_count_in_process && !is_latency { IN_PROCESS_ATTEMPTS } else { 0 },
            has_tried_call_sites: is_latency,
            entry_group: None,
        }
    }

    fn visits(&self) -> u64 {
        self.counters.visits(self.index)
    }

    fn checkpoint_now(&self) -> Checkpoint {
        Checkpoint { time: now(), visits: self.visits() }
    }

    /// When the point was last seen to have visits, or else when counting began.
    pub fn last_active_at(&self) -> u64 {
        self.checkpoint.time
    }

    fn has_period_below(&self, limit_ns: u64) -> bool {
        self.period_ns.is_some_and(|period_ns| period_ns < limit_ns)
    }

    /// Enables the point's counter, brings its period up to date, and reports its visits. A point that is visited very
    /// often is retired, given an in-process counter, or found to be hot. Call this between experiments.
    pub fn update(&mut self, context: &mut Context, runner: &mut ExperimentRunner) {
        self.counters.enable(self.index);
        self.read_in_process_counter(context);
        let present = self.checkpoint_now();
        self.update_period(present);
        if self.choose_probe_sites(context) {
            self.period_ns = None;
            self.checkpoint = self.checkpoint_now();
            return runner.schedule.restart();
        }
        if self.origin == Origin::Discovered && self.has_period_below(MIN_DISCOVERED_PERIOD_NS) {
            return self.retire(context.probes);
        }
        if self.has_period_below(IN_PROCESS_PERIOD_NS) && self.in_process_attempts_left > 0 {
            self.try_in_process_counter(context, runner);
        }
        let must_keep_probes = self.in_process_counter.is_none() && self.in_process_attempts_left == 0;
        if !self.is_hot && !self.is_latency && must_keep_probes && self.has_period_below(HOT_PERIOD_NS) {
            self.is_hot = true;
            let message = format!(
                "{} is reached over 100,000 times a second at its peak, so its probe slows the program and bends its own curves; a rarer point is more exact",
                self.name
            );
            context.sink.warn("hot_point", message);
        }
        // A discovered point is announced with its rate, which is known only once the point has been probed alone.
        if !self.is_announced && (self.origin != Origin::Discovered || self.period_ns.is_some()) {
            self.announce(context.sink, runner);
        }
        if self.is_announced {
            runner.attribution.activity.add_visits(self.index.into(), present.visits - self.reported_visits);
            self.reported_visits = present.visits;
        }
    }

    /// Moves the probes of a busy point to its function's calls if that is cheaper, and back if those calls stop. Tells
    /// whether the probes have moved.
    fn choose_probe_sites(&mut self, context: &mut Context) -> bool {
        if self.has_period_below(CALL_SITES_PERIOD_NS) && !std::mem::replace(&mut self.has_tried_call_sites, true) {
            let calls = move_to_call_sites(context, &self.counters, self.index, self.group);
            self.entry_group = calls.map(|calls| std::mem::replace(&mut self.group, calls));
            return self.entry_group.is_some();
        }
        let have_stopped = self.period_ns.is_none() && now() - self.checkpoint.time > SECOND;
        let Some(entry_group) = self.entry_group.take_if(|_| have_stopped) else { return false };
        context.probes.remove(std::mem::replace(&mut self.group, entry_group));
        context.probes.set_enabled(entry_group, true);
        true
    }

    /// Works the period out anew if there have been enough visits, and forgets it if the visits have stopped.
    fn update_period(&mut self, present: Checkpoint) {
        let elapsed_ns = present.time - self.checkpoint.time;
        let new_visits = present.visits - self.checkpoint.visits;
        if new_visits >= 2 && elapsed_ns >= 20 * MILLISECOND {
            self.period_ns = Some(elapsed_ns / new_visits);
            self.checkpoint = present;
        } else if self.period_ns.is_some_and(|period_ns| elapsed_ns > SECOND + 10 * period_ns) {
            self.period_ns = None;
        }
    }

    /// Takes the point's probes out, or has them put back.
    pub fn set_counting(&mut self, context: &mut Context, on: bool) {
        if self.is_counting != on {
            self.is_counting = on;
            self.read_in_process_counter(context);
            self.checkpoint = self.checkpoint_now();
            context.probes.set_enabled(self.group, on && self.in_process_counter.is_none());
        }
    }

    /// Gives up a discovered point for good.
    pub fn retire(&mut self, probes: &mut Probes) {
        self.origin = Origin::Retired;
        self.period_ns = None;
        probes.remove(self.group);
    }

    /// Publishes the record that defines the point.
    fn announce(&mut self, sink: &mut Sink, runner: &mut ExperimentRunner) {
        self.is_announced = true;
        let visits_per_second = SECOND as f64 / self.period_ns.unwrap_or(SECOND).max(1) as f64;
        let mut choice = std::mem::take(&mut self.discovery_rates);
        for rate in &mut choice {
            rate.per_second *= visits_per_second;
        }
        let kind = if self.is_latency { v1::point::Kind::Latency } else { v1::point::Kind::Throughput };
        let record = v1::Point { id: self.index.into(), name: self.name.clone(), kind: kind.into(), choice };
        runner.publish(sink, Kind::Point(record));
    }

    /// Tries to replace the point's probes by an in-process counter.
    fn try_in_process_counter(&mut self, context: &mut Context, runner: &mut ExperimentRunner) {
        self.in_process_counter = InProcessCounter::install(context.targets, context.probes, self.group, runner);
        let Some(counter) = &mut self.in_process_counter else {
            let may_work_later = context.probes.sites_of(self.group).all(|(_, site)| site.counter.is_some());
            self.in_process_attempts_left = if may_work_later { self.in_process_attempts_left - 1 } else { 0 };
            return;
        };
        self.in_process_attempts_left = 0;
        context.probes.set_enabled(self.group, false);
        // The probes take a moment to go. They count the visits until then, so the new counter's count is discarded.
        context.probes.await_removal();
        counter.take_visits(context.targets, context.probes);
        self.period_ns = None;
        self.checkpoint = self.checkpoint_now();
        runner.schedule.restart();
    }

    /// Adds the in-process counter's new visits to the point's count, and tells whether there still is such a counter.
    /// If the counter has failed, the probes take over.
    fn read_in_process_counter(&mut self, context: &mut Context) -> bool {
        let Some(counter) = &mut self.in_process_counter else { return false };
        match counter.take_visits(context.targets, context.probes) {
            Some(new_visits) => self.counters.set_visits(self.index, self.visits() + new_visits),
            None => {
                self.in_process_counter = None;
                context.probes.set_enabled(self.group, self.is_counting);
            }
        }
        self.in_process_counter.is_some()
    }

    /// Makes the boundary visit that has been asked of a point with an in-process counter, which has no probe to report
    /// one. Such a point's visits are so close together that the present moment will do, with the largest local delay in
    /// place of the visiting thread's.
    pub fn in_process_boundary_visit(&mut self, context: &mut Context, clock: &VirtualClock) -> Option<BoundaryVisit> {
        if !self.counters.is_boundary_requested(self.index) || !self.read_in_process_counter(context) {
            return None;
        }
        let visit = BoundaryVisit {
            header: Header { kind: BoundaryVisit::KIND, pid: 0 },
            point: self.index.into(),
            experiment: clock.experiment_id(),
            visits: self.visits(),
            time: now(),
            local_delay: clock.largest_delay(),
            in_flight: 0,
        };
        self.counters.request_boundary(self.index, false);
        Some(visit)
    }

    /// Warns if the begins and ends of this latency point do not pair up.
    pub fn warn_if_unbalanced(&self, sink: &mut Sink) {
        let ends = self.visits();
        let surplus = self.counters.in_flight(self.index).count();
        if surplus.unsigned_abs() > 16 + ends / 10 {
            let begins = ends.saturating_add_signed(surplus);
            let message =
                format!("{} began {begins} times and ended {ends} times, so its latency means little", self.name);
            sink.warn("unbalanced_latency", message);
        }
    }
}
