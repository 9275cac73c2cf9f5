//! However threads wait for each other, the prediction is near what really speeding the code up gains.

use rprofd_tests::{knobs::cost, *};

/// Checks that the predicted gain of each of a shape's two functions is within 15 points of the measured gain.
fn expect_measured_gains(shape: &str) {
    let mut target = Running::start(compile("shapes/shapes.c", "-fopenmp"), shape);
    let expected = [("first", [60, 0]), ("second", [0, 60])].map(|(code, knobs)| {
        let mut gains = [(); 5].map(|()| 100.0 - 100.0 * cost(&mut target, knobs) / cost(&mut target, [0, 0]));
        gains.sort_by(f64::total_cmp);
        let median = gains[2];
        gain(code, "done", 60, median - 15.0..=median + 15.0)
    });
    expect_gains(&target, "--children --select first --select second --speedups 60", &expected);
}

mod timing {
    use super::*;

    #[test]
    fn raw_futex_lock() {
        expect_measured_gains("futex");
    }

    #[test]
    fn semaphore_pool() {
        expect_measured_gains("semaphore");
    }

    #[test]
    fn epoll() {
        expect_measured_gains("epoll");
    }

    #[test]
    fn pipes() {
        expect_measured_gains("pipe");
    }

    #[test]
    fn sleeps() {
        expect_measured_gains("sleep");
    }

    #[test]
    fn spin_waits() {
        expect_measured_gains("spin-wait");
    }

    #[test]
    fn loopback_tcp() {
        expect_measured_gains("tcp");
    }

    #[test]
    fn more_busy_threads_than_cpus_are_no_disturbance() {
        let mut pinned = std::process::Command::new("taskset");
        let target =
            Running::ready(pinned.args(["-c", "0"]).arg(compile("shapes/shapes.c", "-fopenmp")).arg("four-threads"));
        let report = record_causal(&target, "-d 1s");
        assert!(report.causal.experiments > 0 && !report.warns("oversubscribed"), "{report:#?}");
    }

    #[test]
    fn a_busy_neighbour_is_flagged() {
        let pinned = || {
            Running::ready(
                std::process::Command::new("taskset")
                    .args(["-c", "0"])
                    .arg(compile("shapes/shapes.c", "-fopenmp"))
                    .arg("one-thread"),
            )
        };
        let (target, _neighbour) = (pinned(), pinned());
        assert!(record_causal(&target, "-d 1s").warns("busy_host"));
    }
}
