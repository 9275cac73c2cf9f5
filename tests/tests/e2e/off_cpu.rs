//! `--off-cpu`: where threads wait, why, and for whom.

use rprofd_tests::{
    off_cpu::{Wait, folder_on_disk, start_causes},
    servers::Server,
    *,
};

const MS: u64 = 1_000_000;

/// Records the workload while it waits ten times for each cause.
fn record_every_cause(options: &str) -> Outcome {
    let folder = folder_on_disk();
    let mut target = start_causes(&folder);
    let session = Session::attach(target.pid(), options);
    target.ask("all");
    session.stop()
}

fn export(outcome: &Outcome, options: &str) -> String {
    sh(outcome.folder.path(), &format!("{} report {options}", binary("rprofctl").display()))
}

fn waker(wait: &Wait) -> [&str; 2] {
    [&wait.waker_kind, &wait.waker].map(|text| text.as_deref().unwrap_or_default())
}

#[test]
fn each_wait_has_its_function_cause_object_and_waker() {
    let folder = folder_on_disk();
    let mut target = start_causes(&folder);
    let session = Session::attach(target.pid(), "--off-cpu");
    let backend = format!("127.0.0.1:{}", target.ask_numbers("all")[1]);
    let outcome = session.stop();
    let Report { off_cpu, lost, samples, .. } = outcome.report();
    let journal = folder.path().canonicalize().unwrap().join("journal").display().to_string();

    for (function, cause, object, ended_by) in [
        ("nap", "sleep", "", ["timer", "timer"]),
        ("look_up", "lock", "", ["thread", "hold_table"]),
        ("consume", "pipe", "", ["thread", "produce"]),
        ("fetch", "socket", &backend, ["process", "causes"]),
        ("fetch", "socket", "backend.socket", ["process", "causes"]),
        ("poll_backend", "poll", &backend, ["process", "causes"]),
        ("commit", "disk", &journal, ["device", "device"]),
        ("touch_cold_page", "page_fault", "", ["device", "device"]),
    ] {
        let matches =
            |wait: &Wait| !wait.idle && wait.object.as_deref().unwrap_or_default() == object && waker(wait) == ended_by;
        assert!(off_cpu.rows(function, cause).any(matches), "no {cause} in {function} for {object}: {off_cpu:#?}");
    }
    let child = off_cpu.wait("run_child", "child");
    assert_eq!((child.syscall.as_deref(), waker(child)[0], &*child.callers[0]), (Some("wait4"), "process", "answer"));
    assert!(off_cpu.wait("nap", "run_queue").total_ns > 0);
    assert!(samples.total == 0 && lost.values().all(|&count| count == 0), "{lost:?}");
    assert!(outcome.stdout.contains("woken by hold_table"), "{}", outcome.stdout);
}

#[test]
fn waits_that_outlast_the_recording_count_and_a_pool_is_idle() {
    let folder = folder_on_disk();
    let target = start_causes(&folder);
    let report = rprofctl(&format!("attach {} --off-cpu -d 200ms", target.pid()), &[]).succeeded().report();
    let (pool, sleeper) = (report.off_cpu.wait("await_job", "lock"), report.off_cpu.wait("long_sleep", "sleep"));
    assert_eq!([pool, sleeper].map(|wait| (wait.count, wait.idle)), [(4, true), (1, false)]);
    assert_eq!((pool.unfinished_ns, sleeper.unfinished_ns), (pool.total_ns, sleeper.total_ns));
    assert!((sleeper.total_ns as f64 / 1e9 / report.seconds - 1.0).abs() < 0.5, "{report:#?}");
    assert_eq!(report.off_cpu.total_ns - report.off_cpu.idle_ns, sleeper.total_ns, "{report:#?}");
}

#[test]
fn a_launched_program_and_its_children_are_followed() {
    let (folder, program) = (folder_on_disk(), compile("waits/causes.c", ""));
    let mut session = Session::start("run --off-cpu --", &[program.to_str().unwrap(), folder.path().to_str().unwrap()]);
    assert_eq!(session.client.line(), "ready");
    session.client.ask("all");
    drop(session.client.child.stdin.take());
    let off_cpu = session.finish().succeeded().report().off_cpu;
    assert_eq!(waker(off_cpu.wait("fetch", "socket")), ["thread", "start_backend"]);
    let request = off_cpu.wait("start_backend", "socket");
    assert!(request.idle && request.peer_is_client, "{request:#?}");
}

#[test]
fn with_samples_the_exports_are_a_wall_clock_profile() {
    let outcome = record_every_cause("--off-cpu --sample");
    let (off_cpu, folded) = (outcome.report().off_cpu, export(&outcome, "--format folded"));
    let sum = |part: &str| -> u64 {
        let lines = folded.lines().filter(|line| line.contains(part));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    };
    assert_eq!((sum("[idle];"), sum(";[disk] ")), (off_cpu.idle_ns, off_cpu.causes["disk"]), "{folded}");
    assert!(sum(";answer;compute ") > 0 && sum(";answer;nap;") >= off_cpu.wait("nap", "sleep").total_ns, "{folded}");

    let pprof = "GOCACHE=$PWD/cache go tool pprof -top -unit=ns -nodefraction=0 -tagfocus=waker=hold_table wall.pb.gz";
    let top = export(&outcome, &format!("--format pprof -o wall.pb.gz; {pprof}"));
    let lock = top.lines().find(|line| line.ends_with(" [lock]")).unwrap_or_else(|| panic!("{top}"));
    assert!(lock.trim().starts_with(&format!("{}ns ", off_cpu.wait("look_up", "lock").total_ns)), "{top}");

    let page = export(&outcome, "--format html");
    assert!(page.contains("id=\"waits\"") && page.contains("woken by hold_table") && page.contains("[lock]"));
}

#[test]
fn perfetto_shows_each_wake_up_as_a_flow() {
    let outcome = record_every_cause("--off-cpu");
    let off_cpu = outcome.report().off_cpu;
    let (lock, naps) = (off_cpu.wait("look_up", "lock"), off_cpu.wait("nap", "sleep"));
    let queries = [
        "select count(*), sum(dur) from slice where name = 'sleep in nap'",
        "select count(*) from flow join slice on slice.id = slice_out where name = 'wake-up by hold_table'",
        "select count(*) from stats where severity = 'error' and value > 0",
    ];
    assert_eq!(perfetto::query(&outcome, &queries), [naps.count, naps.total_ns, lock.count, 0]);
}

#[test]
fn compare_shows_a_wait_that_is_gone() {
    let [before, after] = ["naps 5 20000", "naps 0 0"].map(|command| {
        let folder = folder_on_disk();
        let mut target = start_causes(&folder);
        let session = Session::attach(target.pid(), "--off-cpu");
        target.ask(command);
        session.stop()
    });
    let profiles = [&before, &after].map(|outcome| outcome.profile().display().to_string());
    let json = rprofctl("compare --format json", &[&profiles[0], &profiles[1]]).succeeded().stdout;
    let comparison: serde_json::Value = serde_json::from_str(&json).unwrap();
    let nap = comparison["parts"].as_array().unwrap().iter().find(|part| part["name"] == "nap (sleep)");
    assert_eq!(
        nap.map(|part| (part["kind"].as_str(), part["after_ns"].as_f64())),
        Some((Some("wait"), Some(0.0))),
        "{json}"
    );
}

#[test]
fn the_pauses_of_causal_experiments_are_no_waits() {
    let target = Running::start(compile("code/pair.c", ""), "");
    let session = Session::causal(target.pid(), "--off-cpu");
    session.until("threads have been paused", |report| report.causal.pauses > 10);
    let report = session.stop().report();
    assert!(report.warns("waits_include_pauses") && !report.off_cpu.waits.is_empty(), "{report:#?}");
    // A pause is a stop outside any syscall.
    assert!(!report.off_cpu.causes.contains_key("other"), "{:#?}", report.off_cpu);
}

#[test]
fn waits_outside_the_between_interval_are_left_out() {
    let off_cpu = record_every_cause("--off-cpu --between nap..look_up").report().off_cpu;
    assert!(off_cpu.time_in("nap") > 0 && off_cpu.time_in("fetch") == 0, "{off_cpu:#?}");
}

#[test]
fn the_waits_of_many_switches_are_all_counted() {
    let folder = folder_on_disk();
    let mut target = start_causes(&folder);
    let session = Session::attach(target.pid(), "--off-cpu");
    target.ask("handoffs 20000");
    let Report { off_cpu, lost, .. } = session.stop().report();
    // In each round trip, each thread leaves the CPU to the other, whether it blocks or is preempted.
    for function in ["hand_over", "hand_back"] {
        let count: u64 = off_cpu.rows(function, "run_queue").map(|wait| wait.count).sum();
        assert!(count >= 19_999, "{off_cpu:#?}");
    }
    assert!(off_cpu.off_timeline > 0 && lost.values().all(|&count| count == 0), "{lost:?}");
}

#[test]
fn a_server_that_waits_for_its_clients_is_idle() {
    let redis = Server::redis();
    let _load = redis.redis_benchmark("-t set -c 1");
    let session = Session::attach(redis.process.pid(), "--off-cpu");
    let is_for_client = |wait: &Wait| wait.cause == "poll" && wait.waker.as_deref() == Some("redis-benchmark");
    let report = session.until("a client has woken redis", |report| report.off_cpu.waits.iter().any(is_for_client));
    let wait = report.off_cpu.waits.iter().filter(|wait| is_for_client(wait)).max_by_key(|wait| wait.count).unwrap();
    assert!(wait.idle && wait.peer_is_client, "{wait:#?}");
    assert_eq!(wait.object, Some(format!("127.0.0.1:{}", redis.port)));
}

mod slow {
    use super::*;

    /// PostgreSQL waits for both in the same function and the same syscall.
    #[test]
    fn postgres_is_held_up_by_row_locks_and_idle_for_its_clients() {
        let postgres = Server::postgres();
        let _load = Running::spawn(&mut postgres.postgres_client("pgbench -n -c 4 -T 600"));
        let session = Session::attach(postgres.process.pid(), "--off-cpu --children");
        session.until("both waits are told apart", |report| {
            let has = |name: &str, idle: bool| {
                let matches = |wait: &Wait| waker(wait)[1] == name && wait.idle == idle && wait.count > 100;
                report.off_cpu.rows("WaitEventSetWait", "poll").any(matches)
            };
            has("ProcLockWakeup", false) && has("pgbench", true)
        });
    }
}

mod timing {
    use super::*;

    #[test]
    fn known_sleeps_add_up_within_two_percent() {
        let folder = folder_on_disk();
        let mut target = start_causes(&folder);
        let session = Session::attach(target.pid(), "--off-cpu");
        let elapsed_ns = target.ask_numbers("naps 50 10000")[0];
        let off_cpu = session.stop().report().off_cpu;
        let naps = off_cpu.wait("nap", "sleep");
        assert!((off_cpu.time_in("nap") as f64 / elapsed_ns - 1.0).abs() < 0.02, "{elapsed_ns} ns: {off_cpu:#?}");
        assert!(naps.count == 50 && (98 * MS / 10..11 * MS).contains(&naps.p50_ns), "{naps:#?}");
    }
}
