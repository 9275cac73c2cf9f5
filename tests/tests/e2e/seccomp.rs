//! The helper is injected under seccomp filters that allow its syscalls, and under no others.

use std::process::Command;

use nix::libc::*;
use rprofd_tests::*;

/// Records ten rounds of Kokkos kernels under one filter for each of `rules`, which are those of `kill_on_syscall.c`.
fn record_under(rules: &[String]) -> Report {
    let mut command = Command::new(compile("harm/kill_on_syscall.c", ""));
    let mut target = Running::ready(command.args(rules).arg(compile_with_kokkos("kokkos/kernels.cpp", "")));
    let report = record_answers(&mut target, "--kokkos", &["10"]).report();
    assert!(target.has_helper() != report.warns("no_helper") && target.finish().success(), "{report:#?}");
    report
}

#[test]
fn filters_that_kill_for_other_syscalls_or_other_arguments_let_the_helper_in() {
    let writable_code = format!("{SYS_mmap},2,{}", PROT_READ | PROT_WRITE | PROT_EXEC);
    let mut rules = vec![SYS_reboot.to_string(); 40];
    rules.push(writable_code);
    record_under(&rules).trace.expect_counts(&[("fill", 10), ("sum", 10)]);
}

#[test]
fn a_filter_that_may_kill_for_a_syscall_of_the_helper_is_respected_and_the_syscall_is_named() {
    let harmless = SYS_reboot.to_string();
    let cases = [
        ([SYS_memfd_create.to_string(), harmless.clone()], "syscall memfd_create"),
        ([harmless.clone(), format!("{SYS_fcntl},1,{F_ADD_SEALS}")], "syscall fcntl"),
        // The number of the helper's descriptor is not known beforehand.
        ([harmless.clone(), format!("{SYS_write},0,999")], "syscall write"),
    ];
    for (rules, words) in cases {
        let report = record_under(&rules);
        assert!(report.warning("no_helper").contains(words), "{report:#?}");
    }
    assert!(record_under(&vec![harmless; 130]).warning("no_helper").contains("cannot be read"));
}
