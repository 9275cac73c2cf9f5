//! Every form of debug info gives the same lines, and its absence or damage costs no more than it must.

use std::{fs, path::Path};

use rprofd_proto::v1::record::Kind;
use rprofd_tests::*;
use tempfile::TempDir;

const SOURCE: &str = "code/pair.c";

/// Builds `pair` in a folder of its own, runs `script` there, and starts the program.
fn build(flags: &str, script: &str) -> (Running, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    sh(
        folder.path(),
        &format!(r#"gcc -O2 -pthread -I"$WORKLOADS/include" "$WORKLOADS/{SOURCE}" -o pair {flags}; {script}"#),
    );
    (Running::start(folder.path().join("pair"), ""), folder)
}

/// Records with `options` until `code` and `other` have curves, and checks that `code` uses the most CPU time.
///
/// Also checks that samples hit `code` during its experiments, which shows that the eBPF programs were given its
/// addresses. Whether those hits then give the right gain does not depend on the debug info.
#[track_caller]
fn expect_hottest_candidate(target: &Running, options: &str, [code, other]: [&str; 2]) -> Report {
    let session = Session::causal(target.pid(), &format!("--speedups 40 {options}"));
    let report = session.until("the code has been sped up", |report| {
        let ranked = report.ranked_code();
        ranked.contains(&code) && ranked.contains(&other) && hits(&session.profile(), code) >= 20
    });
    session.stop();
    let hottest = report.causal.curves.iter().max_by(|a, b| a.cpu_share.total_cmp(&b.cpu_share)).unwrap();
    assert_eq!(hottest.code, code, "{report:#?}");
    report
}

/// The number of samples that fell in `code` while it was the selected candidate.
fn hits(profile: &Path, code: &str) -> u64 {
    let (mut id, mut hits) = (None, 0);
    for record in read_records(profile) {
        match record.kind {
            Some(Kind::Candidate(candidate)) if candidate.name == code => id = Some(candidate.id),
            Some(Kind::Experiment(experiment)) if Some(experiment.candidate) == id => hits += experiment.hits,
            _ => {}
        }
    }
    hits
}

/// Checks that lines and inlined functions serve as candidates and as progress points.
#[track_caller]
fn expect_full_debug_info(target: &Running, options: &str) {
    let [point, slow, fast] = ["the inlined call", "the slow line", "the fast line"].map(|text| line_of(SOURCE, text));
    let report = expect_hottest_candidate(target, &format!("--mode line --progress {point} {options}"), [&slow, &fast]);
    report.curve(&fast, &point);
    assert!(
        report.ranked_code().iter().all(|code| !code.ends_with(":0")) && !report.warns("unreadable_file"),
        "{report:#?}"
    );
    let options = format!("--speedups 40 --progress slow_core {options}");
    record_until(target, &options, "the inlined function has a curve", |report| {
        report.find_curve("slow_core", "slow_core").is_some()
    });
}

/// A script that moves the debug info into a separate file.
const SEPARATE: &str = "objcopy --only-keep-debug pair pair.dbg; strip pair";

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
    let report = record_until(&target, "", "the missing file is reported", |report| report.warns("unreadable_file"));
    assert!(report.warning("unreadable_file").contains("shared.debug"));
}

#[test]
fn symbols_suffice_for_functions_and_stand_in_for_lines() {
    let report = expect_hottest_candidate(&build("", "").0, "--mode line", ["slow_side", "fast_side"]);
    assert!(report.warning("no_debug_info").contains("pair"));
}

#[test]
fn code_without_a_symbol_is_named_by_module_and_offset() {
    let (target, folder) = build("", "nm pair > symbols; strip pair");
    let [slow, fast] = ["slow_side", "fast_side"].map(|name| {
        let address = sh(folder.path(), &format!("awk '$3 == \"{name}\" {{ print $1 }}' symbols"));
        format!("pair+0x{}", address.trim().trim_start_matches('0'))
    });
    expect_hottest_candidate(&target, "", [&slow, &fast]);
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
        // Cutting the end off the program takes its section table, and so its symbols too.
        let has_symbols = !script.contains("-1000");
        let options = format!("--progress syscall:futex {}", service.socket_option());
        let report = record_until(&target, &options, "the file is reported and any symbols are used", |report| {
            report.warns("unreadable_file") && (!has_symbols || report.ranked_code().contains(&"slow_side"))
        });
        assert!(
            report.warning("unreadable_file").starts_with(&format!("{}/{file}: ", folder.path().display())),
            "{report:#?}"
        );
    }
}

mod slow {
    use super::*;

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
    fn a_binary_that_was_deleted_or_replaced_is_read_from_the_mapping() {
        for script in ["rm pair", "cp /bin/true new; mv new pair"] {
            let (target, folder) = build("-g", "");
            sh(folder.path(), script);
            expect_full_debug_info(&target, "");
        }
    }
}

mod timing {
    use super::*;

    #[test]
    fn a_line_gains_and_so_does_the_symbol_that_stands_in_for_it() {
        record_until_sure(&build("-g", "").0, "--mode line --speedups 40")
            .expect_best(&line_of(SOURCE, "the slow line"));
        record_until_sure(&build("", "").0, "--mode line --speedups 40").expect_best("slow_side");
    }
}
