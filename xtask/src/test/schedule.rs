//! Decides when each test runs, and what its runs amount to.

use std::{
    collections::VecDeque,
    sync::{Mutex, mpsc},
    thread,
    time::{Duration, Instant},
};

use super::{
    process::{self, Attempt},
    suite::Test,
    summary::{Summary, Verdict},
};

/// A run of a timing test is fair if at most this percentage of the CPU time was stolen during it.
const MAX_STOLEN_PERCENT: f64 = 3.0;
const MAX_ATTEMPTS: usize = 3;
/// No timing test is run again once the repeats have taken this long together, so a bad host cannot stall the suite.
const MAX_REPEAT_TIME: Duration = Duration::from_secs(120);

/// Runs each test once, `jobs` at a time. Every failure counts, however busy the host was.
pub fn run_in_parallel(tests: &[&Test], jobs: usize, summary: &mut Summary) {
    let began = Instant::now();
    let queue = Mutex::new(tests.iter());
    let next = || queue.lock().expect("taking a test cannot panic").next();
    let (sender, results) = mpsc::channel();
    thread::scope(|scope| {
        for sender in vec![sender; jobs] {
            scope.spawn(move || {
                while let Some(test) = next() {
                    sender.send((test, process::run(test))).expect("the receiver outlives the workers");
                }
            });
        }
        for (test, attempt) in results {
            let verdict = if attempt.has_passed { Verdict::Passed } else { Verdict::Failed };
            summary.record(test.label(), verdict, attempt);
        }
    });
    summary.note_duration(format!("{} tests, {jobs} at a time", tests.len()), began.elapsed());
}

/// Runs the timing tests one at a time with `run`. A test that fails on a disturbed host runs again after the others,
/// by when the disturbance may be over.
pub fn run_alone(tests: &[&Test], mut run: impl FnMut(&Test) -> Attempt, summary: &mut Summary) {
    let began = Instant::now();
    let mut queue: VecDeque<(&Test, usize, Option<Attempt>)> = tests.iter().map(|&test| (test, 1, None)).collect();
    let mut repeat_time = Duration::ZERO;
    while let Some((test, number, previous)) = queue.pop_front() {
        if let Some(previous) = previous.filter(|_| repeat_time >= MAX_REPEAT_TIME) {
            summary.record(test.label(), Verdict::Inconclusive, previous);
            continue;
        }
        let attempt = run(test);
        if number > 1 {
            repeat_time += attempt.duration;
        }
        match judge(&attempt, number) {
            Some(verdict) => summary.record(test.label(), verdict, attempt),
            None => {
                summary.note_repeat(&test.label(), &attempt);
                queue.push_back((test, number + 1, Some(attempt)));
            }
        }
    }
    summary.note_duration(format!("{} timing tests, one at a time", tests.len()), began.elapsed());
}

/// The verdict after the attempt with this `number`, counted from 1, or `None` if the test is to run again.
///
/// Once a test has failed, only a fair run decides. Otherwise a bad host would give a test three chances to pass.
fn judge(attempt: &Attempt, number: usize) -> Option<Verdict> {
    let is_fair = attempt.stolen_percent <= MAX_STOLEN_PERCENT;
    if attempt.has_passed && (is_fair || number == 1) {
        Some(Verdict::Passed)
    } else if is_fair {
        Some(Verdict::Failed)
    } else if number == MAX_ATTEMPTS {
        Some(Verdict::Inconclusive)
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUIET: f64 = 0.5;
    const DISTURBED: f64 = 20.0;

    /// Runs one timing test whose attempts go as given, checks that it makes all of them, and returns the summary.
    fn summary_after(attempts: &[(bool, f64)], seconds_each: u64) -> Summary {
        let mut attempts = attempts.iter();
        let run = |_: &Test| {
            let &(has_passed, stolen_percent) = attempts.next().expect("the test ran too often");
            Attempt { has_passed, stolen_percent, duration: Duration::from_secs(seconds_each), ..Attempt::default() }
        };
        let mut summary = Summary::default();
        run_alone(&[&Test { name: "example".to_owned(), ..Test::default() }], run, &mut summary);
        assert_eq!(attempts.len(), 0, "the test ran too seldom");
        summary
    }

    fn last_line(summary: &Summary) -> String {
        summary.to_string().lines().last().unwrap().to_owned()
    }

    #[test]
    fn a_failure_on_a_quiet_host_is_final() {
        for attempts in [&[(false, QUIET)][..], &[(false, DISTURBED), (false, QUIET)]] {
            let summary = summary_after(attempts, 1);
            assert_eq!((last_line(&summary).as_str(), summary.is_success()), ("0 passed, 1 failed", false));
        }
    }

    #[test]
    fn a_test_passes_at_once_or_in_a_fair_repeat() {
        assert_eq!(last_line(&summary_after(&[(true, DISTURBED)], 1)), "1 passed, 0 failed");
        let repeated = summary_after(&[(false, DISTURBED), (true, QUIET)], 1);
        assert_eq!(last_line(&repeated), "1 passed, 0 failed");
        assert!(repeated.to_string().contains("Run again"));
    }

    #[test]
    fn a_failed_test_with_no_fair_run_is_inconclusive_even_if_a_repeat_passes() {
        let summary = summary_after(&[(false, DISTURBED), (true, DISTURBED), (true, DISTURBED)], 1);
        assert_eq!((last_line(&summary).as_str(), summary.is_success()), ("0 passed, 0 failed", true));
        assert!(summary.to_string().contains("Inconclusive"));
    }

    #[test]
    fn repeats_end_when_their_time_is_used_up() {
        let summary = summary_after(&[(false, DISTURBED); 2], MAX_REPEAT_TIME.as_secs());
        assert!(summary.to_string().contains("Inconclusive"));
    }
}
