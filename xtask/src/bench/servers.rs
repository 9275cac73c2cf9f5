//! What a recording costs real servers under load while nothing is paused, and what it costs a server that is not being
//! recorded. Each figure is a median of rounds, in which a recorded window lies between two free ones.

use rprofd_tests::{Running, Session, compile, preload::LoadedProgram, sleep};

use super::{heading, median};

const ROUNDS: usize = 7;
const WINDOW_SECONDS: f64 = 0.5;
/// The time that a recording gets to choose its hooks and probe sites.
const WARM_UP_SECONDS: f64 = 1.2;

/// The median slowdown of `program` by a recording of `pids`, and the median of the overheads that were reported.
fn slowdown(program: &LoadedProgram, pids: &str, options: &str, rounds: usize) -> [f64; 2] {
    // The added function is switched off, so the server does only its own work.
    let cost = || program.knob.cost(100, WINDOW_SECONDS);
    let mut before = cost();
    let round = |_| {
        let session = Session::start(&format!("attach {pids} {options} -d 1h"), &[]).begun();
        sleep(WARM_UP_SECONDS);
        let (recorded, reported, after) = (cost(), session.stop().report().causal.overhead, cost());
        [200.0 * recorded / (std::mem::replace(&mut before, after) + after) - 100.0, reported]
    };
    let results: Vec<[f64; 2]> = (0..rounds).map(round).collect();
    [0, 1].map(|figure| median(results.iter().map(|result| result[figure])))
}

fn print_recorded(name: &str, program: &LoadedProgram, points: &[&str]) {
    for point in points {
        let options = format!("--causal --children --progress {point} --select never_called");
        let [measured, reported] = slowdown(program, &program.server_pid(), &options, ROUNDS);
        println!("| {name}, with the point at `{point}` | {measured:.1}% | {reported:.1}% |");
    }
}

pub fn run() {
    heading(&["Server", "Slowdown", "Slowdown in the report"]);
    print_recorded("nginx", &LoadedProgram::nginx(), &["counted"]);
    print_recorded("memcached", &LoadedProgram::memcached(), &["counted"]);
    let redis = LoadedProgram::redis(50);
    print_recorded("redis", &redis, &["counted", "processCommand"]);

    let idle = Running::start(compile("code/costs.c", ""), "");
    for options in ["--sample", "--causal"] {
        let [measured, _] = slowdown(&redis, &idle.pid().to_string(), options, 2 * ROUNDS);
        println!("| redis, while another process is recorded with `{options}` | {measured:.1}% | |");
    }
}
