//! The measured part of one experiment.
//!
//! A measurement starts and ends on a visit of the slowest progress point, so that it spans whole iterations: over part
//! of an iteration, code that only has slack would seem to gain. Every other point starts and ends on its own next
//! visit, since timestamps from different threads are not in order.

use rprofd_proto::v1::experiment::Measurement;
use rprofd_shared::{event::BoundaryVisit, latency::InFlight};

use crate::{
    time::{MILLISECOND, SECOND},
    virtual_clock::Statistics,
};

/// A long warm-up lasts for this many periods of the slowest point, within the two bounds below.
const LONG_WARM_UP_PERIODS: u64 = 50;
const MIN_LONG_WARM_UP_NS: u64 = 300 * MILLISECOND;
const MAX_LONG_WARM_UP_NS: u64 = 2 * SECOND;
/// With a longer period than this, more experiments are worth more than longer ones, so each spans a single period.
const MAX_PERIOD_MEASURED_TWICE_NS: u64 = 250 * MILLISECOND;

/// What a measurement needs of the kernel. Points are known by their index.
pub trait Instruments {
    /// Asks that the point's next visit be reported as a boundary visit, or withdraws that request.
    fn request_boundary(&mut self, point: u8, wanted: bool);
    /// How many requests of a latency point are known to have been in flight before counting began.
    fn in_flight_before_start(&self, point: u8) -> u64;
    fn statistics(&self) -> Statistics;
}

/// The totals of selected samples and of pauses at one moment.
#[derive(Clone, Copy)]
pub struct Reading {
    pub time: u64,
    pub statistics: Statistics,
}

/// A progress point that is being visited, and so takes part in an experiment.
#[derive(Clone, Copy)]
pub struct ActivePoint {
    pub index: u8,
    /// The time between two visits.
    pub period_ns: u64,
    pub is_latency: bool,
    /// A point that is not measured can still bound the window, by being the slowest.
    pub is_measured: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Queues and clocks adjust to the speedup.
    WarmingUp,
    /// The slowest point's next visit starts the measurement.
    AwaitingStart,
    Measuring,
    /// The slowest point's next visit ends the measurement.
    AwaitingEnd,
    /// The slowest point has ended, and each other point ends on its next visit.
    AwaitingOtherPoints,
}

/// The boundary visits of one point.
struct PointBounds {
    point: ActivePoint,
    first: Option<BoundaryVisit>,
    last: Option<BoundaryVisit>,
}

pub enum Outcome {
    /// Advance the window again by this time, and after each boundary visit.
    Pending {
        until: u64,
    },
    Measured {
        start: Reading,
        measurements: Vec<Measurement>,
    },
    /// The slowest point is no longer being visited, so the experiment has no result.
    Stalled,
}

pub struct MeasurementWindow {
    began_at: u64,
    experiment_id: u64,
    length_ns: u64,
    /// The slowest point comes first.
    bounds: Vec<PointBounds>,
    stage: Stage,
    stage_deadline: u64,
    start: Option<Reading>,
    pub has_long_warm_up: bool,
}

impl MeasurementWindow {
    /// Begins the warm-up of an experiment, which takes a third of `length_ns`. The measurement then lasts for at least
    /// `length_ns`, and for at least two periods of the slowest point unless those are long. `points` must not be empty.
    pub fn new(time: u64, experiment_id: u64, mut points: Vec<ActivePoint>, length_ns: u64) -> Self {
        points.sort_by_key(|point| std::cmp::Reverse(point.period_ns));
        let period_ns = points[0].period_ns;
        let half_periods = if period_ns > MAX_PERIOD_MEASURED_TWICE_NS { 1 } else { 3 };
        Self {
            began_at: time,
            experiment_id,
            length_ns: length_ns.max(period_ns * half_periods / 2),
            bounds: points.into_iter().map(|point| PointBounds { point, first: None, last: None }).collect(),
            stage: Stage::WarmingUp,
            stage_deadline: time + length_ns / 3,
            start: None,
            has_long_warm_up: false,
        }
    }

    /// Makes the warm-up long enough for the queues of most programs to fill or drain. Call this at the start.
    pub fn lengthen_warm_up(&mut self) {
        let length_ns =
            (LONG_WARM_UP_PERIODS * self.slowest_period_ns()).clamp(MIN_LONG_WARM_UP_NS, MAX_LONG_WARM_UP_NS);
        (self.stage_deadline, self.has_long_warm_up) = (self.began_at + length_ns, true);
    }

    /// Makes the warm-up last for at least `length_ns`. Call this at the start.
    pub fn warm_up_for_at_least(&mut self, length_ns: u64) {
        self.stage_deadline = self.stage_deadline.max(self.began_at + length_ns);
    }

    pub fn has_started(&self) -> bool {
        self.start.is_some()
    }

    /// When the warm-up began.
    pub fn began_at(&self) -> u64 {
        self.began_at
    }

    fn slowest_period_ns(&self) -> u64 {
        self.bounds[0].point.period_ns
    }

    fn enter(&mut self, stage: Stage, deadline: u64) {
        self.stage = stage;
        self.stage_deadline = deadline;
    }

    /// Takes in a boundary visit that has arrived at `time`. Visits of another experiment are ignored.
    pub fn add_boundary_visit(&mut self, time: u64, visit: BoundaryVisit, instruments: &mut impl Instruments) {
        let position = self.bounds.iter().position(|bounds| u64::from(bounds.point.index) == visit.point);
        let Some(position) = position.filter(|_| visit.experiment == self.experiment_id) else { return };
        let is_slowest = position == 0;
        match self.stage {
            Stage::AwaitingStart if is_slowest => {
                request_boundaries(instruments, &self.bounds[1..], true);
                self.bounds[0].first = Some(visit);
                self.start = Some(Reading { time, statistics: instruments.statistics() });
                self.enter(Stage::Measuring, time + self.length_ns);
            }
            Stage::AwaitingEnd if is_slowest => {
                self.bounds[0].last = Some(visit);
                // A point that has had no visit since the start is left out.
                request_boundaries(instruments, &self.bounds[1..], false);
                self.bounds.retain(|bounds| bounds.first.is_some());
                request_boundaries(instruments, &self.bounds[1..], true);
                self.enter(Stage::AwaitingOtherPoints, time + 2 * self.slowest_period_ns() + 10 * MILLISECOND);
            }
            Stage::Measuring | Stage::AwaitingEnd if !is_slowest => self.bounds[position].first = Some(visit),
            Stage::AwaitingOtherPoints if !is_slowest => self.bounds[position].last = Some(visit),
            _ => {}
        }
    }

    /// Moves on to the next stage if the present one is over by `time`.
    pub fn advance(&mut self, time: u64, instruments: &mut impl Instruments) -> Outcome {
        let have_all_ended = self.bounds.iter().all(|bounds| bounds.last.is_some());
        if time < self.stage_deadline && !have_all_ended {
            return Outcome::Pending { until: self.stage_deadline };
        }
        if let Stage::WarmingUp | Stage::Measuring = self.stage {
            request_boundaries(instruments, &self.bounds[..1], true);
            let next = if self.stage == Stage::Measuring { Stage::AwaitingEnd } else { Stage::AwaitingStart };
            self.enter(next, time + 10 * self.slowest_period_ns() + SECOND);
            return Outcome::Pending { until: self.stage_deadline };
        }
        request_boundaries(instruments, &self.bounds, false);
        let (Stage::AwaitingOtherPoints, Some(start)) = (self.stage, self.start) else { return Outcome::Stalled };
        let measured = self.bounds.iter().filter(|bounds| bounds.point.is_measured);
        Outcome::Measured { start, measurements: measured.filter_map(|bounds| bounds.measure(instruments)).collect() }
    }
}

fn request_boundaries(instruments: &mut impl Instruments, points: &[PointBounds], wanted: bool) {
    for bounds in points {
        instruments.request_boundary(bounds.point.index, wanted);
    }
}

impl PointBounds {
    /// What happened between the two boundary visits. `None` if one is missing, or they are out of order.
    fn measure(&self, instruments: &impl Instruments) -> Option<Measurement> {
        let (first, last) = (self.first?, self.last?);
        let virtual_time = |visit: BoundaryVisit| visit.time.wrapping_sub(visit.local_delay);
        let in_flight = |visit: BoundaryVisit| (InFlight(visit.in_flight), virtual_time(visit));
        let in_flight_ns =
            if self.point.is_latency { InFlight::request_time(in_flight(first), in_flight(last)) } else { 0 };
        Some(Measurement {
            point: self.point.index.into(),
            visits: last.visits.checked_sub(first.visits)?,
            real_ns: u64::try_from(last.time.wrapping_sub(first.time) as i64).ok()?,
            virtual_ns: virtual_time(last).wrapping_sub(virtual_time(first)) as i64,
            in_flight_ns,
            in_flight_before: instruments.in_flight_before_start(self.point.index),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const EXPERIMENT: u64 = 7;
    const MICROSECOND: u64 = 1000;

    /// A program that visits each point at every multiple of the point's period, and is paused for a quarter of the time.
    struct Simulation {
        points: Vec<ActivePoint>,
        /// By point, the time after which there are no more visits.
        stops_at: Vec<u64>,
        is_requested: Vec<bool>,
        /// Whether each boundary visit is preceded by one that is left over from the previous experiment.
        has_stale_visits: bool,
        time: u64,
    }

    impl Instruments for Simulation {
        fn request_boundary(&mut self, point: u8, wanted: bool) {
            self.is_requested[usize::from(point)] = wanted;
        }

        fn in_flight_before_start(&self, _: u8) -> u64 {
            0
        }

        fn statistics(&self) -> Statistics {
            Statistics { paused_ns: self.time / 4, ..Statistics::default() }
        }
    }

    impl Simulation {
        fn new(periods_ns: &[u64]) -> Self {
            let point = |(index, &period_ns)| ActivePoint { index, period_ns, is_latency: false, is_measured: true };
            Self {
                points: (0..).zip(periods_ns).map(point).collect(),
                stops_at: vec![u64::MAX; periods_ns.len()],
                is_requested: vec![false; periods_ns.len()],
                has_stale_visits: false,
                time: 0,
            }
        }

        /// The next visit of a point, if a boundary has been requested of it and it is still being visited.
        fn next_boundary(&self, point: usize) -> Option<BoundaryVisit> {
            let visits = self.time / self.points[point].period_ns + 1;
            let time = visits * self.points[point].period_ns;
            let visit =
                BoundaryVisit { point: point as u64, experiment: EXPERIMENT, time, visits, ..Default::default() };
            (self.is_requested[point] && time <= self.stops_at[point])
                .then_some(BoundaryVisit { local_delay: time / 4, ..visit })
        }

        /// Runs one window to its end. `None` if the window stalls.
        fn measure(&mut self, length_ns: u64) -> Option<(Reading, Vec<Measurement>)> {
            let mut window = MeasurementWindow::new(self.time, EXPERIMENT, self.points.clone(), length_ns);
            loop {
                let until = match window.advance(self.time, self) {
                    Outcome::Pending { until } => until,
                    Outcome::Measured { start, measurements } => return Some((start, measurements)),
                    Outcome::Stalled => return None,
                };
                let mut visits: Vec<_> = (0..self.points.len()).filter_map(|point| self.next_boundary(point)).collect();
                self.time = visits.iter().map(|visit| visit.time).fold(until, u64::min);
                visits.retain(|visit| visit.time == self.time);
                for visit in &visits {
                    self.is_requested[visit.point as usize] = false;
                }
                for visit in visits {
                    if self.has_stale_visits {
                        let stale = BoundaryVisit { experiment: EXPERIMENT - 1, time: 0, visits: 0, ..visit };
                        window.add_boundary_visit(self.time, stale, self);
                    }
                    window.add_boundary_visit(self.time, visit, self);
                }
            }
        }
    }

    fn periods() -> impl Strategy<Value = Vec<u64>> {
        prop::collection::vec((10..200_000u64).prop_map(|period| period * MICROSECOND), 1..5)
    }

    fn lengths() -> impl Strategy<Value = u64> {
        (40..=150u64).prop_map(|length| length * MILLISECOND)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_measurement_spans_whole_iterations_of_the_slowest_point(periods in periods(), length in lengths()) {
            let mut simulation = Simulation::new(&periods);
            let (start, measurements) = simulation.measure(length).unwrap();
            let slowest = *periods.iter().max().unwrap();
            prop_assert_eq!(start.time, (length / 3 / slowest + 1) * slowest, "the first visit after the warm-up");
            prop_assert_eq!(start.statistics.paused_ns, start.time / 4);
            prop_assert_eq!(measurements[0].real_ns, (length / slowest + 1).max(2) * slowest);
            prop_assert_eq!(measurements.len(), periods.len());
            for measurement in &measurements {
                let period = periods[measurement.point as usize];
                prop_assert_eq!(measurement.real_ns, measurement.visits * period);
                prop_assert_eq!(measurement.virtual_ns as u64, measurement.real_ns / 4 * 3);
                prop_assert!(measurement.real_ns.abs_diff(measurements[0].real_ns) < period);
            }
            prop_assert!(simulation.time <= start.time + measurements[0].real_ns + slowest, "the end is not delayed");
            prop_assert!(!simulation.is_requested.contains(&true));
        }

        #[test]
        fn visits_of_an_earlier_experiment_change_nothing(periods in periods(), length in lengths()) {
            let [clean, with_stale] = [false, true].map(|has_stale_visits| {
                Simulation { has_stale_visits, ..Simulation::new(&periods) }.measure(length).unwrap().1
            });
            prop_assert_eq!(clean, with_stale);
        }

        #[test]
        fn a_window_stalls_when_the_slowest_point_stops(periods in periods(), length in lengths(), percent in 0..130u64) {
            let slowest = *periods.iter().max().unwrap();
            let mut simulation = Simulation::new(&periods);
            simulation.stops_at[periods.iter().position(|&period| period == slowest).unwrap()] = length * percent / 100;
            prop_assert!(simulation.measure(length).is_none());
            let timeout = SECOND + 10 * slowest;
            prop_assert!((timeout..timeout + 2 * length + 3 * slowest).contains(&simulation.time));
            prop_assert!(!simulation.is_requested.contains(&true));
        }
    }

    #[test]
    fn a_faster_point_that_stops_is_left_out() {
        for stops_at in [0, 40 * MILLISECOND] {
            let mut simulation = Simulation::new(&[MILLISECOND, 10 * MILLISECOND]);
            simulation.stops_at[0] = stops_at;
            let (_, measurements) = simulation.measure(40 * MILLISECOND).unwrap();
            assert_eq!(measurements.iter().map(|one| (one.point, one.visits)).collect::<Vec<_>>(), [(1, 5)]);
            assert!(simulation.time <= 100 * MILLISECOND && !simulation.is_requested.contains(&true));
        }
    }

    #[test]
    fn a_point_that_is_not_measured_still_bounds_the_window() {
        let mut simulation = Simulation::new(&[MILLISECOND, 100 * MILLISECOND]);
        simulation.points[1].is_measured = false;
        let (_, measurements) = simulation.measure(40 * MILLISECOND).unwrap();
        assert_eq!(measurements.iter().map(|one| (one.point, one.visits)).collect::<Vec<_>>(), [(0, 200)]);
    }
}
