//! Java, JavaScript, Python and other generated code get their own names, in stacks and as candidates.

use std::path::PathBuf;
use std::{fs, os::unix::fs::chown, process::Command};

use rprofd_tests::{
    runtimes::{
        CONDA_PYTHONS, DEBIAN_PYTHON, NODE_NAMES, POINT, conda_python_folder, java, node, node_script, perf_map_of,
        python,
    },
    *,
};

const JIT: &str = "runtimes/jit.c";

/// Records until `code` and `other` are candidates, and checks that only generated code is.
#[track_caller]
fn expect_candidates(target: &Running, options: &str, [code, other]: [&str; 2]) -> Report {
    let options = format!("--progress {POINT} --speedups 50 {options}");
    let report = record_until(target, &options, "both have curves", |report| {
        [code, other].iter().all(|name| report.ranked_code().contains(name))
    });
    assert!(report.curve(code, POINT).cpu_share > report.curve(other, POINT).cpu_share, "{report:#?}");
    let is_generated = |curve: &Curve| ["[generated]", ""].contains(&curve.module.as_str());
    assert!(report.causal.curves.iter().all(is_generated), "{report:#?}");
    report
}

/// Waits until `function` has over `count` samples, and returns how many it has.
#[track_caller]
fn await_samples(session: &Session, function: &str, count: u64) -> u64 {
    let has_enough =
        |report: &Report| report.samples.functions.iter().any(|one| one.name == function && one.total > count);
    session.until("the function is sampled", has_enough).samples.function(function).total
}

#[test]
fn a_jitdump_file_is_followed_as_code_is_replaced_and_moved() {
    let folder = tempfile::tempdir().unwrap();
    let mut target = Running::ready(Command::new(compile(JIT, "")).arg("jitdump").current_dir(&folder));
    let session = Session::attach(target.pid(), "");
    await_samples(&session, "original", 20);
    target.ask("load replacement");
    target.ask("move");
    await_samples(&session, "replacement", 200);
    let stacks = session.stop().stacks();
    stacks.expect(10, &["run_generated", "replacement"]);
    assert_eq!(stacks.percent(&["[unknown]"]), 0, "{stacks:#?}");
}

#[test]
fn a_perf_map_is_read_in_the_targets_namespaces_as_it_grows() {
    let script = format!(
        "exec 3< {}; mount -t tmpfs none /tmp; cat <&3 > /tmp/jit; chmod +x /tmp/jit; exec /tmp/jit",
        compile(JIT, "").display()
    );
    let mut outer =
        Running::ready(Command::new("unshare").args(["--pid", "--mount", "--kill-child", "bash", "-ec", &script]));
    let session = Session::attach(outer.process().task_main_thread().unwrap().children().unwrap()[0], "");
    await_samples(&session, "original", 20);
    outer.ask("load replacement");
    await_samples(&session, "replacement", 20);
}

#[test]
fn a_damaged_perf_map_costs_a_warning_and_another_users_is_not_read() {
    let target = Running::start(compile(JIT, ""), "");
    let map = perf_map_of(&target);
    fs::write(&map, [b"\xff\0nonsense\nffffffffffffffff ff wraps\n".to_vec(), fs::read(&map).unwrap()].concat())
        .unwrap();
    let outcome = sample_stacks(target.pid(), "");
    outcome.stacks().expect(90, &["original"]);
    assert!(outcome.report().warning("unreadable_file").contains("damaged"));

    chown(&map, Some(BOB), None).unwrap();
    let outcome = sample_stacks(target.pid(), "");
    outcome.stacks().expect(90, &["run_generated", "[unknown]"]);
    assert!(outcome.report().warning("runtime_unnamed").contains("perf map"));
}

#[test]
fn node_is_named_by_its_perf_map() {
    let target = node(NODE_NAMES);
    let _map = perf_map_of(&target);
    sample_stacks(target.pid(), "").stacks().expect(40, &["node::Start", "first"]);
    expect_candidates(&target, "", ["first", "second"]);
}

#[test]
fn functions_that_v8_has_inlined_are_frames_and_candidates() {
    let target = node_script("runtimes/inlined.js", &format!("{NODE_NAMES} --allow-natives-syntax"));
    let _map = perf_map_of(&target);
    let stacks = sample_stacks(target.pid(), "").stacks();
    stacks.expect(40, &["turn", "step", "heavy"]);
    stacks.expect(5, &["turn", "light"]);
    expect_candidates(&target, "", ["heavy", "light"]);
    expect_candidates(&target, "--select step --select light", ["step", "light"]);
}

#[test]
fn a_runtime_with_no_names_gets_a_warning_and_no_advice() {
    let target = node("");
    let session = Session::causal(target.pid(), &format!("--sample --progress {POINT}"));
    let report = session.stop_when_sampled().report();
    assert!(report.warning("runtime_unnamed").contains("--perf-basic-prof"));
    assert!(
        report.causal.curves.iter().all(|curve| curve.name == format!("the {} syscall", curve.code)),
        "{report:#?}"
    );

    let target = Running::ready(Command::new("perl").args(["-e", r#"$| = 1; print "ready\n"; 1 while 1"#]));
    assert!(sample_stacks(target.pid(), "").report().warning("runtime_unnamed").contains("Perl"));
}

#[test]
fn time_in_a_package_alone_is_put_down_to_inlining() {
    let folder = tempfile::tempdir().unwrap();
    let script = "function spin() { for (let i = 0; i < 1e6; i++); } console.log('ready'); setInterval(spin, 0);";
    sh(folder.path(), &format!(r#"mkdir node_modules; echo "{script}" > node_modules/main.js"#));
    let target =
        Running::ready(Command::new("node").args(["--perf-basic-prof", "node_modules/main.js"]).current_dir(&folder));
    let _map = perf_map_of(&target);
    assert!(sample_stacks(target.pid(), "").report().warning("inlined_into_library").contains("--no-turbo-inlining"));
}

fn expect_python_frames_among_native_ones(interpreters: &[PathBuf]) {
    for interpreter in interpreters {
        let target = python(interpreter);
        let outcome = sample_stacks(target.pid(), "");
        let stacks = outcome.stacks();
        stacks.expect(40, &["Thread.run", "lead", "first"]);
        stacks.expect(10, &["Follower.run", "_PyEval_EvalFrameDefault", "Follower.second"]);
        assert!(!outcome.report().warns("runtime_unnamed"));
    }
}

#[test]
fn python_functions_and_lines_are_candidates_and_can_be_selected() {
    let target = python(DEBIAN_PYTHON);
    expect_candidates(&target, "", ["first", "Follower.second"]);
    expect_candidates(&target, "--select lead --select Follower.second", ["lead", "Follower.second"]);
    let script = "import json, os
def encode(): json.dumps([0.5] * 20000)
print('ready', flush=True)
while os.access('/', 0): encode()";
    let encoder = Running::ready(Command::new(DEBIAN_PYTHON).args(["-c", script]));
    let report =
        record_until(&encoder, &format!("--progress {POINT}"), "the library's time is its caller's", |report| {
            report.find_curve("encode", POINT).is_some_and(|curve| curve.cpu_share > 60.0)
        });
    assert_eq!(report.ranked_code(), ["encode"]);
    let line = line_of("runtimes/stages.py", "the body of first");
    record_until(&target, &format!("--progress {POINT} --mode line"), "the line has a curve", |report| {
        report.ranked_code().contains(&line.as_str())
    });
}

/// Checks also a wait that began before the recording.
fn expect_python_frames_in_waits(interpreters: &[PathBuf]) {
    let script = "import sys, threading, time
def nap():
    while True: time.sleep(0.01)
def listen(): sys.stdin.read()
threading.Thread(target=nap).start()
print('ready', flush=True)
listen()";
    for interpreter in interpreters {
        let target = Running::ready(Command::new(interpreter).args(["-c", script]));
        eventually("the main thread reads", || target.process().wchan().is_ok_and(|name| name.contains("pipe")));
        let outcome = rprofctl(&format!("attach {} --off-cpu -d 500ms", target.pid()), &[]).succeeded();
        let stacks = Stacks::of(&outcome.profile(), "");
        stacks.expect(10, &["Thread.run", "nap", "clock_nanosleep"]);
        let json = rprofctl("report --format json", &[outcome.profile().to_str().unwrap()]).succeeded().stdout;
        assert!(["nap", "listen"].iter().all(|name| json.contains(&format!(r#""function": "{name}""#))), "{json}");
    }
}

#[test]
fn python_frames_are_in_samples_and_in_waits() {
    expect_python_frames_among_native_ones(&[DEBIAN_PYTHON.into()]);
    expect_python_frames_in_waits(&[DEBIAN_PYTHON.into()]);
}

mod conda {
    use super::*;

    #[test]
    fn python_frames_are_in_samples_and_in_waits_of_later_releases() {
        let interpreters = CONDA_PYTHONS.map(|release| conda_python_folder(release).join("bin/python3"));
        expect_python_frames_among_native_ones(&interpreters);
        expect_python_frames_in_waits(&interpreters[1..]);
    }
}

#[test]
fn the_chosen_point_of_a_python_program_is_its_output() {
    let script = "import os
null = os.open('/dev/null', os.O_WRONLY)
def answer(): os.write(null, str(sum(n % 7 for n in range(9000))).encode())
print('ready', flush=True)
while True: answer()";
    let target = Running::ready(Command::new(DEBIAN_PYTHON).args(["-c", script]));
    let report = record_until(&target, "", "a point is chosen", |report| !report.causal.progress.is_empty());
    assert_eq!(report.causal.progress[0].name, "write");
}

mod slow {
    use super::*;

    /// Checks that the JVM has printed nothing of its own, and exits as it should.
    #[track_caller]
    fn expect_unharmed(mut target: Running) {
        assert_eq!(target.ask_numbers("").len(), 3);
        assert!(target.finish().success());
        assert_eq!(target.rest(), "");
    }

    #[test]
    fn a_jvm_with_no_flags_is_asked_for_its_names() {
        let target = java("");
        let outcome = sample_stacks(target.pid(), "");
        outcome.stacks().expect(30, &["Stages.first"]);
        assert!(outcome.report().warning("no_frame_pointers").contains("-XX:+PreserveFramePointer"));
        expect_candidates(&target, "--select Stages.first --select second", ["Stages.first", "second"]);
        assert!(!perf_map_of(&target).exists());
        expect_unharmed(target);
    }

    #[test]
    fn another_users_jvm_is_asked_by_that_user_and_by_root() {
        let service = Service::start(&[]);
        let jar = service.public_copy(&compile("runtimes/Stages.java", ""));
        // A JVM keeps its `hsperfdata` only for a user who has a name.
        let nobody = nix::unistd::User::from_name("nobody").unwrap().unwrap().uid.as_raw();
        for caller in [nobody, 0] {
            let mut jvm = as_user(nobody, "java".as_ref());
            let target = Running::ready(jvm.arg("-jar").arg(&jar).current_dir(&service.folder));
            let outcome = service.client(caller, &format!("attach {}", target.pid())).stop_when_sampled();
            outcome.stacks().expect(30, &["Stages.first"]);
            expect_unharmed(target);
        }
    }

    #[test]
    fn a_launched_jvm_with_frame_pointers_has_whole_stacks() {
        let jar = compile("runtimes/Stages.java", "");
        let mut session = Session::start("run -- java -XX:+PreserveFramePointer -jar", &[jar.to_str().unwrap()]);
        await_samples(&session, "Stages.first", 200);
        drop(session.client.child.stdin.take());
        let outcome = session.finish().succeeded();
        outcome.stacks().expect(5, &["JavaCalls::call_helper", "Stages.first"]);
        assert!(!outcome.report().warns("no_frame_pointers"));
    }

    #[test]
    fn a_jvm_that_must_not_be_asked_gets_no_signal() {
        for (flags, options) in [("-XX:+DisableAttachMechanism", ""), ("-XX:-UsePerfData", ""), ("", "--no-jvm-attach")]
        {
            let target = java(flags);
            assert!(sample_stacks(target.pid(), options).report().warning("runtime_unnamed").contains("Java"));
            expect_unharmed(target);
        }
    }
}

mod timing {
    use super::*;

    #[test]
    fn python_threads_that_share_the_gil_both_gain() {
        // The two functions have 71% and 29% of the work, and only one runs at a time.
        let expected = [gain("first", POINT, 50, 27.0..=46.0), gain("Follower.second", POINT, 50, 4.0..=25.0)];
        expect_gains(&python(DEBIAN_PYTHON), &format!("--progress {POINT} --speedups 50"), &expected);
    }
}
