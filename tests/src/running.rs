//! A process that a test has started. The process and its whole group are killed when the value is dropped.

use std::{
    ffi::OsStr,
    io::{BufRead, BufReader, Read, Write},
    os::unix::{fs::FileExt, process::CommandExt},
    process::{Child, ChildStdout, Command, ExitStatus, Stdio},
    time::Instant,
};

use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::Pid,
};
use procfs::process::{MMPermissions, MMapPath, Process, Status};

/// A child process in a process group of its own, with pipes to its standard input and output.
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

    /// Starts a workload with `arguments` split at spaces, and waits until it says that it is ready.
    pub fn start(program: impl AsRef<OsStr>, arguments: &str) -> Self {
        Self::ready(Command::new(program).args(arguments.split_whitespace()))
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Reads the next line of output. The line is empty once the output has ended.
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    /// Discards the lines that are already in the pipe, and the first line after them.
    pub fn skip_waiting_lines(&mut self) {
        while {
            let asked = Instant::now();
            self.line();
            asked.elapsed().as_micros() < 100
        } {}
    }

    /// Reads the rest of the output.
    pub fn rest(&mut self) -> String {
        let mut bytes = Vec::new();
        self.output.read_to_end(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Writes a line to standard input.
    pub fn tell(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").expect("the workload is alive");
    }

    /// Writes a line to standard input, and reads one line in answer.
    pub fn ask(&mut self, question: &str) -> String {
        self.tell(question);
        self.line()
    }

    /// Asks a question whose answer consists of numbers.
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

    /// Whether the process has exited, whether or not it has been waited for.
    pub fn has_exited(&self) -> bool {
        Process::new(self.pid() as i32).and_then(|process| process.stat()).map_or(true, |stat| stat.state == 'Z')
    }

    pub fn is_traced(&self) -> bool {
        self.threads().iter().any(|thread| thread.tracerpid != 0)
    }

    /// Whether rprofd's helper is mapped in the process.
    pub fn has_helper(&self) -> bool {
        self.process().maps().unwrap().iter().any(|map| format!("{:?}", map.pathname).contains("rprofd-helper"))
    }

    /// Whether the executable has uprobes in it, which make its code in memory differ from its file.
    pub fn has_probes(&self) -> bool {
        let process = self.process();
        let maps = process.maps().unwrap();
        let code = maps.iter().find(|map| map.perms.contains(MMPermissions::EXECUTE)).unwrap();
        let MMapPath::Path(path) = &code.pathname else { panic!("{code:?}") };
        let mut loaded = vec![0; (code.address.1 - code.address.0) as usize];
        process.mem().unwrap().read_exact_at(&mut loaded, code.address.0).unwrap();
        !std::fs::read(path).unwrap()[code.offset as usize..].starts_with(&loaded)
    }

    /// Closes standard input, and waits for the process to exit.
    pub fn finish(&mut self) -> ExitStatus {
        self.child.wait().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // The pid cannot have been reused as long as the child has not been waited for.
        if let Ok(None) = self.child.try_wait() {
            let _ = killpg(Pid::from_raw(self.pid() as i32), Signal::SIGKILL);
            let _ = self.child.wait();
        }
    }
}
