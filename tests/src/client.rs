//! Runs `rprofctl` and `rprofd` as a user would.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::Command,
};

use tempfile::TempDir;

use crate::{Report, Running, binary, eventually};

/// A folder that any user may work in.
pub fn open_folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
    folder
}

#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// Where it ran, and so where its profile is.
    pub folder: TempDir,
}

impl Outcome {
    pub fn profile(&self) -> PathBuf {
        self.folder.path().join("profile.rprof")
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self
    }

    /// The report on the profile that it wrote.
    #[track_caller]
    pub fn report(&self) -> Report {
        Report::of(&self.profile())
    }

    /// Checks that it failed with one line that holds `words`.
    #[track_caller]
    pub fn refused(&self, words: &str) {
        assert_eq!(
            (self.status, self.stderr.lines().count(), self.stdout.as_str()),
            (Some(1), 1, ""),
            "{}",
            self.stderr
        );
        assert!(self.stderr.contains(words), "no `{words}` in: {}", self.stderr);
    }
}

/// An `rprofctl` at work in a folder of its own.
pub struct Session {
    pub client: Running,
    folder: TempDir,
}

impl Session {
    /// `words` are split at spaces, and `more` are added as they are.
    pub fn start(words: &str, more: &[&str]) -> Self {
        Self::with(Command::new(binary("rprofctl")).args(words.split_whitespace()).args(more))
    }

    pub fn with(command: &mut Command) -> Self {
        let folder = open_folder();
        let errors = File::create(folder.path().join("stderr")).unwrap();
        Self { client: Running::spawn(command.current_dir(&folder).env_remove("RPROFD_SOCKET").stderr(errors)), folder }
    }

    pub fn profile(&self) -> PathBuf {
        self.folder.path().join("profile.rprof")
    }

    /// Waits until the profile so far satisfies `holds`.
    #[track_caller]
    pub fn until(&self, what: &str, holds: impl Fn(&Report) -> bool) -> Report {
        let mut found = None;
        eventually(what, || {
            crate::pause(0.1);
            let has_begun = self.profile().metadata().is_ok_and(|file| file.len() > 0);
            found = has_begun.then(|| Report::of(&self.profile())).filter(&holds);
            found.is_some()
        });
        found.unwrap()
    }

    /// Records until the best curve shows a sure gain, which takes longer on a noisy host.
    #[track_caller]
    pub fn until_sure(self) -> Report {
        let report = self.until("a gain is sure", Report::is_sure);
        self.stop();
        report
    }

    /// Starts to record `pid`, and waits until that has begun.
    pub fn begun(pid: u32, options: &str) -> Self {
        let mut session = Self::start(&format!("attach {pid} {options}"), &[]);
        eventually("the recording begins", || {
            session.profile().exists() || session.client.child.try_wait().unwrap().is_some()
        });
        session
    }

    /// Ends it as Ctrl-C would.
    #[track_caller]
    pub fn stop(mut self) -> Outcome {
        if self.client.child.try_wait().unwrap().is_none() {
            self.client.signal(nix::sys::signal::Signal::SIGINT);
        }
        self.finish().succeeded()
    }

    pub fn finish(mut self) -> Outcome {
        let stdout = self.client.rest();
        let status = self.client.finish().code();
        Outcome {
            status,
            stdout,
            stderr: fs::read_to_string(self.folder.path().join("stderr")).unwrap(),
            folder: self.folder,
        }
    }
}

pub fn rprofctl(words: &str, more: &[&str]) -> Outcome {
    Session::start(words, more).finish()
}

/// Records again, up to twice, if the report says that the hypervisor spoilt it.
pub fn unspoilt(record: impl Fn() -> Report) -> Report {
    (0..2).map(|_| record()).find(|report| !report.warns("steal_time")).unwrap_or_else(&record)
}

/// A causal profile of `target`, which must succeed.
pub fn attach_once(target: &Running, options: &str) -> Report {
    Report::parse(
        &rprofctl(&format!("attach {} --causal --format json {options}", target.pid()), &[]).succeeded().stdout,
    )
}

/// The same, but again if the hypervisor has kept it from a verdict.
pub fn attach(target: &Running, options: &str) -> Report {
    let mut attempts = (0..2).map(|_| attach_once(target, options));
    attempts
        .find(|report| report.is_sure() || !report.warns("steal_time"))
        .unwrap_or_else(|| attach_once(target, options))
}

/// Records `target` while it answers `questions`, and checks that the first word of each answer is as it was before.
#[track_caller]
pub fn recorded(target: &mut Running, options: &str, questions: &[&str]) -> Outcome {
    let ask = |target: &mut Running| -> Vec<String> {
        questions.iter().map(|question| target.ask(question).split(' ').next().unwrap().to_owned()).collect()
    };
    let (before, session) = (ask(target), Session::begun(target.pid(), options));
    assert_eq!(ask(target), before);
    session.stop()
}
