//! What memory sampling resolves and what it costs, beside perf. Each slowdown is a median of alternating rounds.

use std::{process::Command, time::Instant};

use nix::sys::signal::Signal;
use rprofd_tests::{Running, Service, Session, compile, memory::mitos_rows, rprofctl, sleep};

use super::{heading, median, peak_megabytes};

const TIMER: &str = "--memory --memory-source timer";
const ROUNDS: usize = 25;

fn product(arguments: &str) -> Running {
    Running::start(compile("memory/product.c", "-fopenmp"), arguments)
}

fn resolution() {
    let launched =
        rprofctl(&format!("run {TIMER} -- {} 1024 3", compile("memory/product.c", "-fopenmp").display()), &[]);
    let attach = |target: Running| rprofctl(&format!("attach {} {TIMER} -d 5s", target.pid()), &[]);
    let cases = [
        ("launched", launched),
        ("attached to", attach(product("1024 0"))),
        ("with the stride fixed", attach(product("1024 0 transposed"))),
    ];
    for (title, outcome) in cases {
        let memory = outcome.report().memory;
        let is_inside = |row: &&std::collections::BTreeMap<String, String>| {
            ["a", "b", "c"].contains(&&*row["variable"]) && row["xidx"].parse::<u64>().unwrap() < 1 << 20
        };
        let rows = mitos_rows(&outcome);
        let outside = rows.iter().filter(|row| row["source"] == "product.c" && !is_inside(row)).count();
        let (resolved, first) =
            (100.0 - 100.0 * memory.unresolved as f64 / memory.samples as f64, &memory.objects[0].name);
        let (share, of_accesses) = (100.0 * memory.share(first), 100.0 * memory.resolved_share_of_accesses());
        println!(
            "| The product, {title} | {resolved:.0}% resolved, and {of_accesses:.0}% of the accesses; first `{first}` with {share:.0}%; {outside} addresses outside the matrices |"
        );
    }
}

fn slowdown() {
    let mut target = product("400 0");
    let pid = target.pid();
    let mut time = || {
        target.skip_waiting_lines();
        let began = Instant::now();
        for _ in 0..20 {
            target.line();
        }
        began.elapsed().as_secs_f64()
    };
    let rounds = [(); ROUNDS].map(|()| {
        let (before, session) = (time(), Session::attach(pid, TIMER));
        // After two seconds the daemon has read the debug info.
        sleep(2.0);
        let (ours, _, between) = (time(), session.stop(), time());
        let words = format!("record -q -e task-clock -c 1000000 -o /dev/null -p {pid}");
        let mut perf = Running::spawn(Command::new("perf").args(words.split(' ')));
        sleep(0.5);
        let theirs = time();
        perf.signal(Signal::SIGINT);
        perf.finish();
        [200.0 * ours / (before + between) - 100.0, 200.0 * theirs / (between + time()) - 100.0]
    });
    let [ours, theirs] = [0, 1].map(|column| median(rounds.map(|round| round[column])));
    println!("| Slowdown of the product | {ours:.1}%; under `perf record` at the same rate, {theirs:.1}% |");
}

fn allocations() {
    let mut target = Running::start(compile("memory/objects.cpp", ""), "");
    let percent = median([(); 7].map(|()| {
        let (free, session) = (target.ask_numbers("churn")[1], Session::attach(target.pid(), TIMER));
        let (tracked, _) = (target.ask_numbers("churn")[1], session.stop());
        200.0 * tracked / (free + target.ask_numbers("churn")[1]) - 100.0
    }));
    println!("| Slowdown of 200 million calls each of malloc and free, and nothing else | {percent:.1}% |");
}

fn growth() {
    let (service, target) = (Service::start(&[]), product("1024 0"));
    let session = Session::attach(target.pid(), &format!("{TIMER} {}", service.socket_option()));
    let [[daemon, client], [later_daemon, later_client]] = [4.0, 36.0].map(|seconds| {
        sleep(seconds);
        [&service.daemon, &session.client].map(peak_megabytes)
    });
    println!(
        "| Peak memory after 4 s and after 40 s | daemon {daemon} and {later_daemon} MB; client {client} and {later_client} MB |"
    );
}

pub fn run() {
    heading(&["What", "Measured"]);
    resolution();
    slowdown();
    allocations();
    growth();
}
