//! The progress points of a recording: where they come from, and how often each is being reached.

use std::collections::BTreeMap;

use rprofd_code::{Module, marks::Role, standard};
use rprofd_proto::v1::{self, CausalOptions, point::Rate, record::Kind};
use rprofd_shared::{
    event::{self, Edge, Header},
    latency::Ledger,
    probe::{Action, Key},
};

use super::{MILLISECOND, SECOND, lab::Lab, tap::Tap, watch::Choice, window::Gauge};
use crate::{
    error::Result,
    probes::{Group, spec::Spec},
    recording::Context,
    sys::now,
};

/// The slots above these belong to functions on trial.
pub const MAX_POINTS: usize = 128;
/// A probe costs about a microsecond, so one that is hit more often than once in this long distorts the program.
const HOT_PERIOD: u64 = 10_000;
/// A mark that can count its own visits does so below this period. Above it, a probe costs little and tells the exact
/// virtual time of each visit.
const TAP_PERIOD: u64 = 100_000;
/// At this period the probe is most of what the program does. Nobody asked for a chosen point, so it is given up.
const RUINOUS_PERIOD: u64 = 2_500;

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Given,
    Mark,
    Chosen,
    /// It was chosen, and has been given up.
    Retired,
}

struct Point {
    name: String,
    latency: bool,
    origin: Origin,
    group: Group,
    /// If its record has yet to be sent: the rates for it, relative to its own.
    unannounced: Option<Vec<Rate>>,
    /// The time between visits, while it is being reached.
    period: Option<u64>,
    /// A time, and the visits until then, from which the next period is worked out.
    since: (u64, u64),
    reported_visits: u64,
    attached: bool,
    hot: bool,
    /// If it is counted without its probes.
    tap: Option<Tap>,
    /// A tap is tried once.
    may_tap: bool,
}

#[derive(Default)]
pub struct Points {
    all: Vec<Point>,
    marks: BTreeMap<(String, bool), u8>,
    /// Whether the user named no points, so that the program's own marks are wanted.
    automatic: bool,
    /// A tap can neither rest nor tell the visits `--between` two points from the others.
    probes_only: bool,
    /// Whether the program can name marks while it runs.
    pub expects_marks: bool,
    /// Whether a chosen point has proved too costly.
    pub chose_too_hot: bool,
}

fn visits(context: &Context, index: usize) -> u64 {
    context.kernel.control.points[index].visits.get()
}

impl Points {
    pub fn new(options: &CausalOptions, context: &mut Context) -> Result<Self> {
        let automatic = options.progress.is_empty() && options.latency.is_empty();
        let probes_only = options.max_slowdown > 0.0 || context.kernel.control.gate.closed_at.get() != 0;
        let mut points = Self { automatic, probes_only, ..Self::default() };
        let throughput = options.progress.iter().map(|text| vec![(text, Action::PROGRESS)]);
        for ends in throughput
            .chain(options.latency.iter().map(|pair| vec![(&pair.begin, Action::BEGIN), (&pair.end, Action::END)]))
        {
            let name = ends.iter().map(|(text, _)| text.trim()).collect::<Vec<_>>().join("..");
            let is_new = points.all.iter().all(|point| point.name != name);
            let Some((index, group)) =
                is_new.then(|| points.add(context, name, ends.len() == 2, Origin::Given)).flatten()
            else {
                continue;
            };
            for (text, role) in ends {
                context.probes.request(&context.kernel, Spec::parse(text)?, group, Action::new(role, index))?;
            }
        }
        Ok(points)
    }

    fn add(&mut self, context: &mut Context, name: String, latency: bool, origin: Origin) -> Option<(u8, Group)> {
        if self.all.len() == MAX_POINTS {
            context.warn(
                "too_many_points",
                format!("only the first {MAX_POINTS} progress points are measured; choose some with --progress"),
            );
            return None;
        }
        let (group, since, unannounced) = (context.probes.new_group(), (now(), 0), Some(Vec::new()));
        self.all.push(Point {
            name,
            latency,
            origin,
            group,
            unannounced,
            period: None,
            since,
            reported_visits: 0,
            attached: true,
            hot: false,
            tap: None,
            may_tap: !latency && !self.probes_only,
        });
        Some((self.all.len() as u8 - 1, group))
    }

    fn mark(&mut self, context: &mut Context, name: &str, latency: bool) -> Option<(u8, Group)> {
        if let Some(&index) = self.marks.get(&(name.to_owned(), latency)) {
            return Some((index, self.all[usize::from(index)].group));
        }
        self.retire_choice(context);
        let added = self.add(context, name.to_owned(), latency, Origin::Mark)?;
        self.marks.insert((name.to_owned(), latency), added.0);
        Some(added)
    }

    pub fn add_marks(&mut self, context: &mut Context, number: u32, module: &Module) -> Result<()> {
        if !self.automatic || standard::is_library(module.name()) {
            return Ok(());
        }
        self.expects_marks |= context.probes.add_reporters(number, module);
        for mark in module.marks() {
            let role = match mark.role {
                Role::Progress => Action::PROGRESS,
                Role::Begin => Action::BEGIN,
                Role::End => Action::END,
            };
            if let Some((index, group)) = self.mark(context, &mark.name, role != Action::PROGRESS) {
                context.probes.add_mark(&mut context.kernel, group, number, &mark, Action::new(role, index))?;
            }
        }
        Ok(())
    }

    /// The program has named a mark while running.
    pub fn add_key(&mut self, context: &mut Context, key: &Key) -> Result<()> {
        let name = String::from_utf8_lossy(key.split(|&byte| byte == 0).next().unwrap_or_default());
        let added = self.automatic.then(|| self.mark(context, &name, false)).flatten();
        added.map_or(Ok(()), |(index, _)| context.kernel.bind_key(key, Action::new(Action::PROGRESS, index)))
    }

    pub fn adopt(&mut self, context: &mut Context, choice: Choice) {
        if let Some((index, group)) = self.add(context, choice.rates[0].name.clone(), false, Origin::Chosen) {
            context.probes.add(
                group,
                choice.module,
                crate::probes::Site::plain(choice.site, Action::new(Action::PROGRESS, index)),
            );
            self.all[usize::from(index)].unannounced = Some(choice.rates);
        }
    }

    fn retire_choice(&mut self, context: &mut Context) {
        self.all.iter_mut().filter(|point| point.origin == Origin::Chosen).for_each(|point| point.retire(context));
    }

    fn live(&self) -> impl Iterator<Item = (usize, &Point)> {
        self.all.iter().enumerate().filter(|(_, point)| point.origin != Origin::Retired)
    }

    /// Whether a point has to be chosen, because there is none or the program has left the chosen one behind.
    pub fn need_choice(&mut self, context: &mut Context) -> bool {
        let abandoned = |point: &Point| {
            point.origin == Origin::Chosen && point.period.is_none() && now() - point.since.0 > 3 * SECOND
        };
        if self.all.iter().any(abandoned) {
            self.retire_choice(context);
        }
        self.automatic && self.live().next().is_none() && self.all.len() < MAX_POINTS
    }

    /// For each point that the user named, why it has not been found, if it has not.
    pub fn absences(&self, context: &Context) -> Vec<Option<String>> {
        self.all
            .iter()
            .filter(|point| point.origin == Origin::Given)
            .map(|point| context.probes.absence(point.group, &context.library))
            .collect()
    }

    /// Starts new points counting, and brings every period up to date.
    pub fn observe(&mut self, context: &mut Context, lab: &mut Lab) {
        context.attach_probes();
        let time = now();
        for (index, point) in
            self.all.iter_mut().enumerate().filter(|(_, point)| point.attached && point.origin != Origin::Retired)
        {
            context.kernel.control.points[index].armed.set(1);
            point.read_tap(context, index);
            let (visits, elapsed) = (visits(context, index), time - point.since.0);
            if visits - point.since.1 >= 2 && elapsed >= 20 * MILLISECOND {
                point.period = Some(elapsed / (visits - point.since.1));
                point.since = (time, visits);
            } else if point.period.is_some_and(|period| elapsed > SECOND + 10 * period) {
                point.period = None;
            }
            if point.origin == Origin::Chosen && point.period.is_some_and(|period| period < RUINOUS_PERIOD) {
                point.retire(context);
                self.chose_too_hot = true;
                continue;
            }
            if point.period.is_some_and(|period| period < TAP_PERIOD) && std::mem::take(&mut point.may_tap) {
                point.open_tap(context, lab, index);
            }
            if !point.hot
                && !point.latency
                && point.tap.is_none()
                && point.period.is_some_and(|period| period < HOT_PERIOD)
            {
                point.hot = true;
                let message = format!(
                    "{} is reached over 100,000 times a second, so its probe slows the program and bends its own curves; a rarer point is more exact",
                    point.name
                );
                context.warn("hot_point", message);
            }
            // A chosen point is announced with its rate, which is known only now that it is probed alone.
            if point.origin != Origin::Chosen || point.period.is_some() {
                point.announce(context, lab, index);
            }
            if point.unannounced.is_none() {
                *lab.tally.point_visits.entry(index as u32).or_default() +=
                    visits - std::mem::replace(&mut point.reported_visits, visits);
            }
        }
    }

    /// Whether some point may yet turn out to be the slowest.
    pub fn some_are_silent(&self) -> bool {
        self.live().any(|(_, point)| point.period.is_none())
    }

    /// Whether there are hot points, and others that can do without them.
    pub fn hot_ones_can_rest(&self) -> bool {
        self.live().any(|(_, point)| point.hot) && self.live().any(|(_, point)| !point.hot && point.period.is_some())
    }

    /// Takes probes out and puts them back. Those of a latency point stay, since it must see every request.
    pub fn switch(&mut self, context: &mut Context, ordinary: bool, hot: bool) {
        for (index, point) in self.all.iter_mut().enumerate().filter(|(_, point)| !point.latency) {
            let on = if point.hot { hot } else { ordinary };
            if std::mem::replace(&mut point.attached, on) != on {
                point.read_tap(context, index);
                point.since = (now(), visits(context, index));
                context.probes.switch(point.group, on && point.tap.is_none());
            }
        }
        context.attach_probes();
    }

    /// The points that are being reached. While a hot one is probed, the others would be measured in a slower program.
    pub fn gauges(&self) -> Vec<Gauge> {
        let distorted = self.live().any(|(_, point)| point.hot && point.attached && point.period.is_some());
        let gauge = |(index, point): (usize, &Point)| {
            Some(Gauge {
                point: index as u8,
                period: point.period?,
                latency: point.latency,
                measured: point.hot == distorted,
            })
        };
        self.live().filter(|(_, point)| point.attached).filter_map(gauge).collect()
    }

    /// Stands in for the probes of tapped points, where an edge is wanted. Their visits are so close together that the
    /// present moment will do, by the clock that all threads keep up with.
    pub fn tapped_edges(&mut self, context: &mut Context) -> Vec<Edge> {
        let mut edges = Vec::new();
        for (index, point) in self.all.iter_mut().enumerate() {
            if context.kernel.control.points[index].edge_wanted.get() != 0 && point.read_tap(context, index) {
                let (control, header) = (&context.kernel.control, Header { kind: event::EDGE, pid: 0 });
                let (round, visits) = (control.round.get(), visits(context, index));
                let (time, local) = (now(), control.global(round).get());
                control.points[index].edge_wanted.set(0);
                edges.push(Edge { header, point: index as u64, round, time, local, visits, ledger: 0 });
            }
        }
        edges
    }

    /// Warns of latency points whose begins and ends do not pair up.
    pub fn check_balance(&self, context: &mut Context) {
        for (index, point) in self.live().filter(|(_, point)| point.latency) {
            let (ends, surplus) =
                (visits(context, index), Ledger(context.kernel.control.points[index].ledger.get()).in_flight());
            if surplus.unsigned_abs() > 16 + ends / 10 {
                let begins = ends.saturating_add_signed(surplus);
                let message =
                    format!("{} began {begins} times and ended {ends} times, so its latency means little", point.name);
                context.warn("unbalanced_latency", message);
            }
        }
    }
}

impl Point {
    fn open_tap(&mut self, context: &mut Context, lab: &mut Lab, index: usize) {
        self.tap = Tap::open(context, lab, self.group);
        if self.tap.is_some() {
            context.probes.switch(self.group, false);
            // The probes take a moment to go, and until then each visit counts twice.
            context.probes.await_removal();
            self.tap.iter_mut().for_each(|tap| _ = tap.take_visits(context, self.group));
            (self.period, self.since) = (None, (now(), visits(context, index)));
            lab.break_block();
        }
    }

    /// Brings its visits up to date, and tells whether it is tapped. If the tap has failed, the probes take over.
    fn read_tap(&mut self, context: &mut Context, index: usize) -> bool {
        let Some(tap) = &mut self.tap else { return false };
        match tap.take_visits(context, self.group) {
            Some(more) => context.kernel.control.points[index].visits.set(visits(context, index) + more),
            None => {
                self.tap = None;
                context.probes.switch(self.group, self.attached);
            }
        }
        self.tap.is_some()
    }
    fn retire(&mut self, context: &mut Context) {
        (self.origin, self.period) = (Origin::Retired, None);
        context.probes.remove(self.group);
    }

    fn announce(&mut self, context: &mut Context, lab: &mut Lab, index: usize) {
        let Some(mut choice) = self.unannounced.take() else { return };
        let own_rate = SECOND as f64 / self.period.unwrap_or(SECOND).max(1) as f64;
        choice.iter_mut().for_each(|rate| rate.per_second *= own_rate);
        let kind = if self.latency { v1::point::Kind::Latency } else { v1::point::Kind::Throughput };
        lab.publish(
            context,
            Kind::Point(v1::Point { id: index as u32, name: self.name.clone(), kind: kind.into(), choice }),
        );
    }
}
