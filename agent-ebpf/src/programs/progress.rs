//! Points that the user or the program has named: counts the visits of progress points, stamps the visits that bound a
//! measurement with virtual time, and follows the `--between` interval and the runs of a benchmark.

use rprofd_shared::{
    control::{Control, ProgressPoint},
    event::{BoundaryVisit, RunBoundary},
    latency::InFlight,
    probe::Action,
    task::Thread,
};

use super::{
    events, helper_ring,
    requests::{self, RequestKey},
    task::now,
    virtual_clock::update_clock,
};

/// Does the action of a point that the current thread has reached.
#[inline(always)]
pub fn reach_point(control: &Control, thread: &mut Thread, action: Action) {
    reach_point_in(control, thread, action, 0);
}

/// Like [`reach_point`], for a thread that runs this goroutine. Zero stands for no goroutine.
#[inline(never)]
pub fn reach_point_in(control: &Control, thread: &mut Thread, action: Action, goroutine: u64) {
    let (point, between) = (&control.points[usize::from(action.parameter())], &control.between);
    let point_bit = 1 << (action.parameter() % 64);
    match action.role() {
        Action::ENTER_INTERVAL => {
            let left_at = between.left_at.get();
            if left_at != 0 && between.left_at.compare_and_swap(left_at, 0) {
                between.time_outside.add(virtual_now(control, thread).wrapping_sub(left_at));
                helper_ring::report_interval(control);
            }
        }
        Action::LEAVE_INTERVAL => {
            let was_inside = between.left_at.compare_and_swap(0, virtual_now(control, thread));
            if was_inside {
                helper_ring::report_interval(control);
            }
        }
        Action::RUN_BOUNDARY => {
            let (header, parameter) = (events::header::<RunBoundary>(), action.parameter().into());
            events::send(control, &RunBoundary { header, time: now(), parameter }, false);
        }
        Action::CALL_OF_POINT => _ = point.calls.add(1),
        _ if point.is_enabled.get() == 0 => {}
        Action::PROGRESS => count_visit(control, thread, action, point),
        Action::BEGIN => {
            let time = measured_time(control, thread);
            point.in_flight.add(InFlight::begin(time));
            requests::begin(control, thread, &RequestKey::new(thread, action.parameter(), goroutine), time);
            // A thread whose first visit was an end was inside a request when counting began. It is counted once.
            if thread.ended_request_first & !thread.has_begun_request & point_bit != 0 {
                point.threads_ending_first.add(1);
            }
            thread.has_begun_request |= point_bit;
        }
        Action::END => {
            let time = measured_time(control, thread);
            requests::end(control, thread, &RequestKey::new(thread, action.parameter(), goroutine), time);
            let change = InFlight::end(time);
            let requests = InFlight(point.in_flight.add(change).wrapping_add(change)).count();
            if requests < 0 {
                point.max_unmatched_ends.raise(requests.unsigned_abs());
            }
            thread.ended_request_first |= point_bit & !thread.has_begun_request;
            count_visit(control, thread, action, point);
        }
        _ => {}
    }
}

/// Takes a request whose end cannot be seen out of those in flight at the action's point, without counting a visit.
#[inline(never)]
pub fn abandon_request(control: &Control, thread: &mut Thread, action: Action) {
    let point = &control.points[usize::from(action.parameter())];
    if point.is_enabled.get() != 0 {
        point.in_flight.add(InFlight::end(measured_time(control, thread)));
    }
}

/// The thread's virtual time: the real time less its local delay.
#[inline(always)]
fn virtual_now(control: &Control, thread: &mut Thread) -> u64 {
    let now = now();
    update_clock(control, thread, now);
    now - thread.clock.local_delay
}

/// The thread's virtual time on a clock that stands still outside the `--between` interval.
#[inline(always)]
fn measured_time(control: &Control, thread: &mut Thread) -> u64 {
    let (now, left_at) = (virtual_now(control, thread), control.between.left_at.get());
    (if left_at == 0 { now } else { left_at }).wrapping_sub(control.between.time_outside.get())
}

/// Counts a visit, and reports it with its time if the daemon is waiting for a boundary visit.
#[inline(always)]
fn count_visit(control: &Control, thread: &mut Thread, action: Action, point: &ProgressPoint) {
    if control.between.is_outside() {
        return;
    }
    let visits = point.visits.add(1) + 1;
    if point.wants_boundary.get() == 0 || !point.wants_boundary.compare_and_swap(1, 0) {
        return;
    }
    let time = measured_time(control, thread).wrapping_add(thread.clock.local_delay);
    let visit = BoundaryVisit {
        header: events::header::<BoundaryVisit>(),
        point: action.parameter().into(),
        experiment: thread.clock.experiment,
        time,
        local_delay: thread.clock.local_delay,
        visits,
        in_flight: point.in_flight.get(),
    };
    if !events::send(control, &visit, true) {
        point.wants_boundary.set(1);
    }
}
