//! Finds a progress point in a program that has none: samples it, counts the calls of what it saw, and picks one.

use std::collections::{BTreeSet, HashMap};

use rprofd_code::{Frame, names};
use rprofd_estimate::point_choice::{Contender, LEAST_VISITS, rank};
use rprofd_proto::v1::point::Rate;
use rprofd_shared::{place::Place, probe::Action};

use super::{MILLISECOND, SECOND, points::MAX_POINTS, scope::Scope};
use crate::{
    kernel::Sample,
    probes::{Group, Site},
    recording::Context,
    sys::now,
};

/// Sampling ends with this many stacks, or after this long with a tenth of them.
const ENOUGH_STACKS: (usize, u64) = (150, 250 * MILLISECOND);
const MAX_CONTENDERS: usize = 40;
/// Counting ends when the best has this many visits and this long has passed.
const ENOUGH_VISITS: (u64, u64) = (300, 40 * MILLISECOND);
/// Or else after this long, provided that nothing important is being called too rarely to tell yet.
const SHORT_COUNT: u64 = 300 * MILLISECOND;
const LONGEST_COUNT: u64 = 3 * SECOND;
/// A function called more often than once in this long is too costly to go on counting beside the others.
const TOO_HOT: u64 = 25_000;
/// The same, where its probe is cheap. The handlers of a quick server's requests must stay in the count.
const TOO_HOT_IF_CHEAP: u64 = 10_000;
const ALTERNATIVES: usize = 3;

pub struct Choice {
    pub module: u32,
    pub site: u64,
    visits: u64,
    /// The time between visits while it was counted.
    pub period: u64,
    /// Its own, then those of the alternatives, all relative to its own.
    pub rates: Vec<Rate>,
}

struct Function {
    name: String,
    module: u32,
    site: u64,
    /// Whether it is in scope. If not, it is called straight from code that is.
    own: bool,
    too_hot: bool,
    /// Whether it may be chosen even if it is too hot to count beside the others.
    may_be_hot: bool,
    contender: Contender,
}

struct Count {
    functions: Vec<Function>,
    group: Group,
    began_at: u64,
}

pub struct Watch {
    pub began_at: u64,
    allow_hot: bool,
    stacks: Vec<(Vec<Place>, bool)>,
    count: Option<Count>,
}

impl Watch {
    /// With `allow_hot`, a function that is called very often will do if there is no other.
    pub fn new(allow_hot: bool) -> Self {
        Self { began_at: now(), allow_hot, stacks: Vec::new(), count: None }
    }

    pub fn add_sample(&mut self, sample: &Sample) {
        if self.stacks.is_empty() {
            self.began_at = now();
        }
        if self.count.is_none() && self.stacks.len() < 10 * ENOUGH_STACKS.0 {
            self.stacks.push((sample.frames.clone(), sample.in_syscall));
        }
    }

    /// The most that the counting has cost the target, in nanoseconds.
    pub fn cost(&self) -> u64 {
        let visits = |count: &Count| count.functions.iter().map(|function| function.contender.visits).sum::<u64>();
        self.count.as_ref().map_or(0, |count| (visits(count) * TOO_HOT / 5).min(now() - self.began_at))
    }

    pub fn cancel(self, context: &mut Context) {
        self.count.into_iter().for_each(|count| context.probes.remove(count.group));
    }

    /// `None` until it has chosen. If nothing will do, it says so and looks again.
    pub fn advance(&mut self, context: &mut Context, scope: &Scope) -> Option<Choice> {
        let Some(count) = &mut self.count else {
            let (enough, soon) = ENOUGH_STACKS;
            if self.stacks.len() >= enough || (self.stacks.len() >= enough / 10 && now() - self.began_at >= soon) {
                self.count = Some(Count::start(context, self.functions(context, scope)));
            }
            return None;
        };
        if !count.is_over(context) {
            return None;
        }
        context.probes.remove(count.group);
        let choice = count.choose();
        if choice.is_none() {
            let likely: Vec<&str> = count.functions.iter().take(8).map(|function| function.name.as_str()).collect();
            let message = format!(
                "the program has no marks, and none of its busy functions ({}) is called at a rate that can be counted; name a line in its main loop \
                 with --progress FILE:LINE, or use `run --end-to-end`",
                likely.join(", ")
            );
            context.warn("no_progress_point", message);
            *self = Self::new(self.allow_hot);
        }
        choice
    }

    /// The functions most often on the stack.
    fn functions(&self, context: &Context, scope: &Scope) -> Vec<Function> {
        let mut known: HashMap<Place, Option<Function>> = HashMap::new();
        // For each stack, innermost first: where each frame stands, and where its function begins.
        let mut chains: Vec<Vec<(Place, Place)>> = Vec::new();
        for (stack, in_syscall) in &self.stacks {
            let locate = |&place: &Place| {
                let module = context.library.get(place.module())?;
                let symbol = module.function_at(place.address().into())?;
                let entry = Place::new(place.module(), symbol.addresses.start as u32);
                known.entry(entry).or_insert_with(|| {
                    let frame = Frame { function: symbol.name.to_string(), arguments: None, file: None, line: 0 };
                    let own = scope.has_module(module) && scope.has_frame(module, &frame);
                    let site = module.probe_site(symbol.addresses.start).filter(|_| names::is_entry(&symbol.name))?;
                    Some(Function {
                        name: names::readable(&symbol.name),
                        module: place.module(),
                        site,
                        own,
                        too_hot: false,
                        may_be_hot: self.allow_hot && own && module.is_emulated_site(site),
                        contender: Contender::default(),
                    })
                });
                Some((place, entry))
            };
            let chain: Vec<_> = stack.iter().filter_map(locate).collect();
            let is_own = |entry: &Place| known[entry].as_ref().is_some_and(|function| function.own);
            let outermost_callee =
                chain.iter().position(|(_, entry)| is_own(entry)).and_then(|first| first.checked_sub(1));
            let entries = chain
                .iter()
                .enumerate()
                .filter(|(depth, (_, entry))| is_own(entry) || Some(*depth) == outermost_callee);
            for entry in entries.map(|(_, &(_, entry))| entry).collect::<BTreeSet<_>>() {
                if let Some(Some(Function { contender, .. })) = known.get_mut(&entry) {
                    contender.samples += 1;
                    contender.in_syscall += u64::from(*in_syscall);
                }
            }
            chains.push(chain);
        }

        let mut busiest: Vec<(Place, Function)> =
            known.into_iter().filter_map(|(entry, function)| Some((entry, function?))).collect();
        busiest.retain(|(_, function)| function.contender.samples > 0);
        busiest.sort_by_key(|(entry, function)| (std::cmp::Reverse(function.contender.samples), *entry));
        busiest.truncate(MAX_CONTENDERS);
        let index: HashMap<Place, usize> =
            busiest.iter().enumerate().map(|(index, (entry, _))| (*entry, index)).collect();
        let mut functions: Vec<Function> = busiest.into_iter().map(|(_, function)| function).collect();

        let mut loops: HashMap<Place, bool> = HashMap::new();
        for chain in chains {
            let (mut below, mut repeated) = (Vec::new(), 0);
            for (depth, &(place, entry)) in chain.iter().rev().enumerate().rev() {
                let in_loop = || {
                    context.library.get(place.module()).is_some_and(|module| module.is_in_loop(place.address().into()))
                };
                if !below.is_empty() && *loops.entry(place).or_insert_with(in_loop) {
                    repeated = below.len();
                }
                if let Some(&index) = index.get(&entry) {
                    functions[index].contender.loops_over.extend(&below[..repeated]);
                    functions[index].contender.depth = depth;
                    below.push(index);
                }
            }
        }
        functions
    }
}

impl Count {
    fn start(context: &mut Context, functions: Vec<Function>) -> Self {
        let mut count = Self { functions, group: context.probes.new_group(), began_at: 0 };
        count.restart(context);
        count
    }

    /// Counts all that are not too hot, from zero.
    fn restart(&mut self, context: &mut Context) {
        context.probes.remove(self.group);
        for (slot, function) in (MAX_POINTS..).zip(&self.functions).filter(|(_, function)| !function.too_hot) {
            context.probes.add(
                self.group,
                function.module,
                Site::plain(function.site, Action::new(Action::PROGRESS, slot as u8)),
            );
        }
        context.attach_probes();
        // The old probes take a moment to go, and would count double.
        std::thread::sleep(std::time::Duration::from_millis(3));
        for point in &context.kernel.control.points[MAX_POINTS..] {
            point.visits.set(0);
            point.armed.set(1);
        }
        self.began_at = now();
    }

    fn contenders(&self, own: bool) -> Vec<Contender> {
        let eligible = |function: &Function| !function.too_hot && function.own == own;
        self.functions
            .iter()
            .map(|function| if eligible(function) { function.contender.clone() } else { Contender::default() })
            .collect()
    }

    fn is_over(&mut self, context: &mut Context) -> bool {
        let elapsed = now() - self.began_at;
        if elapsed < 5 * MILLISECOND {
            return false;
        }
        let mut shed = false;
        for (function, point) in
            self.functions.iter_mut().zip(&context.kernel.control.points[MAX_POINTS..]).filter(|(one, _)| !one.too_hot)
        {
            function.contender.visits = point.visits.get();
            let least_period = if function.may_be_hot { TOO_HOT_IF_CHEAP } else { TOO_HOT };
            function.too_hot = function.contender.visits * least_period > elapsed;
            shed |= function.too_hot;
        }
        if shed {
            self.restart(context);
            return false;
        }
        let best = rank(&self.contenders(true)).first().map(|&best| &self.functions[best].contender);
        let undecided = |best: &Contender| {
            self.functions.iter().any(|other| {
                (1..2 * LEAST_VISITS).contains(&other.contender.visits) && other.contender.samples >= best.samples
            })
        };
        let ample =
            |best: &Contender| (best.visits >= ENOUGH_VISITS.0 && elapsed >= ENOUGH_VISITS.1) || elapsed >= SHORT_COUNT;
        let has_fallback = || self.choose().is_some_and(|choice| choice.visits >= ENOUGH_VISITS.0);
        elapsed >= LONGEST_COUNT
            || best.map_or(elapsed >= SECOND && has_fallback(), |best| ample(best) && !undecided(best))
    }

    /// The program's own functions come first, then those that it calls, then the busiest of the too hot.
    fn choose(&self) -> Option<Choice> {
        let mut ranking = [rank(&self.contenders(true)), rank(&self.contenders(false))].concat();
        if ranking.is_empty() {
            ranking.extend(self.functions.iter().position(|function| function.too_hot && function.may_be_hot));
        }
        let best = &self.functions[*ranking.first()?];
        let rate = |&index: &usize| {
            let Function { name, contender, .. } = &self.functions[index];
            Rate { name: name.clone(), per_second: contender.visits as f64 / best.contender.visits as f64 }
        };
        Some(Choice {
            module: best.module,
            site: best.site,
            visits: best.contender.visits,
            period: (now() - self.began_at) / best.contender.visits.max(1),
            rates: ranking.iter().take(1 + ALTERNATIVES).map(rate).collect(),
        })
    }
}
