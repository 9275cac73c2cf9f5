//! The progress points of a recording: where they come from, and which of them take part in an experiment.

use std::collections::BTreeMap;

use rprofd_code::{marks::Role, system_code::is_system_library};
use rprofd_proto::v1::{CausalOptions, point::Rate};
use rprofd_shared::{
    event::BoundaryVisit,
    probe::{Action, Key},
    requests::MAX_MATCHED_POINTS,
};

use super::{
    discovery::DiscoveredPoint,
    measurement::ActivePoint,
    pacing::PointStatus,
    progress_point::{Origin, ProgressPoint},
    runner::ExperimentRunner,
};
use crate::{
    collector::{Context, Setup, c_string},
    error::Result,
    kernel::ProgressCounters,
    output::Sink,
    parser::Module,
    probes::{Group, Probes},
    target::ModuleCache,
    time::{MILLISECOND, SECOND, now},
    virtual_clock::VirtualClock,
};

/// The most progress points of a recording. The kernel's counters from this index on are for discovery.
pub const MAX_PROGRESS_POINTS: usize = 128;
/// The least time without visits after which a discovered point is retired.
const MIN_IDLE_TIMEOUT_NS: u64 = 100 * MILLISECOND;
/// The most time without visits for which a discovered point is kept.
const MAX_IDLE_TIMEOUT_NS: u64 = 3 * SECOND;
/// Within those bounds, a discovered point may go without visits for as long as it has had visits, plus this many of
/// the periods that discovery saw.
const IDLE_TIMEOUT_PERIODS: u64 = 20;

pub struct ProgressPoints {
    counters: ProgressCounters,
    /// By index.
    all: Vec<ProgressPoint>,
    /// The index of each mark's point, by the mark's name and whether it measures latency.
    marks: BTreeMap<(String, bool), u8>,
    /// Whether the user named no points, so that the program's marks are used, or else a discovered point.
    is_automatic: bool,
    /// An in-process counter can neither be switched off for a rest nor leave out the visits outside `--between`.
    may_count_in_process: bool,
    /// Whether the program can name marks while it runs.
    expects_marks: bool,
    /// Whether a discovered point has been retired because its probe cost too much.
    pub discovered_one_too_hot: bool,
    last_discovery_at: u64,
    /// The period that discovery saw for the point that it picked last.
    last_discovery_period_ns: u64,
}

impl ProgressPoints {
    pub fn new(setup: &mut Setup, options: &CausalOptions) -> Result<Self> {
        let mut points = Self {
            counters: setup.progress_counters(),
            all: Vec::new(),
            marks: BTreeMap::new(),
            is_automatic: options.progress.is_empty() && options.latency.is_empty(),
            may_count_in_process: options.max_slowdown == 0.0 && setup.request.between.is_none(),
            expects_marks: false,
            discovered_one_too_hot: false,
            last_discovery_at: 0,
            last_discovery_period_ns: 0,
        };
        for text in &options.progress {
            points.add_requested(setup, &[(text, Action::PROGRESS)])?;
        }
        for pair in &options.latency {
            match pair.end.as_str() {
                "" => points.add_requested(setup, &[(&pair.begin, Action::ENTER_TIMED_CALL)])?,
                end => points.add_requested(setup, &[(&pair.begin, Action::BEGIN), (end, Action::END)])?,
            }
        }
        Ok(points)
    }

    /// Adds a point that the user named, unless it is a repeat. `places` has the text and the role of each place in the
    /// program: one for a throughput point or a timed function, and two for a begin and an end.
    fn add_requested(&mut self, setup: &mut Setup, places: &[(&str, u8)]) -> Result<()> {
        let name = places.iter().map(|(text, _)| text.trim()).collect::<Vec<_>>().join("..");
        let is_latency = places[0].1 != Action::PROGRESS;
        if self.all.iter().all(|point| point.name != name || point.is_latency != is_latency)
            && let Some((index, group)) = self.add(setup.probes, setup.sink, name, is_latency, Origin::Requested)
        {
            for &(text, role) in places {
                setup.probes.request_point(text, group, Action::new(role, index))?;
            }
        }
        Ok(())
    }

    /// Adds a point that has no probes yet, and returns its index and its group. Warns if there is no room for it.
    fn add(
        &mut self,
        probes: &mut Probes,
        sink: &mut Sink,
        name: String,
        is_latency: bool,
        origin: Origin,
    ) -> Option<(u8, Group)> {
        if self.all.len() == MAX_PROGRESS_POINTS {
            let message = format!(
                "only the first {MAX_PROGRESS_POINTS} progress points are measured; choose some with --progress"
            );
            sink.warn("too_many_points", message);
            return None;
        }
        let (index, group, counters) = (self.all.len() as u8, probes.new_group(), self.counters.clone());
        if is_latency && !counters.assign_histograms(index) {
            let message = format!("only the first {MAX_MATCHED_POINTS} latency points have percentiles");
            sink.warn("too_many_points", message);
        }
        self.all.push(ProgressPoint::new(counters, index, name, is_latency, origin, group, self.may_count_in_process));
        Some((index, group))
    }

    /// The index and the group of the point for a mark. A new mark takes the place of any discovered point.
    fn point_for_mark(&mut self, context: &mut Context, name: &str, is_latency: bool) -> Option<(u8, Group)> {
        let key = (name.to_owned(), is_latency);
        if let Some(&index) = self.marks.get(&key) {
            return Some((index, self.all[usize::from(index)].group));
        }
        self.retire_discovered(context.probes);
        let (index, group) = self.add(context.probes, context.sink, name.to_owned(), is_latency, Origin::Mark)?;
        self.marks.insert(key, index);
        Some((index, group))
    }

    /// Makes points of the marks in a module that is new, unless the user named the points.
    pub fn add_marks(&mut self, context: &mut Context, module_id: u32, module: &Module) -> Result<()> {
        if !self.is_automatic || is_system_library(module.name()) {
            return Ok(());
        }
        self.expects_marks |= context.probes.add_progress_api(module_id, module);
        for mark in module.marks() {
            let role = match mark.role {
                Role::Progress => Action::PROGRESS,
                Role::Begin => Action::BEGIN,
                Role::End => Action::END,
            };
            if let Some((index, group)) = self.point_for_mark(context, &mark.name, role != Action::PROGRESS) {
                context.probes.add_mark(group, module_id, &mark, Action::new(role, index))?;
            }
        }
        Ok(())
    }

    /// Makes a point of a mark that the program has named while running, unless the user named the points.
    pub fn add_runtime_mark(&mut self, context: &mut Context, name: &Key) -> Result<()> {
        if self.is_automatic
            && let Some((index, _)) = self.point_for_mark(context, &c_string(name), false)
        {
            context.probes.bind_mark_name(name, Action::new(Action::PROGRESS, index))?;
        }
        Ok(())
    }

    /// Adds the point that discovery has picked, and returns its index.
    pub fn add_discovered(&mut self, context: &mut Context, found: &DiscoveredPoint) -> Option<u8> {
        let name = found.rates[0].name.clone();
        let (index, group) = self.add(context.probes, context.sink, name, false, Origin::Discovered)?;
        found.sites.count_visits(context.probes, group, index);
        self.all[usize::from(index)].discovery_rates = found.rates.clone();
        self.last_discovery_at = now();
        self.last_discovery_period_ns = found.period_ns;
        Some(index)
    }

    /// Adds the kernel with this `name` as a discovered point, which is visited every `period_ns`.
    pub fn add_discovered_kernel(&mut self, context: &mut Context, name: &str, period_ns: u64) -> Result<()> {
        if let Some((index, group)) = self.add(context.probes, context.sink, name.to_owned(), false, Origin::Discovered)
        {
            context.probes.request_point(name, group, Action::new(Action::PROGRESS, index))?;
            self.all[usize::from(index)].discovery_rates =
                vec![Rate { name: name.to_owned(), per_second: 1.0, checks_choice: false }];
            (self.last_discovery_at, self.last_discovery_period_ns) = (now(), period_ns);
        }
        Ok(())
    }

    /// Whether a point that discovery has picked is still in use.
    pub fn has_discovered(&self) -> bool {
        self.all.iter().any(|point| point.origin == Origin::Discovered)
    }

    fn retire_discovered(&mut self, probes: &mut Probes) {
        for point in self.all.iter_mut().filter(|point| point.origin == Origin::Discovered) {
            point.retire(probes);
        }
    }

    /// Retires the discovered point if the program has stopped visiting it, as when a phase of the program is over.
    pub fn retire_if_abandoned(&mut self, probes: &mut Probes) {
        let is_abandoned = |point: &ProgressPoint| {
            let active_ns = point.last_active_at().saturating_sub(self.last_discovery_at);
            let timeout_ns = (active_ns + IDLE_TIMEOUT_PERIODS * self.last_discovery_period_ns)
                .clamp(MIN_IDLE_TIMEOUT_NS, MAX_IDLE_TIMEOUT_NS);
            point.period_ns.is_none() && now() - point.last_active_at() > timeout_ns
        };
        if self.all.iter().any(|point| point.origin == Origin::Discovered && is_abandoned(point)) {
            self.retire_discovered(probes);
        }
    }

    /// The points that have not been retired.
    fn live(&self) -> impl Iterator<Item = &ProgressPoint> {
        self.all.iter().filter(|point| point.origin != Origin::Retired)
    }

    /// Whether a point has to be discovered, because there is none.
    pub fn needs_discovery(&self) -> bool {
        self.is_automatic && self.live().next().is_none() && self.all.len() < MAX_PROGRESS_POINTS
    }

    pub fn status(&self) -> PointStatus {
        PointStatus {
            needs_discovery: self.needs_discovery(),
            expects_marks: self.expects_marks,
            any_is_active: !self.active().is_empty(),
            any_is_unvisited: self.live().any(|point| point.period_ns.is_none()),
            hot_can_take_turns: self.live().any(|point| point.is_hot)
                && self.live().any(|point| !point.is_hot && point.period_ns.is_some()),
        }
    }

    /// For each point that the user named, why it has not been found, if it has not.
    pub fn reasons_not_found(&self, probes: &Probes, modules: &ModuleCache) -> Vec<Option<String>> {
        let requested = self.all.iter().filter(|point| point.origin == Origin::Requested);
        requested.map(|point| probes.reason_not_found(point.group, modules)).collect()
    }

    /// Starts counting the visits of new points, and brings every period up to date. Call this between experiments.
    pub fn update(&mut self, context: &mut Context, runner: &mut ExperimentRunner) {
        context.attach_probes();
        for point in self.all.iter_mut().filter(|point| point.is_counting && point.origin != Origin::Retired) {
            point.update(context, runner);
            self.discovered_one_too_hot |= point.origin == Origin::Retired;
        }
    }

    /// Takes out or puts back the probes of the ordinary points and of the hot points. The probes of a latency point
    /// stay, since they must see every request.
    pub fn set_counting(&mut self, context: &mut Context, ordinary: bool, hot: bool) {
        for point in self.all.iter_mut().filter(|point| !point.is_latency) {
            point.set_counting(context, if point.is_hot { hot } else { ordinary });
        }
        context.attach_probes();
    }

    /// The points that are being counted and visited. While a hot point is probed, only hot points are measured, because
    /// the others would be measured in a slower program.
    pub fn active(&self) -> Vec<ActivePoint> {
        let counting = || self.live().filter(|point| point.is_counting);
        let is_hot_turn = counting().any(|point| point.is_hot && point.period_ns.is_some());
        let as_active = |point: &ProgressPoint| {
            Some(ActivePoint {
                index: point.index,
                period_ns: point.period_ns?,
                is_latency: point.is_latency,
                is_measured: point.is_hot == is_hot_turn,
            })
        };
        counting().filter_map(as_active).collect()
    }

    /// The boundary visits that have been asked of points with an in-process counter, which have no probes to send them.
    pub fn in_process_boundary_visits(&mut self, context: &mut Context, clock: &VirtualClock) -> Vec<BoundaryVisit> {
        self.all.iter_mut().filter_map(|point| point.in_process_boundary_visit(context, clock)).collect()
    }

    /// Warns of each latency point whose requests may not have been seen to end where they did.
    pub fn warn_of_latency(&self, probes: &Probes, sink: &mut Sink) {
        for point in self.live().filter(|point| point.is_latency) {
            point.warn_if_unbalanced(sink);
            if probes.has_unknown_tail_call(point.group) {
                let message = format!(
                    "{} may end by jumping through a pointer or into another module, and its latency stops at that jump",
                    point.name
                );
                sink.warn("tail_call", message);
            }
        }
    }
}
