//! Every way of launching a command hands it the signal dispositions, signal mask, descriptors and resource limits that
//! rprofctl was given.

use std::{fs, process::Command};

use rprofd_tests::*;

/// Each way to launch, with the number of times that it runs the command.
const LAUNCHES: [(&str, usize); 4] = [
    ("run --sample", 1),
    ("run --causal --end-to-end -n 2", 2),
    ("bench --dry-runs 0 -n 2", 2),
    ("bench --dry-runs 0 -n 2 --trace main", 2),
];

/// Checks each way to launch in each of the `states` of `inherit.c`.
fn expect_inherited(states: &[&str]) {
    let (program, service) = (compile("harm/inherit.c", ""), Service::start(&[]));
    let shown = |state: &str, wrapper: &str| {
        let mut command = Command::new(&program);
        command.arg(state).args(wrapper.split_whitespace()).arg(&program).args(["show", "shown"]);
        fs::read_to_string(Session::with(&mut command).finish().succeeded().folder.path().join("shown")).unwrap()
    };
    for state in states {
        for (launch, runs) in LAUNCHES {
            let wrapper = format!("{} {} {launch} --", binary("rprofctl").display(), service.socket_option());
            // The standard output of a benchmarked command is the client's standard error, so it is always open.
            let plain_state = if launch.starts_with("bench") { state.replace('1', "") } else { (*state).to_owned() };
            assert_eq!(shown(state, &wrapper), shown(&plain_state, "").repeat(runs), "{state}: {launch}");
        }
    }
}

#[test]
fn signal_dispositions_and_mask() {
    expect_inherited(&["default", "ignored", "blocked"]);
}

#[test]
fn descriptors_and_limits() {
    expect_inherited(&["extra", "closed0", "closed012", "limited"]);
}
