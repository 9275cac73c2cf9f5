//! The API, driven by the Python package and by a generic gRPC client.

use std::{fs, os::unix::fs::symlink, process::Command};

use rprofd_tests::*;

/// Runs the generic gRPC client against `service`, with a deadline for the call.
fn generic_client(service: &Service, timeout_seconds: f64, arguments: &[&str]) -> Outcome {
    let mut command = Command::new("env");
    grpc::client(&mut command).args(["--timeout", &timeout_seconds.to_string()]);
    Session::with(command.arg(format!("unix:{}", service.socket().display())).args(arguments)).finish()
}

mod slow {
    use super::*;

    #[test]
    fn the_first_lines_of_the_api_page_install_the_python_package_and_it_works() {
        let page = fs::read_to_string(workspace().join("docs/api.md")).unwrap();
        let script = page.split("```sh\n").nth(1).unwrap().split("```").next().unwrap();
        assert_eq!(script.lines().count(), 10);
        let checkout = tempfile::tempdir().unwrap();
        let checkout = checkout.path();
        fs::create_dir(checkout.join("target")).unwrap();
        symlink(target_folder().join("release"), checkout.join("target/release")).unwrap();
        for name in ["proto", "workloads"] {
            symlink(workspace().join(name), checkout.join(name)).unwrap();
        }
        // Everything is built by now, and this test runs as root.
        let script = script.replace("cargo xtask build", "true").replace("sudo ", "");
        let printed = sh(checkout, &format!("unset PYTHONPATH\n{script}"));
        let report = Report::of(&checkout.join("pair.rprof"));
        assert!(printed.contains("point: \"round\"") && printed.contains(" experiments"), "{printed}");
        assert!(report.causal.curves.iter().any(|curve| curve.code == "slow_core"), "{report:#?}");

        let (service, target) = (Service::start(&[]), Running::start(compile("code/pair.c", ""), ""));
        let mut command = Command::new("env");
        command.arg(format!("RPROFD_SOCKET={}", service.socket().display())).env_remove("PYTHONPATH");
        command.arg(checkout.join("target/venv/bin/python")).arg(workspace().join("tests/src/python_client.py"));
        command.arg(target.pid().to_string()).arg(workspace().join("tests/profiles/version-1.rprof"));
        Session::with(&mut command).finish().succeeded();
    }

    #[test]
    fn a_generic_client_finds_the_services_by_reflection_and_gets_proper_statuses() {
        let (service, target) = (Service::start(&[]), Running::start(compile("code/pair.c", ""), ""));
        let call =
            |method: &str, json: &str| generic_client(&service, 60.0, &[&format!("rprofd.v1.Profiler/{method}"), json]);
        assert!(generic_client(&service, 60.0, &["list"]).succeeded().stdout.contains("rprofd.v1.Profiler"));
        assert!(
            generic_client(&service, 60.0, &["grpc.health.v1.Health/Check"]).succeeded().stdout.contains("\"SERVING\"")
        );

        call("Detach", &format!(r#"{{"pids": [{}], "causal": {{"scripted": true}}}}"#, target.pid())).succeeded();
        assert!(call("Candidates", r#"{"recording": 1}"#).succeeded().stdout.contains("slow_core"));
        let experiment = |seconds: f64| {
            format!(r#"{{"recording": 1, "code": "slow_core", "speedup": 50, "duration_ns": {}}}"#, seconds * 1e9)
        };
        let late = generic_client(&service, 0.7, &["rprofd.v1.Profiler/Experiment", &experiment(600.0)]);
        assert!(late.stderr.contains("DEADLINE_EXCEEDED") || late.stderr.contains("CANCELLED"), "{late:?}");
        // This experiment would have to wait ten minutes if the last one had not been cancelled.
        let next = call("Experiment", &experiment(2.0));
        assert!(next.succeeded().stdout.contains("\"point\": \"round\""));

        for (method, json, code) in [
            ("Experiment", r#"{"recording": 1, "code": "slow_core"}"#, "INVALID_ARGUMENT"),
            ("Candidates", r#"{"recording": 7}"#, "NOT_FOUND"),
            ("Record", r#"{"pids": [4194304], "sample": {}}"#, "NOT_FOUND"),
            ("Remove", r#"{"recording": 1}"#, "FAILED_PRECONDITION"),
        ] {
            assert!(call(method, json).stderr.contains(code), "{method}");
        }
        call("Stop", r#"{"recording": 1}"#).succeeded();
        eventually("the target is released", || !target.is_traced());
    }
}

mod timing {
    use super::*;

    #[test]
    fn the_python_example_finds_where_a_gain_levels_off() {
        let (service, target) = (Service::start(&[]), Running::start(compile("code/pair.c", ""), ""));
        // The package is put together without pip, which takes long.
        let package = tempfile::tempdir().unwrap();
        let (sources, generated) = (workspace().join("proto/python"), tools::generated());
        sh(package.path(), &format!("cp -r '{}/rprofd' '{}/rprofd' .", sources.display(), generated.display()));
        let path = std::env::join_paths([package.path(), &tools::python_folder()]).unwrap();
        let example = |words: &str| {
            let mut command = Command::new("python3");
            command.arg(workspace().join("proto/examples/level_off.py")).env("PYTHONPATH", &path);
            Session::with(command.args(format!("{} {} {words}", service.socket_option(), target.pid()).split(' ')))
                .finish()
        };
        // The slow side has twice the work of the other.
        let output = example("slow_side --seconds 1.5").succeeded().stdout;
        let knee =
            output.split_once("levels off at about ").and_then(|(_, rest)| rest.split('%').next()?.parse::<u32>().ok());
        assert!(knee.is_some_and(|knee| (18..=85).contains(&knee)) && output.lines().count() == 6, "{output}");
        example("slow_sied").expect_error("NOT_FOUND: `slow_sied` is no candidate");
        assert!(!target.is_traced());
    }
}
