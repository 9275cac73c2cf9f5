//! Several hosts over mutual TLS.

use std::{collections::BTreeSet, process::Command};

use rprofd_tests::{network::Network, *};

const NOBODY: u32 = 65534;

/// Starts a rank of the job, on the host of the same number.
fn start_rank(network: &Network, number: usize) -> Running {
    let mut command = Command::new("nsenter");
    command.args(["-t", &network.holders[number + 1].pid().to_string(), "-n"]).arg(compile("trace/calls.cpp", ""));
    Running::ready(command.env("OMPI_COMM_WORLD_RANK", number.to_string()).env("JOB", "7"))
}

fn begin(network: &Network, words: &str) -> Session {
    let session = network.client("admin", &format!("{words} --trace t_sealed --overhead-budget 0"));
    eventually("the recording begins", || session.profile().exists());
    session
}

const BOTH: &str = "--host 10.0.0.2 --host 10.0.1.2:7436";

fn counts_by_rank(report: &Report) -> Vec<u64> {
    report
        .trace
        .span("t_sealed")
        .ranks
        .as_ref()
        .unwrap()
        .each
        .iter()
        .map(|rank| rank["count"].as_u64().unwrap())
        .collect()
}

#[test]
fn report_merges_the_files_of_two_hosts() {
    let network = Network::create();
    let mut ranks = [0, 1].map(|number| start_rank(&network, number));
    let sessions = [0, 1].map(|number| begin(&network, &format!("--host 10.0.{number}.2 attach --command calls")));
    ranks[0].ask("sealed 3");
    ranks[1].ask("sealed 4");
    sleep(0.5);
    let outcomes = sessions.map(Session::stop);
    let paths = outcomes.each_ref().map(|outcome| outcome.profile().display().to_string());
    let report = Report::parse(&rprofctl("report --format json", &[&paths[1], &paths[0]]).succeeded().stdout);
    assert_eq!((counts_by_rank(&report), report.processes[1].host.as_deref()), (vec![3, 4], Some("host1")));
    assert!(report.seconds < outcomes.iter().map(|outcome| outcome.report().seconds).sum::<f64>() - 0.4);
}

#[test]
fn a_certificate_has_the_rights_of_its_user_and_an_unknown_one_has_none() {
    let network = Network::create();
    let (of_root, own) = (start_rank(&network, 0), network.services[0].workload(NOBODY, "code/pair.c"));
    let list =
        |who: &str, target: &Running| network.client(who, &format!("--host 10.0.0.2 list {}", target.pid())).finish();
    list("nobody", &of_root).expect_error("belongs to another user");
    network
        .client("nobody", "--host 10.0.0.2 attach --job JOB=7")
        .finish()
        .expect_error("no process that you may profile");
    assert!(list("nobody", &own).succeeded().stdout.contains("slow_side"));
    list("unlisted", &own).expect_error("stands for no user");
    list("foreign", &own).expect_error("rprofd");
    list("none", &own).expect_error("mutual TLS");

    // A generic client is refused without TLS, and with TLS but no certificate.
    let ca = network.folder.path().join("ours.pem");
    for options in [&[][..], &["--ca", ca.to_str().unwrap()]] {
        let mut command = Command::new("nsenter");
        grpc::client(command.args(["-t", &network.holders[0].pid().to_string(), "-n"]));
        let outcome = Session::with(command.args(options).args(["10.0.0.2:7436", "list"])).finish();
        assert!(outcome.status == Some(1) && outcome.stderr.contains("UNAVAILABLE"), "{outcome:?}");
    }
    assert!(network.services[0].log().contains("UnknownIssuer"), "{}", network.services[0].log());
}

mod slow {
    use super::*;

    #[test]
    fn a_host_that_is_lost_keeps_what_it_had_sent() {
        let network = Network::create();
        let mut ranks = [0, 1].map(|number| start_rank(&network, number));
        let session = begin(&network, &format!("{BOTH} attach --command calls"));
        for rank in &mut ranks {
            rank.ask("sealed 100");
        }
        session.until("both have reported", |report| report.trace.spans.iter().any(|span| span.count == 200));
        sh(network.folder.path(), &format!("nsenter -t {} -n ip link set home down", network.holders[2].pid()));
        for rank in &mut ranks {
            rank.ask("sealed 50");
        }
        session.until("the host is given up", |report| report.warns("host_lost"));
        let report = session.stop().report();
        assert!(counts_by_rank(&report) == [150, 100] && report.warning("host_lost").contains("10.0.1.2"));
    }
}

mod timing {
    use super::*;

    #[test]
    fn ranks_on_two_hosts_give_one_profile_on_one_clock() {
        let network = Network::create();
        let mut ranks = [0, 1].map(|number| start_rank(&network, number));
        // The second host starts half a second after the first, so the two recordings' clocks must be aligned.
        let slow = format!(
            "-f -qq -o /dev/null -e trace=bpf -e inject=bpf:delay_exit=500000:when=1 -p {}",
            network.services[1].daemon.pid()
        );
        let _delay = Running::spawn(Command::new("strace").args(slow.split(' ')));
        eventually("strace has attached", || network.services[1].daemon.is_traced());
        let session = begin(&network, &format!("{BOTH} attach --job JOB=7 --sample"));
        for turn in 0..20 {
            ranks[turn % 2].ask(&format!("sealed {}", 1 + turn % 2));
        }
        let outcome = session.stop();
        let report = outcome.report();
        assert_eq!(counts_by_rank(&report), [10, 20]);
        assert_eq!(
            report.processes.iter().filter_map(|process| process.host.as_deref()).collect::<BTreeSet<_>>().len(),
            2
        );
        let ends = "select min(ts) as first from slice where name = 't_sealed' group by track_id";
        assert!(
            perfetto::query(&outcome, &[&format!("select max(first) - min(first) from ({ends})")])[0] < 200_000_000
        );

        network
            .client("admin", &format!("{BOTH} attach --command calls --causal"))
            .finish()
            .expect_error("cannot span hosts");
        assert_eq!(network.client("admin", &format!("{BOTH} run true")).finish().status, Some(2));
    }
}
