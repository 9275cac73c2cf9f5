//! What `--off-cpu` costs and how exact its times are, beside the same job in bpftrace.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpStream,
    process::{Command, Stdio},
    sync::mpsc::{self, RecvTimeoutError::Timeout},
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use rprofd_tests::{
    Running, Service, Session,
    off_cpu::{folder_on_disk, start_causes},
    servers::Server,
    sleep,
};

use super::{heading, median, peak_megabytes};

const SWITCH_ROUNDS: usize = 3;
const REDIS_ROUNDS: usize = 11;
const REDIS_WINDOW_SECONDS: f64 = 0.4;
/// Longer than bpftrace takes to print its sums, which a second signal would cut short.
const SIGNAL_INTERVAL: Duration = Duration::from_secs(3);

/// bpftrace, summing the off-CPU time of one process by stack and waker. It walks stacks by frame pointers, and finds
/// neither causes nor files.
struct Bpftrace(Running);

impl Bpftrace {
    fn attach(pid: u32) -> Self {
        let script = format!(
            "tracepoint:sched:sched_switch /pid == {pid}/ {{ @since[tid] = nsecs; @stack[tid] = ustack; }}
             tracepoint:sched:sched_waking /@since[(uint64)args->pid]/ {{
                 @waker[(uint64)args->pid] = pid;
                 if (pid == {pid}) {{ @waker_stack[(uint64)args->pid] = ustack; }}
             }}
             tracepoint:sched:sched_switch /@since[(uint64)args->next_pid]/ {{
                 $tid = (uint64)args->next_pid;
                 @ns[$tid, @stack[$tid], @waker[$tid], @waker_stack[$tid]] = sum(nsecs - @since[$tid]);
                 @since[$tid] = 0;
             }}
             interval:ms:20 /!@said/ {{ @said = 1; printf(\"ready\\n\"); }}"
        );
        // bpftrace needs tracefs, which is mounted for it alone if the host has none.
        let with_tracefs =
            "mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing; exec \"$@\"";
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-c", with_tracefs, "sh", "bpftrace", "-q", "-B", "line", "-e", &script]);
        // bpftrace prints an error for each waker that has no stack.
        Self(Running::ready(command.stderr(Stdio::null())))
    }

    /// Returns the time of all waits, in nanoseconds.
    fn stop(mut self) -> f64 {
        let (pid, (is_reading, has_read)) = (Pid::from_raw(self.0.pid() as i32), mpsc::channel::<()>());
        // bpftrace overlooks a signal that does not interrupt its own poll, so the signal is repeated.
        let interrupter = thread::spawn(move || {
            while kill(pid, Signal::SIGINT).is_ok() && has_read.recv_timeout(SIGNAL_INTERVAL) == Err(Timeout) {}
        });
        let output = self.0.rest();
        drop(is_reading);
        interrupter.join().unwrap();
        let sum_of = |entry: &str| entry.split_once("]: ")?.1.lines().next()?.parse::<f64>().ok();
        output.split("@ns[").skip(1).filter_map(sum_of).reduce(|all, sum| all + sum).expect("bpftrace has seen waits")
    }
}

/// What a measurement gives in one round with one profiler.
struct Round {
    /// Just after the attach, while the daemon still reads the debug info of the stacks that it meets.
    first: f64,
    /// The third measurement after the attach.
    later: f64,
    /// The mean of the measurements with no profiler, just before and just after.
    free: f64,
}

/// Returns the rounds with rprofd and with bpftrace.
fn compare(pid: u32, rounds: usize, mut measure: impl FnMut() -> f64) -> Vec<[Round; 2]> {
    let mut before = measure();
    let round = |_| {
        let session = Session::attach(pid, "--off-cpu");
        let (ours, _, between) = ([(); 3].map(|()| measure()), session.stop(), measure());
        let peer = Bpftrace::attach(pid);
        let (theirs, _, after) = ([(); 3].map(|()| measure()), peer.stop(), measure());
        [(ours, std::mem::replace(&mut before, after)), (theirs, after)].map(|([first, _, later], outer)| Round {
            first,
            later,
            free: (outer + between) / 2.0,
        })
    };
    (0..rounds).map(round).collect()
}

fn switch_cost() {
    const ROUND_TRIPS: u32 = 30_000;
    let folder = folder_on_disk();
    let mut target = start_causes(&folder);
    let pid = target.pid();
    let switch_ns = || target.ask_numbers(&format!("handoffs {ROUND_TRIPS}"))[0] / f64::from(2 * ROUND_TRIPS);
    let rounds = compare(pid, SWITCH_ROUNDS, switch_ns);
    let [ours, theirs] = [0, 1].map(|who| median(rounds.iter().map(|round| round[who].later - round[who].free)));
    println!("| Added to a wake-up and its switch | {ours:.0} ns | {theirs:.0} ns |");
}

/// The number of commands that redis has processed. Starting `redis-cli` for this would disturb the load.
fn commands_processed(connection: &mut BufReader<TcpStream>) -> f64 {
    connection.get_mut().write_all(b"INFO stats\r\n").unwrap();
    let count = |line: String| line.strip_prefix("total_commands_processed:")?.parse().ok();
    connection.lines().find_map(|line| count(line.unwrap())).unwrap()
}

fn redis_slowdown() {
    let redis = Server::redis();
    let _load = redis.redis_benchmark("-t set");
    let mut connection = BufReader::new(TcpStream::connect(("127.0.0.1", redis.port)).unwrap());
    let rate = || {
        let (before, began) = (commands_processed(&mut connection), Instant::now());
        sleep(REDIS_WINDOW_SECONDS);
        (commands_processed(&mut connection) - before) / began.elapsed().as_secs_f64()
    };
    let rounds = compare(redis.process.pid(), REDIS_ROUNDS, rate);
    let row = |title: &str, rate: fn(&Round) -> f64| {
        let [ours, theirs] =
            [0, 1].map(|who| median(rounds.iter().map(|round| 100.0 - 100.0 * rate(&round[who]) / round[who].free)));
        println!("| Slowdown of redis-server under redis-benchmark, {title} | {ours:.1}% | {theirs:.1}% |");
    };
    row("in the first 0.4 s", |round| round.first);
    row("from 0.8 s after the attach", |round| round.later);
}

fn sleep_error(count: u32, us: u32) {
    let folder = folder_on_disk();
    let mut target = start_causes(&folder);
    let pid = target.pid();
    let mut elapsed_ns = || target.ask_numbers(&format!("naps {count} {us}"))[0];
    let session = Session::attach(pid, "--off-cpu");
    let ours = (elapsed_ns(), session.stop().report().off_cpu.time_in("nap") as f64);
    let peer = Bpftrace::attach(pid);
    let theirs = (elapsed_ns(), peer.stop());
    let [ours, theirs] = [ours, theirs].map(|(elapsed_ns, seen_ns)| 100.0 * seen_ns / elapsed_ns - 100.0);
    println!("| {count} sleeps of {} ms, against the program's own clock | {ours:.2}% | {theirs:.2}% |", us / 1000);
}

fn memory() {
    let (service, folder) = (Service::start(&[]), folder_on_disk());
    let mut target = start_causes(&folder);
    let session = Session::attach(target.pid(), &format!("--off-cpu {}", service.socket_option()));
    let [[daemon, client], [later_daemon, later_client]] = [100_000, 900_000].map(|round_trips| {
        target.ask(&format!("handoffs {round_trips}"));
        [&service.daemon, &session.client].map(peak_megabytes)
    });
    let lost: u64 = session.stop().report().lost.values().sum();
    println!(
        "| Peak memory after 0.2 and 2 million switches | daemon {daemon} and {later_daemon} MB; client {client} and {later_client} MB; {lost} events lost | |"
    );
}

pub fn run() {
    heading(&["What", "rprofd", "bpftrace"]);
    sleep_error(50, 10_000);
    sleep_error(500, 1000);
    switch_cost();
    memory();
    redis_slowdown();
}
