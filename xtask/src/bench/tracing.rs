//! What tracing costs. Each figure is a median of alternating runs.

use std::{process::Command, time::Instant};

use nix::sys::signal::Signal;
use rprofd_tests::{Running, Service, Session, compile, compile_with_kokkos, eventually, rprofctl};

use super::{heading, median, peak_megabytes};

const SOURCE: &str = "trace/calls.cpp";
const ROUNDS: usize = 7;

fn traced_call(kind: &str, function: &str, title: &str) {
    let program = compile(SOURCE, "");
    let mut target = Running::start(&program, "");
    let (pid, place) = (target.pid(), format!("{}:{function}", program.display()));
    let mut time = || median([(); 3].map(|()| target.ask_numbers(&format!("{kind} 30000"))[1]));
    let script = format!(
        "uprobe:{place} /pid == {pid}/ {{ @start[tid] = nsecs; }}
         uretprobe:{place} /pid == {pid}/ {{ @calls = count(); @ns = sum(nsecs - @start[tid]); }}
         interval:ms:100 /!@said/ {{ @said = 1; printf(\"ready\\n\"); }}"
    );
    let rounds = [(); ROUNDS].map(|()| {
        let (free, session) = (time(), Session::attach(pid, &format!("--trace {function} --overhead-budget 0")));
        let ours = time() - free;
        assert_eq!(session.stop().report().trace.span(function).count, 90_000);
        let mut peer =
            Running::ready(Command::new("bpftrace").args(["-q", "-B", "line", "-p", &pid.to_string(), "-e", &script]));
        let theirs = time() - free;
        peer.signal(Signal::SIGINT);
        assert!(peer.rest().contains("@calls: 90000"), "bpftrace missed calls");
        [ours, theirs, ours / theirs]
    });
    let [ours, theirs, ratio] = [0, 1, 2].map(|column| median(rounds.map(|round| round[column])));
    println!("| {title} | {ours:.0} ns; {ratio:.2} times bpftrace's {theirs:.0} ns |");
}

/// The percentage by which `options` slow the cycles of a running `hydro`, from the start of the recording.
fn hydro_slowdown(options: &str, cycles: usize, rounds: usize) -> f64 {
    let mut command = Command::new(compile_with_kokkos("hydro/hydro.cpp", ""));
    let mut target = Running::spawn(command.args(["-i", "100000000", "-p"]).env("OMP_NUM_THREADS", "1"));
    let pid = target.pid();
    let mut time = || {
        target.skip_waiting_lines();
        let began = Instant::now();
        (0..cycles).for_each(|_| assert!(target.line().starts_with("cycle")));
        began.elapsed().as_secs_f64()
    };
    median((0..rounds).map(|_| {
        let (before, session) = (time(), Session::attach(pid, options));
        let (traced, _) = (time(), session.stop());
        200.0 * traced / (before + time()) - 100.0
    }))
}

/// How much `--kokkos` slows kernels of each length that run back to back.
pub fn kokkos() {
    heading(&["Kernel", "Slowdown by `--kokkos`", "Added to each kernel"]);
    let mut target = Running::start(compile_with_kokkos("kokkos/kernels.cpp", ""), "");
    let pid = target.pid();
    for (microseconds, count) in [(1, 100_000), (100, 1000)] {
        let mut time = || median([(); 3].map(|()| target.ask_numbers(&format!("kernels {count} {microseconds}"))[0]));
        let rounds = [(); ROUNDS].map(|()| {
            let (before, session) = (time(), Session::attach(pid, "--kokkos"));
            let recorded = time();
            assert_eq!(session.stop().report().trace.span("timed").count, 3 * count);
            [(before + time()) / 2.0, recorded].map(|ns| ns / count as f64)
        });
        let free = median(rounds.map(|[free, _]| free));
        let added = median(rounds.map(|[free, recorded]| recorded - free));
        println!("| {:.1} us | {:.1}% | {added:.0} ns |", free / 1000.0, 100.0 * added / free);
    }
}

fn budget() {
    let mut target = Running::start(compile(SOURCE, ""), "");
    let hot = median([(); ROUNDS].map(|()| {
        let (free, session) = (target.ask_numbers("mixed 3000")[1], Session::attach(target.pid(), "--trace *"));
        let (traced, _) = (target.ask_numbers("mixed 3000")[1], session.stop());
        100.0 * traced / free - 100.0
    }));
    println!("| Slowdown by `--trace '*'` over 3 s, at a million calls a second | {hot:.1}% |");
    println!(
        "| Slowdown of `hydro` by `--trace '*' --loops` over 1,500 cycles | {:.1}% |",
        hydro_slowdown("--trace * --loops", 1500, 15)
    );
}

fn attach_time() {
    let target = Running::start(compile("trace/many.c", ""), "");
    let seconds = median([(); ROUNDS].map(|()| {
        let began = Instant::now();
        rprofctl(&format!("attach {} --trace f_* -d 1ms", target.pid()), &[]).succeeded();
        eventually("the probes are gone", || !target.has_probes());
        began.elapsed().as_secs_f64()
    }));
    println!("| Attach to 1,000 functions and detach, with the start of the daemon | {seconds:.2} s |");
}

fn memory() {
    let (service, mut target) = (Service::start(&[]), Running::start(compile(SOURCE, ""), ""));
    let session =
        Session::attach(target.pid(), &format!("--trace t_sealed --overhead-budget 0 {}", service.socket_option()));
    let peaks = [1_000_000, 4_000_000].map(|calls| {
        target.ask(&format!("sealed {calls}"));
        [&service.daemon, &session.client].map(peak_megabytes)
    });
    let report = session.stop().report();
    let ([[daemon, client], [later_daemon, later_client]], lost) = (peaks, report.lost["ring_full"]);
    println!(
        "| Peak memory after 2 and after 10 million events | daemon {daemon} and {later_daemon} MB; client {client} and {later_client} MB; {lost} events lost |"
    );
}

pub fn run() {
    heading(&["What", "Measured"]);
    traced_call("sealed", "t_sealed", "A traced call of a function with no branch");
    traced_call("open", "t_open", "A traced call of a function with a branch and a call");
    println!("| Slowdown of `hydro` by `--kokkos` | {:.1}% |", hydro_slowdown("--kokkos", 100, 101));
    budget();
    attach_time();
    memory();
}
