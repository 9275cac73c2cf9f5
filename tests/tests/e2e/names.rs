//! Native code gets the names that its author knows, from whatever symbols there are, during or after a recording.

use std::{path::Path, process::Command};

use rprofd_tests::*;
use tempfile::TempDir;

const LAMBDAS: &str = "names/lambdas.cpp";

fn lambda(variable: &str) -> String {
    let place = line_of(LAMBDAS, &format!("auto {variable}"));
    format!("step::{{lambda at line {}}}", place.rsplit(':').next().unwrap())
}

/// Starts a copy of `busy` whose symbols have moved to `symbols/busy.debug`, after running `script` beside it. Only
/// `outer` keeps its name.
fn stripped(script: &str) -> (Running, TempDir) {
    let (folder, program) = (tempfile::tempdir().unwrap(), compile("names/busy.c", "-rdynamic"));
    let strip = "mkdir symbols; objcopy --only-keep-debug busy symbols/busy.debug; strip busy";
    sh(folder.path(), &format!("cp {} busy; {strip}; {script}", program.display()));
    (Running::start(folder.path().join("busy"), "3"), folder)
}

#[test]
fn inlined_functions_with_one_bare_name_are_told_apart() {
    let target = Running::start(compile(LAMBDAS, ""), "");
    let names = [lambda("heavy"), lambda("light"), "mesh::Solver::run".to_owned(), "mesh::Printer::run".to_owned()];
    let report = record_until(&target, "--sample --speedups 50", "each is a candidate", |report| {
        report.samples.total > 300 && names[..2].iter().all(|name| report.ranked_code().contains(&name.as_str()))
    });
    let [heavy, light, solver, printer] = names.each_ref().map(|name| report.samples.function(name).total);
    assert!(heavy > light && light > 0 && solver > 0 && printer > 0, "{report:#?}");
    assert!(report.curve(&names[0], "round").cpu_share > 1.5 * report.curve(&names[1], "round").cpu_share);

    let session = Session::start(&format!("attach {} --causal -d 1h --select", target.pid()), &[&names[1]]);
    let report = session.until("the lambda is selected", |report| !report.causal.curves.is_empty());
    assert!((5.0..45.0).contains(&report.best().cpu_share), "{report:#?}");
}

#[test]
fn stripped_go_has_names_lines_and_whole_stacks() {
    let target = Running::start(compile("languages/stages.go", "-ldflags='-s -w'"), "");
    let outcome = sample_stacks(target.pid(), "");
    outcome.stacks().expect(50, &["runtime.goexit", "main.slowStage", "crypto/md5.Sum", "crypto/md5.block"]);
    assert!(outcome.report().samples.whole_stacks > Some(95.0), "{:#?}", outcome.stacks());
    let line = line_of("languages/stages.go", "sum += md5");
    record_until(&target, "--mode line --progress roundDone", "a line is a candidate", |report| {
        report.ranked_code().contains(&line.as_str())
    });
}

#[test]
fn an_implementation_of_an_ifunc_symbol_has_the_name_that_the_program_calls() {
    let target = Running::start(compile("names/busy.c", ""), "search");
    sample_stacks(target.pid(), "").stacks().expect(50, &["outer", "memrchr"]);
}

#[test]
fn mini_debug_info_gives_names() {
    let embed = "objcopy -S -K leaf -K descend symbols/busy.debug mini; xz mini; objcopy --add-section .gnu_debugdata=mini.xz busy";
    let (target, _folder) = stripped(embed);
    sample_stacks(target.pid(), "").stacks().expect(90, &["outer", "descend", "leaf"]);
}

#[test]
fn code_with_no_symbol_shows_its_caller_and_its_debug_file_and_is_named_afterwards() {
    let (target, folder) = stripped("");
    let session = Session::causal(target.pid(), "--sample --progress outer");
    session.until("there is a curve", |report| !report.causal.curves.is_empty() && report.samples.total > 100);
    let outcome = session.stop();
    let report = outcome.report();
    let (hottest, best) = (&report.samples.functions[0], report.best());
    assert!(hottest.name.starts_with("busy+0x") && best.code == hottest.name, "{report:#?}");
    assert_eq!([&hottest.named_caller, &best.named_caller].map(Option::as_deref), [Some("outer"); 2]);
    assert!(outcome.stdout.contains(&format!("{} under outer", best.code)), "{}", outcome.stdout);
    let id = sh(folder.path(), "readelf -n busy | awk '/Build ID/ { printf $3 }'");
    assert!(report.warning("missing_symbols").contains(&format!(".build-id/{}/{}.debug", &id[..2], &id[2..])));

    drop(target);
    let named = || {
        let options = format!("report --format json --debug-dir {}/symbols", folder.path().display());
        rprofctl(&options, &[outcome.profile().to_str().unwrap()]).succeeded()
    };
    let report = Report::parse(&named().stdout);
    assert_eq!([&report.samples.functions[0].name, &report.best().code], ["leaf"; 2]);
    assert!(!report.warns("missing_symbols"));

    std::fs::copy(compile(LAMBDAS, ""), folder.path().join("symbols/busy.debug")).unwrap();
    let refused = named();
    assert!(refused.stderr.contains("another build") && Report::parse(&refused.stdout).warns("missing_symbols"));
}

#[test]
fn the_client_fetches_debug_files_from_debuginfod() {
    let (target, folder) = stripped("");
    // debuginfod listens on every address, so it gets a network namespace that has only loopback.
    let script = "ip link set lo up; echo ready; exec debuginfod -d :memory: -p 8002 -F symbols > log 2>&1";
    let mut server = Command::new("unshare");
    let server =
        Running::ready(server.args(["--net", "sh", "-ec", script]).current_dir(&folder).env_remove("DEBUGINFOD_URLS"));
    let beside_server = |cache: &Path| {
        let mut command = Command::new("nsenter");
        command.env_clear().env("PATH", "/usr/bin").env("DEBUGINFOD_URLS", "http://127.0.0.1:8002");
        command.env("DEBUGINFOD_CACHE_PATH", cache).arg(format!("--net=/proc/{}/ns/net", server.pid()));
        command
    };
    eventually("debuginfod has read the folder", || {
        let (cache, program) = (tempfile::tempdir().unwrap(), folder.path().join("busy"));
        beside_server(cache.path())
            .args(["debuginfod-find", "debuginfo"])
            .arg(program)
            .output()
            .unwrap()
            .status
            .success()
    });
    let client = |cache: &str, words: &str| {
        Session::with(beside_server(&folder.path().join(cache)).arg(binary("rprofctl")).args(words.split(' ')))
    };
    // The report is made with no server, so only the daemon can have named the function.
    client("first", &format!("attach {}", target.pid())).stop_when_sampled().stacks().expect(90, &["descend", "leaf"]);

    let unnamed = sample_stacks(target.pid(), "");
    assert!(unnamed.report().warns("missing_symbols"));
    let report = client("second", &format!("report {}", unnamed.profile().display())).finish().succeeded();
    assert!(report.stdout.contains("leaf  (busy)"), "{}", report.stdout);
}

#[test]
fn a_function_that_the_default_scope_leaves_out_is_refused_with_that_reason() {
    let target = Running::start(compile("names/busy.c", ""), "format");
    let attach = |options: &str| rprofctl(&format!("attach {} -d 1s {options}", target.pid()), &[]);
    attach("--causal --progress outer --function-scope snprintf").expect_error("--binary-scope libc.so.6");
    attach("--trace *snprintf").expect_error("only system or third-party code");
}
