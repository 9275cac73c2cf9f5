//! A process that a test has started. It is killed, with all that it started, when the test is done with it.

use std::{
    ffi::OsStr,
    io::{BufRead, BufReader, Read, Write},
    os::unix::{fs::FileExt, process::CommandExt},
    process::{Child, ChildStdout, Command, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::Pid,
};
use procfs::process::{MMPermissions, MMapPath, Process, Status};

pub fn pause(seconds: f64) {
    thread::sleep(Duration::from_secs_f64(seconds));
}

/// Waits up to 20 seconds for `what` to hold.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(20), "gave up waiting until {what}");
        pause(0.005);
    }
}

pub struct Running {
    pub child: Child,
    output: BufReader<ChildStdout>,
}

impl Running {
    pub fn spawn(command: &mut Command) -> Self {
        let child = command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child =
            child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}; run `cargo xtask setup`"));
        Self { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// Starts a workload, and waits until it says that it is ready.
    pub fn ready(command: &mut Command) -> Self {
        let mut running = Self::spawn(command);
        assert_eq!(running.line(), "ready");
        running
    }

    /// The same, with `arguments` split at spaces.
    pub fn start(program: impl AsRef<OsStr>, arguments: &str) -> Self {
        Self::ready(Command::new(program).args(arguments.split_whitespace()))
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Empty once its output has ended.
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    /// Reads up to the first line that it has to wait for.
    pub fn skip_waiting_lines(&mut self) {
        while {
            let asked = Instant::now();
            self.line();
            asked.elapsed().as_micros() < 100
        } {}
    }

    /// Its output from here to the end.
    pub fn rest(&mut self) -> String {
        let mut bytes = Vec::new();
        self.output.read_to_end(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub fn tell(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").expect("the workload is alive");
    }

    pub fn ask(&mut self, question: &str) -> String {
        self.tell(question);
        self.line()
    }

    /// An answer that consists of numbers.
    pub fn ask_numbers(&mut self, question: &str) -> Vec<f64> {
        self.ask(question).split(' ').map(|word| word.parse().expect("the workload is alive")).collect()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub fn process(&self) -> Process {
        Process::new(self.pid() as i32).unwrap()
    }

    pub fn threads(&self) -> Vec<Status> {
        self.process().tasks().unwrap().flatten().flat_map(|task| task.status()).collect()
    }

    pub fn is_traced(&self) -> bool {
        self.threads().iter().any(|thread| thread.tracerpid != 0)
    }

    pub fn has_helper(&self) -> bool {
        self.process().maps().unwrap().iter().any(|map| format!("{:?}", map.pathname).contains("rprofd-helper"))
    }

    /// Whether the program's code in memory differs from its file.
    pub fn has_probes(&self) -> bool {
        let process = self.process();
        let maps = process.maps().unwrap();
        let code = maps.iter().find(|map| map.perms.contains(MMPermissions::EXECUTE)).unwrap();
        let MMapPath::Path(path) = &code.pathname else { panic!("{code:?}") };
        let mut loaded = vec![0; (code.address.1 - code.address.0) as usize];
        process.mem().unwrap().read_exact_at(&mut loaded, code.address.0).unwrap();
        !std::fs::read(path).unwrap()[code.offset as usize..].starts_with(&loaded)
    }

    /// Ends its input, and waits for it.
    pub fn finish(&mut self) -> ExitStatus {
        self.child.wait().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // The number is still its own as long as it has not been waited for.
        if let Ok(None) = self.child.try_wait() {
            let _ = killpg(Pid::from_raw(self.pid() as i32), Signal::SIGKILL);
            let _ = self.child.wait();
        }
    }
}
