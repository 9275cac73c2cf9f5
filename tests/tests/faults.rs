//! A small part of the fault campaign. `cargo xtask bench faults` runs all of it.

use rprofd_tests::faults::*;

#[test]
fn attaching_and_detaching_leaks_nothing() {
    cycles(12);
}

#[test]
fn anyone_may_be_killed() {
    kills(6, 1);
}

#[test]
fn disks_may_be_full() {
    full_disk();
}

#[test]
fn different_targets_record_at_once() {
    at_once(6, 1.0);
}

#[test]
fn damaged_input_crashes_nothing() {
    mutated_binaries(4, 1);
    mutated_profiles(40, 1);
    mutated_requests(10, 1);
}
