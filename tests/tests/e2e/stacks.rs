//! Stacks reach their root through any code, and a report says when they do not.

use std::process::Command;

use rprofd_tests::{servers::Server, *};

const SOURCE: &str = "names/busy.c";

fn sample(mode: &str) -> Outcome {
    sample_stacks(Running::start(compile(SOURCE, ""), mode).pid(), "")
}

#[track_caller]
fn expect_whole(outcome: &Outcome) {
    let report = outcome.report();
    assert!(report.samples.whole_stacks >= Some(99.0) && !report.warns("stacks_cut"), "{:#?}", outcome.stacks());
}

#[test]
fn static_musl_has_no_unwind_tables_and_whole_stacks() {
    let folder = tempfile::tempdir().unwrap();
    sh(folder.path(), &format!(r#"musl-gcc -O2 -static -I"$WORKLOADS/include" "$WORKLOADS/{SOURCE}" -o busy"#));
    for (mode, chain) in
        [("format", ["__clone", "format_numbers", "vfprintf"]), ("signal", ["outer", "on_signal", "leaf"])]
    {
        let outcome = sample_stacks(Running::start(folder.path().join("busy"), mode).pid(), "");
        outcome.stacks().expect(80, &chain);
        expect_whole(&outcome);
    }
}

#[test]
fn rules_with_registers_and_expressions_are_followed() {
    let outcome = sample("rules");
    for function in ["return_in_register", "frame_in_register", "frame_in_expression"] {
        outcome.stacks().expect(10, &["work", "outer", function]);
    }
    expect_whole(&outcome);
}

#[test]
fn a_deep_stack_keeps_both_ends_and_a_deeper_one_is_marked_as_cut() {
    let outcome = sample("700");
    outcome.stacks().expect(90, &["work", "outer", "descend", "[frames omitted]", "descend", "leaf"]);
    expect_whole(&outcome);
    sample("5000").stacks().expect(80, &["[cut]", "descend", "leaf"]);
}

#[test]
fn stacks_that_are_cut_are_counted_and_warned_of() {
    let outcome = sample("lose");
    outcome.stacks().expect(90, &["[cut]", "lose_frame"]);
    let report = outcome.report();
    assert!(report.samples.whole_stacks.unwrap() < 10.0 && report.warning("stacks_cut").contains("[cut]"));
}

#[test]
fn kernel_frames_are_for_callers_who_may_read_the_kernels_symbols() {
    let outcome = sample("read");
    outcome.stacks().expect(50, &["outer", "read", "vfs_read"]);
    assert_eq!(outcome.report().samples.function("vfs_read").module, "[kernel]");

    let service = Service::start(&[]);
    let target = Running::ready(as_user(ALICE, &service.public_copy(&compile(SOURCE, ""))).arg("read"));
    let stacks = service.client(ALICE, &format!("attach {}", target.pid())).stop_when_sampled().stacks();
    let symbol = as_user(ALICE, "grep".as_ref()).args(["-wm1", "vfs_read", "/proc/kallsyms"]).output().unwrap();
    let may_read = symbol.stdout.starts_with(b"ffff");
    stacks.expect(50, &["outer", "read"]);
    assert_eq!(stacks.percent(&["vfs_read"]) > 0, may_read);
}

#[test]
fn a_process_outlives_its_main_thread_during_one_recording_and_before_the_next() {
    let mut target = Running::start(compile(SOURCE, ""), "3");
    let session = Session::attach(target.pid(), "");
    target.tell("leave");
    eventually("the main thread has exited", || target.has_exited());
    let before = Report::of(&session.profile()).samples.total;
    session.until("the worker is still sampled", |report| report.samples.total > before + 600);
    assert_eq!(session.stop().report().ended, "stopped");
    sample_stacks(target.pid(), "").stacks().expect(90, &["work", "outer", "leaf"]);
    record_until(&target, "--progress outer", "probes and experiments work", |report| {
        report.find_curve("leaf", "outer").is_some()
    });
    assert!(!target.is_traced());
}

mod slow {
    use super::*;

    #[test]
    fn openssl_has_whole_stacks() {
        for algorithm in ["sha512", "rsa2048", "-evp chacha20"] {
            let mut speed = Command::new("openssl");
            speed.args(["speed", "-seconds", "600"]).args(algorithm.split(' ')).stderr(std::process::Stdio::null());
            let target = Running::spawn(&mut speed);
            eventually("the cipher runs", || target.process().stat().unwrap().utime > 5);
            expect_whole(&sample_stacks(target.pid(), ""));
        }
    }

    #[test]
    fn redis_has_whole_stacks_and_the_name_that_it_was_started_by() {
        let server = Server::redis();
        let _load = server.redis_benchmark("-t set,get");
        let outcome = sample_stacks(server.process.pid(), "");
        expect_whole(&outcome);
        assert_eq!(outcome.report().samples.function("aeMain").module, "redis-server");
    }
}
