//! The whole fault campaign. It stops at the first fault.

use rprofd_tests::{
    differential::{self, Program},
    faults::*,
};

use super::heading;

const SEED: u64 = 2;
/// How often each program of the differential campaign repeats its work, so that experiments and probes reach it.
const DIFFERENTIAL_ROUNDS: u32 = 5;

pub fn run() {
    heading(&["Fault", "Outcome"]);
    let passed = |what: &str, part: fn()| {
        part();
        println!("| {what} | passed |")
    };
    let grew = |what: &str, [early, late]: [u64; 2]| {
        println!("| {what} | passed; the daemon has {early} MB after a fifth, and {late} MB at the end |")
    };
    for program in Program::all(DIFFERENTIAL_ROUNDS) {
        let count = program.expect_same_behaviour(differential::EACH_COLLECTOR);
        println!("| {}, plain and in {count} recordings | passed |", program.name);
    }
    grew("20 recordings at once", concurrent_recordings(20, 20.0));
    grew("1,000 cycles of attach and detach", attach_cycles(1000));
    grew("Six recordings for 10 minutes", concurrent_recordings(6, 600.0));
    passed("Full disks", full_disk);
    passed("100 damaged binaries", || mutated_binaries(100, SEED));
    passed("1,000 damaged profiles", || mutated_profiles(1000, SEED));
    passed("200 damaged requests", || mutated_requests(200, SEED));
    passed("200 kills of daemon, client or target", || random_kills(200, SEED));
}
