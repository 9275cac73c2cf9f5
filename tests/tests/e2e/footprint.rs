//! The daemon takes as much memory as a recording needs, and gives it back.

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use procfs::Current;
use rprofd_tests::*;

#[test]
fn a_small_recording_takes_little_memory_and_gives_it_back() {
    let service = Service::start(&[]);
    let targets = [(); 3].map(|()| Running::start(compile("memory/objects.cpp", ""), ""));
    let idle = service.footprint().total();
    let attach = |target: &Running| Session::attach(target.pid(), &format!("--sample {}", service.socket_option()));
    let sessions = targets.each_ref().map(attach);
    // Some maps have an entry for each CPU, and the kernel's symbols take a few megabytes more on some hosts.
    let limit = 22.0 + 0.2 * procfs::CpuInfo::current().unwrap().num_cores() as f64;
    let footprint = service.footprint();
    assert!((footprint.total() - idle) / 3.0 < limit, "{footprint:?}");
    drop(sessions.map(Session::stop));
    eventually("the memory is given back", || service.footprint().total() < idle + 5.0);
}

#[test]
fn the_ring_of_events_grows_while_the_recording_waits_for_its_parser() {
    let (service, target) = (Service::start(&[]), Running::start(compile("names/busy.c", ""), "60"));
    let session = Session::attach(target.pid(), &format!("--sample -F 4000 {}", service.socket_option()));
    let is_parser = |child: &procfs::process::Process| child.stat().unwrap().comm == "rprofd-parser";
    let parser = Pid::from_raw(service.children().into_iter().find(is_parser).unwrap().pid);
    kill(parser, Signal::SIGSTOP).unwrap();
    // The handler is code that the recording has yet to ask the parser about.
    target.signal(Signal::SIGUSR1);
    // The samples of this CPU time take 3 MB.
    let ticks = || target.process().stat().unwrap().utime;
    let enough = ticks() + 3 * procfs::ticks_per_second() / 2;
    eventually("the target has run for 1.5 s", || ticks() >= enough);
    let largest_map = service.map_sizes().into_iter().max().unwrap();
    kill(parser, Signal::SIGCONT).unwrap();
    let outcome = session.stop();
    let report = outcome.report();
    assert!(largest_map >= 16 << 20, "the largest map has {largest_map} bytes");
    assert_eq!((report.lost["ring_full"], report.samples.total > 5000), (0, true));
    outcome.stacks().expect(90, &["work", "outer", "descend", "leaf"]);
}
