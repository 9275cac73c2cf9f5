//! One progress point: how often it is being reached, and by what means its visits are counted.

use rprofd_proto::v1::{self, point::Rate, record::Kind};
use rprofd_shared::{
    event::{self, Edge, Header},
    latency::Ledger,
};

use super::{MILLISECOND, SECOND, lab::Lab, tap::Tap};
use crate::{probes::Group, recording::Context, sys::now};

/// A probe costs about a microsecond, so one that is hit more often than once in this long distorts the program.
const HOT_PERIOD: u64 = 10_000;
/// A mark that can count its own visits does so below this period. Above it, a probe costs little and tells the exact
/// virtual time of each visit.
const TAP_PERIOD: u64 = 100_000;
/// A tap needs all threads at rest, which on a busy host they may not reach in time.
const TAP_ATTEMPTS: u32 = 8;
/// At this period the probe is most of what the program does. Nobody asked for a chosen point, so it is given up.
const RUINOUS_PERIOD: u64 = 2_500;

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Given,
    Mark,
    Chosen,
    /// It was chosen, and has been given up.
    Retired,
}

pub struct Point {
    /// Its slot in the kernel, and its id in the profile.
    pub index: usize,
    pub name: String,
    pub latency: bool,
    pub origin: Origin,
    pub group: Group,
    /// If its record has yet to be sent: the rates for it, relative to its own.
    pub unannounced: Option<Vec<Rate>>,
    /// The time between visits, while it is being reached.
    pub period: Option<u64>,
    pub attached: bool,
    pub hot: bool,
    /// A time, and the visits until then, from which the next period is worked out.
    since: (u64, u64),
    reported_visits: u64,
    /// If it is counted without its probes.
    tap: Option<Tap>,
    /// How often a tap may still be tried.
    tap_attempts: u32,
}

impl Point {
    pub fn new(index: usize, name: String, latency: bool, origin: Origin, group: Group, may_tap: bool) -> Self {
        Self {
            index,
            name,
            latency,
            origin,
            group,
            unannounced: Some(Vec::new()),
            period: None,
            attached: true,
            hot: false,
            since: (now(), 0),
            reported_visits: 0,
            tap: None,
            tap_attempts: if may_tap && !latency { TAP_ATTEMPTS } else { 0 },
        }
    }

    fn visits(&self, context: &Context) -> u64 {
        context.kernel.control.points[self.index].visits.get()
    }

    /// When it was last seen to be reached, or else began to be counted.
    pub fn reached_at(&self) -> u64 {
        self.since.0
    }

    fn is_faster_than(&self, period: u64) -> bool {
        self.period.is_some_and(|own| own < period)
    }

    /// Starts it counting, brings its period up to date, and acts on that.
    pub fn observe(&mut self, context: &mut Context, lab: &mut Lab) {
        context.kernel.control.points[self.index].armed.set(1);
        self.read_tap(context);
        let (time, visits) = (now(), self.visits(context));
        let elapsed = time - self.since.0;
        if visits - self.since.1 >= 2 && elapsed >= 20 * MILLISECOND {
            self.period = Some(elapsed / (visits - self.since.1));
            self.since = (time, visits);
        } else if self.period.is_some_and(|period| elapsed > SECOND + 10 * period) {
            self.period = None;
        }
        if self.origin == Origin::Chosen && self.is_faster_than(RUINOUS_PERIOD) {
            return self.retire(context);
        }
        if self.is_faster_than(TAP_PERIOD) && self.tap_attempts > 0 {
            self.open_tap(context, lab);
        }
        if !self.hot && !self.latency && self.tap.is_none() && self.tap_attempts == 0 && self.is_faster_than(HOT_PERIOD)
        {
            self.hot = true;
            let message = format!(
                "{} is reached over 100,000 times a second, so its probe slows the program and bends its own curves; a rarer point is more exact",
                self.name
            );
            context.warn("hot_point", message);
        }
        // A chosen point is announced with its rate, which is known only now that it is probed alone.
        if self.origin != Origin::Chosen || self.period.is_some() {
            self.announce(context, lab);
        }
        if self.unannounced.is_none() {
            *lab.tally.point_visits.entry(self.index as u32).or_default() +=
                visits - std::mem::replace(&mut self.reported_visits, visits);
        }
    }

    pub fn switch(&mut self, context: &mut Context, on: bool) {
        if std::mem::replace(&mut self.attached, on) != on {
            self.read_tap(context);
            self.since = (now(), self.visits(context));
            context.probes.switch(self.group, on && self.tap.is_none());
        }
    }

    pub fn retire(&mut self, context: &mut Context) {
        (self.origin, self.period) = (Origin::Retired, None);
        context.probes.remove(self.group);
    }

    fn announce(&mut self, context: &mut Context, lab: &mut Lab) {
        let Some(mut choice) = self.unannounced.take() else { return };
        let own_rate = SECOND as f64 / self.period.unwrap_or(SECOND).max(1) as f64;
        choice.iter_mut().for_each(|rate| rate.per_second *= own_rate);
        let kind = if self.latency { v1::point::Kind::Latency } else { v1::point::Kind::Throughput };
        let point = v1::Point { id: self.index as u32, name: self.name.clone(), kind: kind.into(), choice };
        lab.publish(context, Kind::Point(point));
    }

    fn open_tap(&mut self, context: &mut Context, lab: &mut Lab) {
        self.tap = Tap::open(context, lab, self.group);
        let may_work =
            self.tap.is_none() && context.probes.sites_of(self.group).all(|(_, site)| site.counter.is_some());
        self.tap_attempts = if may_work { self.tap_attempts - 1 } else { 0 };
        if self.tap.is_some() {
            context.probes.switch(self.group, false);
            // The probes take a moment to go, and until then each visit counts twice.
            context.probes.await_removal();
            self.tap.iter_mut().for_each(|tap| _ = tap.take_visits(context, self.group));
            (self.period, self.since) = (None, (now(), self.visits(context)));
            lab.break_block();
        }
    }

    /// Brings its visits up to date, and tells whether it is tapped. If the tap has failed, the probes take over.
    fn read_tap(&mut self, context: &mut Context) -> bool {
        let Some(tap) = &mut self.tap else { return false };
        match tap.take_visits(context, self.group) {
            Some(more) => context.kernel.control.points[self.index].visits.set(self.visits(context) + more),
            None => {
                self.tap = None;
                context.probes.switch(self.group, self.attached);
            }
        }
        self.tap.is_some()
    }

    /// Stands in for the probe, if it is tapped and an edge is wanted. Its visits are so close together that the
    /// present moment will do, by the clock that all threads keep up with.
    pub fn tapped_edge(&mut self, context: &mut Context) -> Option<Edge> {
        if context.kernel.control.points[self.index].edge_wanted.get() == 0 || !self.read_tap(context) {
            return None;
        }
        let (control, header) = (&context.kernel.control, Header { kind: event::EDGE, pid: 0 });
        let (round, visits) = (control.round.get(), self.visits(context));
        let (time, local) = (now(), control.global(round).get());
        control.points[self.index].edge_wanted.set(0);
        Some(Edge { header, point: self.index as u64, round, time, local, visits, ledger: 0 })
    }

    /// Warns if the begins and ends of this latency point do not pair up.
    pub fn check_balance(&self, context: &mut Context) {
        let ends = self.visits(context);
        let surplus = Ledger(context.kernel.control.points[self.index].ledger.get()).in_flight();
        if surplus.unsigned_abs() > 16 + ends / 10 {
            let begins = ends.saturating_add_signed(surplus);
            let message =
                format!("{} began {begins} times and ended {ends} times, so its latency means little", self.name);
            context.warn("unbalanced_latency", message);
        }
    }
}
