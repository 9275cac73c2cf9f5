//! Every form of debug info gives the same lines, and its absence or damage costs no more than it must.

use std::fs;

use rprofd_tests::*;
use tempfile::TempDir;

const SOURCE: &str = "code/pair.c";

/// Builds `pair` in a folder of its own, runs `script` there, and starts it.
fn build(flags: &str, script: &str) -> (Running, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    sh(
        folder.path(),
        &format!(r#"gcc -O2 -pthread -I"$WORKLOADS/include" "$WORKLOADS/{SOURCE}" -o pair {flags}; {script}"#),
    );
    (Running::start(folder.path().join("pair"), ""), folder)
}

/// Checks lines, inlined functions and a line as a progress point.
#[track_caller]
fn expect_full_debug_info(target: &Running, options: &str) {
    let point = line_of(SOURCE, "the inlined call");
    let report = attach(target, &format!("-d 1500ms --speedups 40 --mode line --progress {point} {options}"));
    report.expect_best(&line_of(SOURCE, "the slow line"));
    report.curve(&line_of(SOURCE, "the fast line"), &point);
    assert!(
        report.causal.curves.iter().all(|curve| !curve.code.ends_with(":0")) && !report.warns("unreadable_file"),
        "{report:#?}"
    );
    let report = attach(target, &format!("-d 500ms --speedups 40 --progress slow_core {options}"));
    report.curve("slow_core", "slow_core");
}

const SEPARATE: &str = "objcopy --only-keep-debug pair pair.dbg; strip pair";

#[test]
fn versions_and_compression() {
    for flags in ["-gdwarf-4", "-gdwarf-5", "-g -gz", "-g -no-pie"] {
        expect_full_debug_info(&build(flags, "").0, "");
    }
}

#[test]
fn split_dwarf_loose_and_packaged() {
    for (flags, script) in [("-gdwarf-5 -gsplit-dwarf", ""), ("-gdwarf-4 -gsplit-dwarf", "dwp -e pair; rm *.dwo")] {
        let (target, _folder) = build(flags, script);
        expect_full_debug_info(&target, "");
    }
}

#[test]
fn a_separate_file_by_debug_link() {
    for flags in ["-g", "-g -Wl,--build-id=none"] {
        let (target, _folder) = build(flags, &format!("{SEPARATE}; objcopy --add-gnu-debuglink=pair.dbg pair"));
        expect_full_debug_info(&target, "");
    }
}

#[test]
fn a_separate_file_by_build_id_in_a_debug_dir() {
    let script = format!("{SEPARATE}; mkdir -p symbols/.build-id/ab; mv pair.dbg symbols/.build-id/ab/cdef0123.debug");
    let (target, folder) = build("-g -Wl,--build-id=0xabcdef0123", &script);
    expect_full_debug_info(&target, &format!("--debug-dir {}/symbols", folder.path().display()));
}

#[test]
fn a_supplement_made_by_dwz() {
    let (target, folder) =
        build("-g", "cp pair twin; dwz -m shared.debug pair twin; readelf -S pair | grep gnu_debugaltl");
    expect_full_debug_info(&target, "");
    fs::remove_file(folder.path().join("shared.debug")).unwrap();
    assert!(attach(&target, "-d 500ms").warning("unreadable_file").contains("shared.debug"));
}

#[test]
fn symbols_suffice_for_functions_and_stand_in_for_lines() {
    let report = attach(&build("", "").0, "-d 1500ms --mode line");
    report.expect_best("slow_side");
    assert!(report.warning("no_debug_info").contains("pair"));
}

#[test]
fn code_without_a_symbol_is_named_by_module_and_offset() {
    let (target, folder) = build("", "nm pair > symbols; strip pair");
    let address = sh(folder.path(), "awk '$3 == \"slow_side\" { print $1 }' symbols");
    attach(&target, "-d 1500ms").expect_best(&format!("pair+0x{}", address.trim().trim_start_matches('0')));
}

#[test]
fn a_binary_that_was_deleted_or_replaced_is_read_from_the_mapping() {
    for script in ["rm pair", "cp /bin/true new; mv new pair"] {
        let (target, folder) = build("-g", "");
        sh(folder.path(), script);
        expect_full_debug_info(&target, "");
    }
}

#[test]
fn damaged_files_cost_a_warning_that_names_them() {
    let linked = "objcopy --only-keep-debug pair pair.dbg; strip -g pair; objcopy --add-gnu-debuglink=pair.dbg pair";
    let cases = [
        (format!("{linked}; truncate -s 3000 pair.dbg"), "pair.dbg"),
        (format!("{linked}; echo nonsense > pair.dbg"), "pair.dbg"),
        ("yes | head -c 5000 > junk || true; objcopy --update-section .debug_info=junk pair".to_owned(), "pair"),
        ("truncate -s -1000 pair".to_owned(), "pair"),
    ];
    let service = Service::start(&[]);
    for (script, file) in cases {
        let (target, folder) = build("-g", &script);
        let report = attach(&target, &format!("-d 1s --progress syscall:futex {}", service.option()));
        assert!(
            report.warning("unreadable_file").starts_with(&format!("{}/{file}: ", folder.path().display())),
            "{report:#?}"
        );
        assert!(
            script.contains("-1000") || report.causal.curves.iter().any(|curve| curve.code == "slow_side"),
            "{report:#?}"
        );
    }
}
