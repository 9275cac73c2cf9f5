//! Debian's own builds of real programs, under their usual loads.

use std::{process::Command, time::Instant};

use rprofd_tests::{servers::Server, *};

/// Whether the report ranks several candidates, and the best of them shows a gain.
fn has_ranking(report: &Report) -> bool {
    report.causal.curves.len() >= 3 && report.best().verdict == "gain"
}

/// Waits until the profile has all the visits of a target that has gone idle, and returns their number.
fn final_visits(session: &Session) -> u64 {
    // Visits reach the profile in activity records. An experiment that the idleness has stalled delays those.
    let before = Report::of(&session.profile()).causal.sampled_seconds;
    let first =
        session.until("activity is reported", |report| report.causal.sampled_seconds > before).causal.sampled_seconds;
    session.until("activity is reported again", |report| report.causal.sampled_seconds > first).causal.progress[0]
        .visits
}

/// Records with no flag while the load changes, and checks that the chosen point is visited as often for each unit of
/// the program's own `work` count under the second load as under the first.
#[track_caller]
fn expect_a_point_that_tracks(
    server: &Server,
    options: &str,
    work: impl Fn() -> f64,
    loads: [&dyn Fn() -> Running; 2],
) {
    let first = loads[0]();
    sleep(0.7);
    let session = Session::causal(server.process.pid(), options);
    session.until("experiments are under way", |report| report.causal.experiments > 10);
    // With no load, both counts stand still long enough to be read together.
    let counts_after = |mut load: Running| {
        assert!(load.child.try_wait().unwrap().is_none(), "the load generator failed");
        drop(load);
        (final_visits(&session) as f64, work())
    };
    let mut before = counts_after(first);
    let ratios = loads.map(|load| {
        let load = load();
        sleep(1.0);
        let after = counts_after(load);
        let ratio = (after.0 - before.0) / (after.1 - before.1);
        before = after;
        ratio
    });
    let _load = loads[0]();
    session.until("a gain is found", has_ranking);
    let report = session.stop().report();
    assert!(
        report.causal.progress[0].chosen && (0.9..=1.1).contains(&(ratios[0] / ratios[1])),
        "{ratios:?} {:#?}",
        report.causal.progress
    );
}

mod timing {
    use super::*;

    #[test]
    fn redis_at_process_command() {
        let server = Server::redis();
        let mut load = server.redis_benchmark("-t set -r 10000");
        let (before, began) = (server.redis_info("total_commands_processed"), Instant::now());
        let session = Session::causal(server.process.pid(), "--progress processCommand");
        session.until("a gain is found", |report| report.seconds > 3.0 && has_ranking(report));
        let report = session.stop().report();
        let rate = (server.redis_info("total_commands_processed") - before) / began.elapsed().as_secs_f64();

        assert!((0.7..=1.3).contains(&(report.point("processCommand").per_second / rate)), "{rate} {report:#?}");
        assert!(load.child.try_wait().unwrap().is_none() && server.redis_info("total_error_replies") == 0.0);
    }

    #[test]
    fn redis_with_no_flag() {
        let server = Server::redis();
        let loads: [&dyn Fn() -> Running; 2] =
            [&|| server.redis_benchmark("-t set"), &|| server.redis_benchmark("-t get -P 8 -c 4")];
        expect_a_point_that_tracks(&server, "", || server.redis_info("total_commands_processed"), loads);
        assert_eq!(server.redis_info("total_error_replies"), 0.0);
    }

    #[test]
    fn memcached_with_no_flag() {
        let server = Server::memcached();
        let address = format!("127.0.0.1:{}", server.port);
        let load = |options: &str| {
            Running::spawn(Command::new("memcaslap").args(["-s", &address, "-T", "1"]).args(options.split(' ')))
        };
        let requests = || {
            server.number(&format!(
                "memcstat --servers={address} | awk '/cmd_(get|set):/ {{ sum += $2 }} END {{ print sum }}'"
            ))
        };
        expect_a_point_that_tracks(&server, "", requests, [&|| load("-c 16 -t 600s"), &|| load("-c 2 -t 600s")]);

        let mut checked = load("-c 4 -t 2s -v 1");
        record_causal(&server.process, "-d 1500ms");
        assert!(checked.rest().contains("verify_failed: 0"));
    }

    #[test]
    fn postgresql_with_no_flag_is_measured_at_its_own_probe() {
        let server = Server::postgres();
        let ask = |query: &str| {
            let output = server.postgres_client("psql -Atc").arg(query).output().unwrap();
            String::from_utf8(output.stdout).unwrap().trim().parse::<f64>().unwrap()
        };
        let load = |clients: &str| Running::spawn(server.postgres_client("pgbench -n -T 600 -c").arg(clients));
        expect_a_point_that_tracks(
            &server,
            "--children",
            || ask("select count(*) from pgbench_history"),
            [&|| load("1"), &|| load("3")],
        );

        let _load = load("2");
        let point = "usdt:postgresql:transaction__commit";
        let report = record_until(&server.process, "--children", "visits are counted", |report| {
            !report.causal.curves.is_empty() && report.causal.progress[0].visits > 100
        });
        assert!(report.point(point).chosen);
        assert_eq!(
            ask("select (select sum(abalance) from pgbench_accounts) - (select sum(delta) from pgbench_history)"),
            0.0
        );
    }

    #[test]
    fn pigz_through_run() {
        let folder = tempfile::tempdir().unwrap();
        sh(folder.path(), "seq 25000000 > numbers; cp numbers original");
        let outcome =
            rprofctl("run --causal -- pigz -9 -p 2", &[folder.path().join("numbers").to_str().unwrap()]).succeeded();
        sh(folder.path(), "pigz -dc numbers.gz | cmp - original");
        let report = outcome.report();
        assert!(
            report.causal.progress[0].chosen
                && report.best().verdict == "gain"
                && report.best().module.starts_with("libz"),
            "{report:#?}"
        );
    }
}
