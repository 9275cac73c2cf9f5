//! A small part of the differential campaign. `cargo xtask bench faults` runs all of it.

use rprofd_tests::differential::{GROUPED_COLLECTORS, Program};

#[test]
fn interrupted_calls_keep_their_results_and_deadlines_in_a_causal_recording() {
    Program::blocking_calls(1).expect_same_behaviour(&["--causal"]);
}

#[test]
fn observing_interrupts_no_call() {
    Program::blocking_calls(1).expect_same_behaviour(&["--sample --off-cpu --trace --memory --kokkos --opencl"]);
}

#[test]
fn observing_cuts_no_transfer_short() {
    Program::partial_transfers(1).expect_same_behaviour(GROUPED_COLLECTORS);
}

mod slow {
    use super::*;

    #[test]
    fn stress_ng_behaves_the_same() {
        Program::stress_ng(1).expect_same_behaviour(GROUPED_COLLECTORS);
    }

    #[test]
    fn python_behaves_the_same() {
        Program::python(1).expect_same_behaviour(GROUPED_COLLECTORS);
    }

    #[test]
    fn node_behaves_the_same() {
        Program::node(1).expect_same_behaviour(GROUPED_COLLECTORS);
    }

    #[test]
    fn go_behaves_the_same() {
        Program::go(1).expect_same_behaviour(GROUPED_COLLECTORS);
    }
}
