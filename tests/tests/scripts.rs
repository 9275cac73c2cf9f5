//! The API, driven by Python and by grpcurl.

use std::process::Command;

use rprofd_tests::*;

fn grpcurl(service: &Service, options: &[&str], words: &str) -> Outcome {
    let mut command = Command::new(tools::grpcurl());
    command.args(["-plaintext", "-emit-defaults"]).args(options).arg(format!("unix://{}", service.socket().display()));
    Session::with(command.args(words.split(' '))).finish()
}

#[test]
fn the_python_example_finds_where_a_gain_levels_off() {
    let (service, target) = (Service::start(&[]), Running::start(compile("code/pair.c", ""), ""));
    let example = |words: &str| {
        let mut command = Command::new("python3");
        command.arg(workspace().join("proto/examples/level_off.py")).env("PYTHONPATH", tools::python_path());
        Session::with(command.args(format!("{} {} {words}", service.option(), target.pid()).split(' '))).finish()
    };
    // The slow side has twice the work of the other.
    let output = example("slow_side --seconds 1.5").succeeded().stdout;
    let knee =
        output.split_once("levels off at about ").and_then(|(_, rest)| rest.split('%').next()?.parse::<u32>().ok());
    let width = |line: &str| {
        let (low, high) = line.split_once('(')?.1.strip_suffix(')')?.split_once(" to ")?;
        Some(high.parse::<f64>().ok()? - low.parse::<f64>().ok()?)
    };
    // On a noisy host a gain can fall short of the level by chance.
    let highest = if output.lines().filter_map(width).all(|width| width < 16.0) { 85 } else { 100 };
    assert!(knee.is_some_and(|knee| (18..=highest).contains(&knee)) && output.lines().count() == 6, "{output}");
    example("slow_sied").refused("NOT_FOUND: `slow_sied` is no candidate");
    assert!(!target.is_traced());
}

#[test]
fn grpcurl_finds_the_services_and_gets_proper_statuses() {
    let (service, target) = (Service::start(&[]), Running::start(compile("code/pair.c", ""), ""));
    let call = |method: &str, json: &str| grpcurl(&service, &["-d", json], &format!("rprofd.v1.Profiler/{method}"));
    assert!(grpcurl(&service, &[], "list").succeeded().stdout.contains("rprofd.v1.Profiler"));
    assert!(grpcurl(&service, &[], "grpc.health.v1.Health/Check").succeeded().stdout.contains("\"SERVING\""));

    call("Detach", &format!(r#"{{"pids": [{}], "causal": {{"scripted": true}}}}"#, target.pid())).succeeded();
    assert!(call("Candidates", r#"{"recording": 1}"#).succeeded().stdout.contains("slow_core"));
    let experiment = |seconds: f64| {
        format!(r#"{{"recording": 1, "code": "slow_core", "speedup": 50, "duration_ns": {}}}"#, seconds * 1e9)
    };
    let late = grpcurl(&service, &["-max-time", "0.7", "-d", &experiment(600.0)], "rprofd.v1.Profiler/Experiment");
    assert!(late.stderr.contains("DeadlineExceeded") || late.stderr.contains("Canceled"), "{late:?}");
    // It would have to wait ten minutes if the last had not been cancelled.
    let next = grpcurl(&service, &["-max-time", "20", "-d", &experiment(0.5)], "rprofd.v1.Profiler/Experiment");
    assert!(next.succeeded().stdout.contains("\"point\": \"round\""));

    for (method, json, code) in [
        ("Experiment", r#"{"recording": 1, "code": "slow_core"}"#, "InvalidArgument"),
        ("Candidates", r#"{"recording": 7}"#, "NotFound"),
        ("Record", r#"{"pids": [4194304], "sample": {}}"#, "NotFound"),
        ("Remove", r#"{"recording": 1}"#, "FailedPrecondition"),
    ] {
        assert!(call(method, json).stderr.contains(code), "{method}");
    }
    call("Stop", r#"{"recording": 1}"#).succeeded();
    eventually("it is let go", || !target.is_traced());
}
