//! How soon the first experiment starts, and how the daemon's cost grows with code, threads and time.

use std::{fs, process::Command, time::SystemTime};

use procfs::process::MMapPath;
use rprofd_tests::{Report, Running, Service, compile, servers::Server, sh, sleep, workspace};

use super::{cpu_seconds, heading, steal};

/// Each target is recorded several times, because the time to choose a progress point depends on what it is doing.
const RUNS: usize = 3;

struct Cost {
    /// The seconds from the command to the first experiment with a speedup.
    delay: f64,
    cpu: f64,
    megabytes: f64,
    report: Report,
}

fn record(target: &Running, seconds: u32) -> Cost {
    let asked_at = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let service = Service::start(&[]);
    let report = steal::record_for_verdict(target, &format!("-d {seconds}s {}", service.socket_option()));
    Cost {
        delay: report.started - asked_at + report.causal.first_experiment_seconds.unwrap_or(f64::INFINITY),
        cpu: cpu_seconds(&service.daemon),
        megabytes: service.daemon.process().status().unwrap().vmhwm.unwrap() as f64 / 1000.0,
        report,
    }
}

fn row(target: &str, Cost { delay, cpu, megabytes, report }: &Cost) {
    println!("| {target} | {:.0} s | {delay:.2} s | {cpu:.2} s | {megabytes:.0} MB |", report.seconds);
}

/// Starts rustc on a source file that takes it long to optimise.
pub fn compiler(folder: &std::path::Path) -> Running {
    let function = |number: u32| {
        format!(
            "pub fn f{number}(v: &mut Vec<[u8; {number}]>) -> String {{ v.sort(); v.dedup(); format!(\"{{v:?}}\") }}\n"
        )
    };
    fs::write(folder.join("long.rs"), (1..=600).map(function).collect::<String>()).unwrap();
    let rustc = format!("{}/bin/rustc", sh(workspace(), "rustc --print sysroot").trim());
    Running::spawn(
        Command::new(rustc).args(["-O", "-Ccodegen-units=1", "--crate-type=lib", "long.rs"]).current_dir(folder),
    )
}

fn megabytes_of_code(target: &Running) -> u64 {
    let paths = target
        .process()
        .maps()
        .unwrap()
        .into_iter()
        .filter_map(|map| if let MMapPath::Path(path) = map.pathname { Some(path) } else { None });
    let libraries: std::collections::BTreeSet<_> =
        paths.filter(|path| path.to_string_lossy().contains(".so")).collect();
    libraries.iter().map(|path| path.metadata().unwrap().len()).sum::<u64>() / 1_000_000
}

pub fn run() {
    heading(&["Target, with no flag", "Recording", "First experiment after", "Daemon's CPU time", "Daemon's peak RSS"]);
    {
        let redis = Server::redis();
        let _load = redis.redis_benchmark("-t set");
        sleep(0.5);
        (0..RUNS).for_each(|_| row("redis-server", &record(&redis.process, 3)));
    }
    for _ in 0..RUNS {
        let folder = tempfile::tempdir().unwrap();
        let rustc = compiler(folder.path());
        sleep(6.0);
        row(&format!("rustc, with {} MB of libraries", megabytes_of_code(&rustc)), &record(&rustc, 6));
    }
    let crowd = |threads: u32, seconds: u32| {
        let cost = record(&Running::start(compile("processes/crowd.c", ""), &format!("threads {threads}")), seconds);
        row(&format!("{threads} threads"), &cost);
        cost
    };
    let (small, many, long) = (crowd(100, 4), crowd(1000, 4), crowd(100, 40));
    for (what, large) in [("threads", many), ("duration", long)] {
        println!(
            "\nTen times the {what}: {:.1} times the CPU time, {:.2} times the memory.",
            large.cpu / small.cpu,
            large.megabytes / small.megabytes
        );
    }
}
