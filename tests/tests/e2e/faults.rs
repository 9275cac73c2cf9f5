//! A small part of the fault campaign. `cargo xtask bench faults` runs all of it.

use rprofd_tests::faults::*;

#[test]
fn disks_may_be_full() {
    full_disk();
}

#[test]
fn damaged_requests_crash_nothing() {
    mutated_requests(10, 1);
}

mod slow {
    use super::*;

    #[test]
    fn attaching_and_detaching_leaks_nothing() {
        attach_cycles(12);
    }

    #[test]
    fn daemon_client_or_target_may_be_killed() {
        random_kills(6, 1);
    }

    #[test]
    fn different_targets_record_at_once() {
        concurrent_recordings(6, 1.0);
    }

    #[test]
    fn damaged_binaries_crash_nothing() {
        mutated_binaries(4, 1);
    }

    #[test]
    fn damaged_profiles_crash_nothing() {
        mutated_profiles(40, 1);
    }
}
