//! Runs `rprofctl` and `rprofd` as a user would.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    time::Instant,
};

use rprofd_proto::{file::Reader, v1::Record};
use tempfile::TempDir;

use crate::{
    Report, Running, binary, eventually, sleep,
    wait::{slowness, timeout},
};

/// How often the report of a running recording is read. Each reading takes CPU time from the target, so it is seldom.
const REPORT_INTERVAL_SECONDS: f64 = 0.2;

/// Creates a temporary folder in which any user may write.
pub fn world_writable_folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
    folder
}

/// What a command left when it exited.
#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// The command's working folder, which holds its profile.
    pub folder: TempDir,
}

impl Outcome {
    pub fn profile(&self) -> PathBuf {
        self.folder.path().join("profile.rprof")
    }

    /// Checks that the command exited with status 0.
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self
    }

    /// The report on the profile that the command wrote.
    #[track_caller]
    pub fn report(&self) -> Report {
        Report::of(&self.profile())
    }

    /// Checks that the command exited with status 1, and printed only one line of error that contains `words`.
    #[track_caller]
    pub fn expect_error(&self, words: &str) {
        assert_eq!(
            (self.status, self.stderr.lines().count(), self.stdout.as_str()),
            (Some(1), 1, ""),
            "{}",
            self.stderr
        );
        assert!(self.stderr.contains(words), "no `{words}` in: {}", self.stderr);
    }
}

/// A running client, usually `rprofctl`, in a temporary working folder of its own.
pub struct Session {
    pub client: Running,
    folder: TempDir,
}

impl Session {
    /// Starts `rprofctl`. `words` are split at spaces, and `more` are added as they are.
    pub fn start(words: &str, more: &[&str]) -> Self {
        Self::with(Command::new(binary("rprofctl")).args(words.split_whitespace()).args(more))
    }

    /// Starts any client `command`.
    pub fn with(command: &mut Command) -> Self {
        // The user's own debuginfod servers must not add names, or be sent requests.
        if command.get_envs().all(|(name, _)| name != "DEBUGINFOD_URLS") {
            command.env_remove("DEBUGINFOD_URLS");
        }
        let folder = world_writable_folder();
        let errors = File::create(folder.path().join("stderr")).unwrap();
        Self { client: Running::spawn(command.current_dir(&folder).env_remove("RPROFD_SOCKET").stderr(errors)), folder }
    }

    pub fn profile(&self) -> PathBuf {
        self.folder.path().join("profile.rprof")
    }

    /// Waits until the report on the profile so far satisfies `holds`, and returns that report. Panics if the client
    /// exits first, or after a minute. `what` describes the condition in the panic message.
    #[track_caller]
    pub fn until(&self, what: &str, holds: impl Fn(&Report) -> bool) -> Report {
        let began = Instant::now();
        loop {
            sleep(REPORT_INTERVAL_SECONDS * f64::from(slowness()));
            let is_last_try = self.client.has_exited() || began.elapsed() > timeout();
            let has_begun = self.profile().metadata().is_ok_and(|file| file.len() > 0);
            match has_begun.then(|| Report::of(&self.profile())) {
                Some(report) if holds(&report) => return report,
                last => assert!(!is_last_try, "gave up waiting until {what}: {}\n{last:#?}", self.stderr()),
            }
        }
    }

    /// Waits until the recording has begun, or the client has exited.
    #[track_caller]
    pub fn begun(self) -> Self {
        eventually("the recording begins", || self.profile().exists() || self.client.has_exited());
        self
    }

    fn stderr(&self) -> String {
        fs::read_to_string(self.folder.path().join("stderr")).unwrap()
    }

    /// Starts to record `pid`, and waits until that has begun.
    pub fn attach(pid: u32, options: &str) -> Self {
        Self::start(&format!("attach {pid} {options}"), &[]).begun()
    }

    /// Ends the recording as Ctrl-C would, and checks that the client succeeds.
    #[track_caller]
    pub fn stop(mut self) -> Outcome {
        if self.client.child.try_wait().unwrap().is_none() {
            self.client.signal(nix::sys::signal::Signal::SIGINT);
        }
        self.finish().succeeded()
    }

    /// Waits for the client to exit by itself.
    pub fn finish(mut self) -> Outcome {
        let stdout = self.client.rest();
        let status = self.client.finish().code();
        Outcome { status, stdout, stderr: self.stderr(), folder: self.folder }
    }
}

/// Runs `rprofctl` to its end. The arguments are those of [`Session::start`].
pub fn rprofctl(words: &str, more: &[&str]) -> Outcome {
    Session::start(words, more).finish()
}

/// The records in a profile file. A file that is missing, or has no header yet, has none.
pub fn read_records(profile: &Path) -> Vec<Record> {
    let Ok(mut reader) = File::open(profile).map_err(Into::into).and_then(Reader::new) else { return Vec::new() };
    std::iter::from_fn(|| reader.read().unwrap()).collect()
}

/// Records `target` while it answers `questions`. The questions are also asked before the recording, and the first
/// word of each answer, which is the result, must be the same both times.
#[track_caller]
pub fn record_answers(target: &mut Running, options: &str, questions: &[&str]) -> Outcome {
    let ask = |target: &mut Running| -> Vec<String> {
        questions.iter().map(|question| target.ask(question).split(' ').next().unwrap().to_owned()).collect()
    };
    let (before, session) = (ask(target), Session::attach(target.pid(), options));
    assert_eq!(ask(target), before);
    session.stop()
}
