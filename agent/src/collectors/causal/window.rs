//! The measured part of one experiment. It starts and ends on a visit of the slowest point, so that it spans whole
//! iterations: over part of one, code that only has slack would seem to gain. Every other point starts and ends on
//! its own next visit, since stamps from different threads are not in order.

use rprofd_estimate::Trial;
use rprofd_proto::v1::{Experiment, experiment::Measurement};
use rprofd_shared::{event::Edge, latency::Ledger};

use super::{MILLISECOND, SECOND, lab::Reading};
use crate::{recording::Context, sys::now};

/// A point that is taking part, and the time between its visits.
#[derive(Clone, Copy)]
pub struct Gauge {
    pub point: u8,
    pub period: u64,
    pub latency: bool,
    /// If not, it only sets the bounds.
    pub measured: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Queues and clocks adjust to the speedup.
    WarmingUp,
    Opening,
    Open,
    Closing,
    /// The slowest point has ended, and the others are about to.
    Trailing,
}

struct Track {
    gauge: Gauge,
    first: Option<Edge>,
    last: Option<Edge>,
}

pub enum Outcome {
    Until(u64),
    Measured(Experiment),
    /// The slowest point has stopped being reached.
    Stalled,
}

pub struct Window {
    pub began_at: u64,
    trial: Option<Trial>,
    round: u64,
    length: u64,
    /// The slowest first.
    tracks: Vec<Track>,
    stage: Stage,
    stage_ends: u64,
    start: Option<Reading>,
}

impl Window {
    /// `gauges` must not be empty. The window lasts for `length`, or for two periods of the slowest if that is more.
    pub fn new(context: &Context, trial: Option<Trial>, mut gauges: Vec<Gauge>, length: u64) -> Self {
        gauges.sort_by_key(|gauge| std::cmp::Reverse(gauge.period));
        let began_at = now();
        Self {
            began_at,
            trial,
            round: context.kernel.control.round.get(),
            length: length.max(gauges[0].period * 3 / 2),
            tracks: gauges.into_iter().map(|gauge| Track { gauge, first: None, last: None }).collect(),
            stage: Stage::WarmingUp,
            stage_ends: began_at + length / 3,
            start: None,
        }
    }

    fn enter(&mut self, stage: Stage, longest: u64) {
        (self.stage, self.stage_ends) = (stage, now() + longest);
    }

    fn want_edges<'a>(context: &Context, tracks: impl IntoIterator<Item = &'a Track>, wanted: bool) {
        tracks.into_iter().for_each(|track| {
            context.kernel.control.points[usize::from(track.gauge.point)].edge_wanted.set(wanted.into())
        });
    }

    pub fn add_edge(&mut self, context: &Context, edge: Edge) {
        let index = self.tracks.iter().position(|track| u64::from(track.gauge.point) == edge.point);
        let Some(index) = index.filter(|_| edge.round == self.round) else { return };
        match (self.stage, index) {
            (Stage::Opening, 0) => {
                Self::want_edges(context, &self.tracks[1..], true);
                (self.tracks[0].first, self.start) = (Some(edge), Some(Reading::take(context)));
                self.enter(Stage::Open, self.length);
            }
            (Stage::Closing, 0) => {
                self.tracks[0].last = Some(edge);
                Self::want_edges(context, &self.tracks[1..], false);
                self.tracks.retain(|track| track.first.is_some());
                Self::want_edges(context, &self.tracks[1..], true);
                self.enter(Stage::Trailing, 2 * self.tracks[0].gauge.period + 10 * MILLISECOND);
            }
            (Stage::Open | Stage::Closing, 1..) => self.tracks[index].first = Some(edge),
            (Stage::Trailing, 1..) => self.tracks[index].last = Some(edge),
            _ => {}
        }
    }

    pub fn advance(&mut self, context: &Context) -> Outcome {
        let complete = self.tracks.iter().all(|track| track.last.is_some());
        if now() < self.stage_ends && !complete {
            return Outcome::Until(self.stage_ends);
        }
        if let Stage::WarmingUp | Stage::Open = self.stage {
            Self::want_edges(context, &self.tracks[..1], true);
            let next = if self.stage == Stage::Open { Stage::Closing } else { Stage::Opening };
            self.enter(next, 10 * self.tracks[0].gauge.period + SECOND);
            return Outcome::Until(self.stage_ends);
        }
        Self::want_edges(context, &self.tracks, false);
        let Some(start) = self.start.as_ref().filter(|_| self.stage == Stage::Trailing) else {
            return Outcome::Stalled;
        };
        let measurements = self
            .tracks
            .iter()
            .filter(|track| track.gauge.measured)
            .filter_map(|track| track.measure(context))
            .collect();
        Outcome::Measured(start.until_now(context, self.trial, measurements))
    }
}

impl Track {
    fn measure(&self, context: &Context) -> Option<Measurement> {
        let (first, last) = (self.first?, self.last?);
        let reading = |edge: Edge| (Ledger(edge.ledger), edge.time.wrapping_sub(edge.local));
        let point = &context.kernel.control.points[usize::from(self.gauge.point)];
        Some(Measurement {
            point: self.gauge.point.into(),
            visits: last.visits.checked_sub(first.visits)?,
            real_ns: u64::try_from(last.time.wrapping_sub(first.time) as i64).ok()?,
            virtual_ns: reading(last).1.wrapping_sub(reading(first).1) as i64,
            in_flight_ns: if self.gauge.latency { Ledger::area(reading(first), reading(last)) } else { 0 },
            in_flight_before: point.deficit.get().max(point.carried_in.get()),
        })
    }
}
