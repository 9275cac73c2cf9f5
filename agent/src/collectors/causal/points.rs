//! The progress points of a recording: where they come from, and which of them take part in an experiment.

use std::collections::BTreeMap;

use rprofd_code::{marks::Role, system_code};
use rprofd_proto::v1::CausalOptions;
use rprofd_shared::{
    event::Edge,
    probe::{Action, Key},
};

use super::{
    MILLISECOND, SECOND,
    lab::Lab,
    point::{Origin, Point},
    watch::Choice,
    window::Gauge,
};
use crate::{
    collectors::text,
    error::Result,
    parser::Module,
    probes::{Group, spec::Spec},
    recording::Context,
    sys::now,
};

/// The slots above these belong to functions on trial.
pub const MAX_POINTS: usize = 128;
/// A chosen point is given up when it has gone without visits for as long as it had them, within these bounds.
const PATIENCE: (u64, u64) = (100 * MILLISECOND, 3 * SECOND);
/// It is also granted this many of the periods that it had when it was chosen.
const PERIODS_OF_GRACE: u64 = 20;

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
    /// When the last choice was made, and the period of its point then.
    last_choice: (u64, u64),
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
                context.probes.request(&mut context.kernel, Spec::parse(text)?, group, Action::new(role, index))?;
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
        let group = context.probes.new_group();
        self.all.push(Point::new(self.all.len(), name, latency, origin, group, !self.probes_only));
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
        if !self.automatic || system_code::is_system_library(module.name()) {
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
        let name = text(key);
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
            self.last_choice = (now(), choice.period);
        }
    }

    fn retire_choice(&mut self, context: &mut Context) {
        self.all.iter_mut().filter(|point| point.origin == Origin::Chosen).for_each(|point| point.retire(context));
    }

    fn live(&self) -> impl Iterator<Item = &Point> {
        self.all.iter().filter(|point| point.origin != Origin::Retired)
    }

    /// Whether a point has to be chosen, because there is none or the program has left the chosen one behind.
    pub fn need_choice(&mut self, context: &mut Context) -> bool {
        let (chosen_at, period) = self.last_choice;
        let abandoned = |point: &Point| {
            let patience = (point.reached_at().saturating_sub(chosen_at) + PERIODS_OF_GRACE * period)
                .clamp(PATIENCE.0, PATIENCE.1);
            point.origin == Origin::Chosen && point.period.is_none() && now() - point.reached_at() > patience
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
        for point in self.all.iter_mut().filter(|point| point.attached && point.origin != Origin::Retired) {
            point.observe(context, lab);
            self.chose_too_hot |= point.origin == Origin::Retired;
        }
    }

    /// Whether some point may yet turn out to be the slowest.
    pub fn some_are_silent(&self) -> bool {
        self.live().any(|point| point.period.is_none())
    }

    /// Whether there are hot points, and others that can do without them.
    pub fn hot_ones_can_rest(&self) -> bool {
        self.live().any(|point| point.hot) && self.live().any(|point| !point.hot && point.period.is_some())
    }

    /// Takes probes out and puts them back. Those of a latency point stay, since it must see every request.
    pub fn switch(&mut self, context: &mut Context, ordinary: bool, hot: bool) {
        for point in self.all.iter_mut().filter(|point| !point.latency) {
            point.switch(context, if point.hot { hot } else { ordinary });
        }
        context.attach_probes();
    }

    /// The points that are being reached. While a hot one is probed, the others would be measured in a slower program.
    pub fn gauges(&self) -> Vec<Gauge> {
        let distorted = self.live().any(|point| point.hot && point.attached && point.period.is_some());
        let gauge = |point: &Point| {
            Some(Gauge {
                point: point.index as u8,
                period: point.period?,
                latency: point.latency,
                measured: point.hot == distorted,
            })
        };
        self.live().filter(|point| point.attached).filter_map(gauge).collect()
    }

    /// The edges that are wanted of points which have no probes to send them.
    pub fn tapped_edges(&mut self, context: &mut Context) -> Vec<Edge> {
        self.all.iter_mut().filter_map(|point| point.tapped_edge(context)).collect()
    }

    pub fn check_balance(&self, context: &mut Context) {
        self.live().filter(|point| point.latency).for_each(|point| point.check_balance(context));
    }
}
