//! The memory that the daemon takes for recordings of a small target, and what it keeps afterwards.

use rprofd_tests::{Running, Service, Session, compile, footprint::Footprint, sleep};

use super::heading;

const SMALL_TARGET: &str = "code/pair.c";
const MANY: usize = 20;

fn row(what: &str, footprint: Footprint) {
    let Footprint { daemon, children, maps } = footprint;
    println!("| {what} | {daemon:.1} MB | {children:.1} MB | {maps:.1} MB | {:.1} MB |", footprint.total());
}

pub fn run() {
    heading(&["Recording", "Daemon's heap", "Parsers and watchdogs", "eBPF maps", "In all"]);
    let service = Service::start(&[]);
    let attach = |target: &Running, options: &str| {
        Session::attach(target.pid(), &format!("{options} {}", service.socket_option()))
    };
    row("None yet", service.footprint());
    for options in ["--sample", "--causal", "--off-cpu", "--trace slow_side", "--memory"] {
        let target = Running::start(compile(SMALL_TARGET, ""), "");
        let session = attach(&target, options);
        sleep(2.0);
        row(&format!("`{options}`"), service.footprint());
        session.stop();
    }
    let idle_targets = [(); MANY].map(|()| Running::start(compile("memory/objects.cpp", ""), ""));
    let sessions = idle_targets.each_ref().map(|target| attach(target, "--sample"));
    row(&format!("{MANY} with `--sample` at once"), service.footprint());
    drop(sessions.map(Session::stop));
    sleep(0.5);
    row("None any more", service.footprint());
}
