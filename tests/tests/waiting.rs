//! However threads wait for each other, the prediction is near what really speeding the code up gains.

use rprofd_tests::{knobs::cost, *};

fn expect_truth(shape: &str) {
    let mut target = Running::start(compile("shapes/shapes.c", "-fopenmp"), shape);
    let report = attach(&target, "-d 3s --children --select first --select second --speedups 60");
    for (code, knobs) in [("first", [60, 0]), ("second", [0, 60])] {
        let mut gains: Vec<f64> =
            (0..5).map(|_| 100.0 - 100.0 * cost(&mut target, knobs) / cost(&mut target, [0, 0])).collect();
        gains.sort_by(f64::total_cmp);
        report.curve(code, "done").expect(60, gains[2] - 15.0..=gains[2] + 15.0);
    }
}

macro_rules! shapes {
    ($($test:ident: $shape:literal),*) => {$(
        #[test]
        fn $test() {
            expect_truth($shape);
        }
    )*};
}

shapes!(raw_futex_lock: "futex", semaphore_pool: "semaphore", epoll: "epoll", pipes: "pipe", sleeps: "sleep", spin_waits: "spin-wait", loopback_tcp: "tcp");

#[test]
fn more_busy_threads_than_cpus_are_flagged() {
    let mut pinned = std::process::Command::new("taskset");
    let target =
        Running::ready(pinned.args(["-c", "0"]).arg(compile("shapes/shapes.c", "-fopenmp")).arg("four-threads"));
    assert!(attach(&target, "-d 1s").warns("oversubscribed"));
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
    assert!(attach(&target, "-d 1s").warns("busy_host"));
}
