//! The share of whole stacks in real programs, and the time that it takes to attach to a managed runtime.

use std::{process::Command, time::Instant};

use rprofd_tests::{
    Running, Session, compile_with_kokkos, rprofctl,
    runtimes::{DEBIAN_PYTHON, NODE_NAMES, java, node, perf_map_of, python},
    servers::{Environment, Server},
    sleep,
};

use super::{heading, scale::compiler};

fn print_whole_stacks(program: &str, target: &Running) {
    sleep(1.0);
    let report = rprofctl(&format!("attach {} --children -d 3s", target.pid()), &[]).succeeded().report();
    let dropped: u64 = report.lost.values().sum();
    println!(
        "| {program} | {} | {dropped} | {:.2}% |",
        report.samples.total,
        report.samples.whole_stacks.unwrap_or(0.0)
    );
}

fn print_for_server(program: &str, server: Server, start_load: impl Fn(&Server) -> Running) {
    let _load = start_load(&server);
    print_whole_stacks(program, &server.process);
}

fn print_attach_time(runtime: &str, target: Running) {
    let (_perf_map, began) = (perf_map_of(&target), Instant::now());
    let session = Session::attach(target.pid(), "");
    println!("| {runtime} | {:.2} s |", began.elapsed().as_secs_f64());
    session.stop();
}

pub fn run() {
    heading(&["Program", "Samples", "Dropped", "Whole stacks"]);
    print_for_server("redis", Server::redis(), |server| server.redis_benchmark("-t set,get"));
    print_for_server("PostgreSQL", Server::postgres(), |server| {
        Running::spawn(&mut server.postgres_client("pgbench -n -T 600 -c 2"))
    });
    print_for_server("nginx", Server::nginx_with(&Environment::new()), |server| server.wrk(16));
    let folder = tempfile::tempdir().unwrap();
    print_whole_stacks("rustc", &compiler(folder.path()));
    let mut hydro = Command::new(compile_with_kokkos("hydro/hydro.cpp", ""));
    print_whole_stacks("hydro", &Running::spawn(hydro.args(["-i", "1000000", "-s", "24"]).env("OMP_NUM_THREADS", "2")));

    heading(&["Runtime", "Recording begins after"]);
    print_attach_time("JVM", java(""));
    print_attach_time("Node", node(NODE_NAMES));
    print_attach_time("CPython", python(DEBIAN_PYTHON));
}
