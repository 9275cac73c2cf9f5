//! The differential campaign: a program must print the same and exit with the same status, recorded or not.
//!
//! Each program in `workloads/differential/` takes a number of rounds, says `ready`, waits for a line of input, prints
//! the results of its syscalls and computations, and exits with [`EXIT_STATUS`].

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use crate::{Outcome, Running, Session, compile, eventually, source};

/// The status of a program whose own checks passed. rprofctl never exits with this status of its own accord.
const EXIT_STATUS: i32 = 3;
/// Runs a command with its output in files, apart from that of rprofctl.
const REDIRECT: [&str; 4] = ["sh", "-c", "exec \"$@\" >program.out 2>program.err", "sh"];

/// Every collector, in as few recordings as tell apart sampling and probing, injecting, and pausing.
pub const GROUPED_COLLECTORS: &[&str] = &["--sample --off-cpu --trace --memory", "--kokkos --opencl", "--causal"];
/// Every collector alone, and then all at once. The programs use neither Kokkos nor OpenCL.
pub const EACH_COLLECTOR: &[&str] = &[
    "--sample",
    "--trace",
    "--memory",
    "--off-cpu",
    "--kokkos",
    "--opencl",
    "--causal",
    "--sample --off-cpu --trace --memory --kokkos --opencl --causal",
];

/// All that is compared between two runs of a program.
struct Behaviour {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Behaviour {
    fn read(status: Option<i32>, folder: &Path) -> Self {
        let read = |name| fs::read_to_string(folder.join(name)).unwrap_or_default();
        Self { status, stdout: read("program.out"), stderr: read("program.err") }
    }

    /// The differences from the behaviour of a plain run, one to a line.
    fn differences(&self, plain: &Self) -> String {
        let lines = |of: &Self| format!("exit status {:?}\n{}{}(end)", of.status, of.stdout, of.stderr);
        let (expected, found) = (lines(plain), lines(self));
        let pairs = expected.lines().zip(found.lines()).filter(|(expected, found)| expected != found);
        let differences: String = pairs.map(|(expected, found)| format!("`{expected}` became `{found}`\n")).collect();
        if self.stderr == plain.stderr { differences } else { differences + &self.stderr }
    }
}

pub struct Program {
    pub name: &'static str,
    command: Vec<String>,
    /// The glob that follows `--trace`.
    traced_functions: &'static str,
    /// Whether a causal recording leaves the program's behaviour alone, by the promises of `docs/limits.md`.
    tolerates_ptrace: bool,
}

impl Program {
    fn new(name: &'static str, interpreter: &str, file: PathBuf, rounds: u32, traced_functions: &'static str) -> Self {
        let interpreter = interpreter.split_whitespace().map(str::to_owned);
        let command = interpreter.chain([file.display().to_string(), rounds.to_string()]).collect();
        Self { name, command, traced_functions, tolerates_ptrace: true }
    }

    /// Blocks in every interruptible syscall while ignored signals arrive.
    pub fn blocking_calls(rounds: u32) -> Self {
        Self::new("Blocking syscalls", "", compile("differential/blocking.c", ""), rounds, "call_*")
    }

    /// Blocks after part of a transfer while ignored signals arrive.
    pub fn partial_transfers(rounds: u32) -> Self {
        let mut program = Self { name: "Partial transfers", tolerates_ptrace: false, ..Self::blocking_calls(rounds) };
        program.command.push("partial".to_owned());
        program
    }

    pub fn stress_ng(rounds: u32) -> Self {
        Self::new("stress-ng --verify", "sh", source("differential/stress.sh"), rounds, "qsort*")
    }

    pub fn python(rounds: u32) -> Self {
        Self::new("Python", "/usr/bin/python3", source("differential/runtime.py"), rounds, "PyList_*")
    }

    pub fn node(rounds: u32) -> Self {
        Self::new("Node", "node", source("differential/runtime.js"), rounds, "uv_*")
    }

    pub fn go(rounds: u32) -> Self {
        Self::new("Go", "", compile("differential/runtime.go", ""), rounds, "main.*")
    }

    pub fn java(rounds: u32) -> Self {
        Self::new("The JVM", "java", source("differential/Jvm.java"), rounds, "JVM_*")
    }

    pub fn all(rounds: u32) -> [Self; 7] {
        [Self::blocking_calls, Self::partial_transfers, Self::stress_ng, Self::python, Self::node, Self::go, Self::java]
            .map(|program| program(rounds))
    }

    /// Runs the program plain, and then under each set of collectors by `run` and by `attach`. Panics if it behaves
    /// differently in any recording. Returns the number of recordings.
    #[track_caller]
    pub fn expect_same_behaviour(&self, collectors: &[&str]) -> usize {
        let (plain, _) = self.run_directly(None);
        assert!(
            plain.status == Some(EXIT_STATUS) && plain.stderr.is_empty() && !plain.stdout.contains(" early\n"),
            "{} fails with no recording:\n{}{}",
            self.name,
            plain.stdout,
            plain.stderr
        );
        let (mut count, mut faults) = (0, String::new());
        for collectors in collectors.iter().filter(|set| self.tolerates_ptrace || !set.contains("--causal")) {
            // The duration keeps a causal recording from ending as soon as its ranking has settled.
            let options = collectors.replace("--trace", &format!("--trace {}", self.traced_functions)) + " -d 1h";
            let recordings = [("run", self.run_launched(&options)), ("attach", self.run_directly(Some(&options)))];
            for (verb, (behaviour, recording)) in recordings {
                let recording = recording.expect("the program was recorded");
                let mut fault = behaviour.differences(&plain);
                if !recording.profile().exists() || !["targets_exited", "stopped"].contains(&&*recording.report().ended)
                {
                    fault += "the recording did not last as long as the program\n";
                }
                if !fault.is_empty() {
                    faults += &format!("\n{} under `{verb} {options}`:\n{fault}{}", self.name, recording.stderr);
                }
                count += 1;
            }
        }
        assert!(faults.is_empty(), "{faults}");
        count
    }

    /// Starts the program as a child of the test. With `options`, attaches once the program is ready.
    fn run_directly(&self, options: Option<&str>) -> (Behaviour, Option<Outcome>) {
        let folder = tempfile::tempdir().unwrap();
        let output = folder.path().join("program.out");
        File::create(&output).unwrap();
        let mut target =
            Running::spawn(Command::new(REDIRECT[0]).args(&REDIRECT[1..]).args(&self.command).current_dir(&folder));
        eventually("the program is ready", || output.metadata().unwrap().len() > 0 || target.has_exited());
        let session = options.map(|options| Session::attach(target.pid(), &format!("--children {options}")));
        if !target.has_exited() {
            target.tell("");
        }
        eventually("the program exits", || target.has_exited());
        let behaviour = Behaviour::read(target.finish().code(), folder.path());
        (behaviour, session.map(Session::finish))
    }

    fn run_launched(&self, options: &str) -> (Behaviour, Option<Outcome>) {
        let command: Vec<&str> = REDIRECT.into_iter().chain(self.command.iter().map(String::as_str)).collect();
        let mut session = Session::start(&format!("run {options} --"), &command);
        session.client.tell("");
        let outcome = session.finish();
        (Behaviour::read(outcome.status, outcome.folder.path()), Some(outcome))
    }
}
