//! Starts a command so that it can be recorded from its first instruction. A copy of rprofctl waits at a gate until
//! the daemon has attached, and only then becomes the command. The command inherits nothing of this.

use std::{
    env,
    ffi::OsString,
    io::{self, Read, Write},
    net::Shutdown,
    os::unix::{
        net::UnixStream,
        process::{CommandExt, ExitStatusExt},
    },
    path::PathBuf,
    process::{self, ExitCode, ExitStatus},
    sync::mpsc,
};

use anyhow::{Context, Result, bail};
use tokio::{
    net::UnixListener,
    process::{Child, Command},
};

use crate::{arguments::Launch, terminal};

pub const COMMAND: &str = "__launch";

/// At the gate: go on freely, or launch once and answer with the same byte.
const GO: u8 = 1;
const STEP: u8 = 2;

pub struct Launcher {
    pub child: Child,
    pub pid: u32,
    /// Once it is closed, no further run starts.
    gate: UnixStream,
    /// Lets [`Steps`] begin, and tells it to end by being dropped.
    permit: Option<mpsc::Sender<()>>,
    pub opened: bool,
}

/// Launches the command one time after another, from a thread of its own and with its output on standard error.
/// Dropping it ends the launcher.
pub struct Steps {
    gate: UnixStream,
    permit: mpsc::Receiver<()>,
    has_begun: bool,
}

impl Steps {
    /// Waits until the recording has begun, and tells whether it is still on.
    pub fn may_start(&mut self) -> bool {
        match std::mem::replace(&mut self.has_begun, true) {
            false => self.permit.recv().is_ok(),
            true => self.permit.try_recv() != Err(mpsc::TryRecvError::Disconnected),
        }
    }

    /// Waits for the command, and tells whether it has succeeded.
    pub fn launch(&mut self) -> bool {
        self.gate.write_all(&[STEP]).and_then(|()| self.gate.read_exact(&mut [0])).is_ok()
    }
}

impl Drop for Steps {
    fn drop(&mut self) {
        let _ = self.gate.shutdown(Shutdown::Write);
    }
}

impl Launcher {
    /// With no `runs`, the launcher becomes the command; otherwise it runs the command that often. [`Self::steps`]
    /// overrides both.
    pub async fn start(command: &[OsString], runs: u32, variables: Vec<(&str, PathBuf)>) -> Result<Self> {
        let folder = tempfile::tempdir().context("cannot make a folder for the launcher")?;
        let path = folder.path().join("gate");
        let listener = UnixListener::bind(&path)?;
        let mut child = Command::new(env::current_exe()?)
            .arg(COMMAND)
            .arg(&path)
            .arg(runs.to_string())
            .arg("--")
            .args(command)
            .envs(variables)
            .spawn()?;
        let pid = child.id().unwrap_or_default();
        let (gate, _) = tokio::select! {
            accepted = listener.accept() => accepted?,
            _ = child.wait() => bail!("the launcher ended early"),
        };
        let gate = gate.into_std()?;
        gate.set_nonblocking(false)?;
        Ok(Self { child, pid, gate, permit: None, opened: false })
    }

    pub fn steps(&mut self) -> io::Result<Steps> {
        let (sender, permit) = mpsc::channel();
        self.permit = Some(sender);
        Ok(Steps { gate: self.gate.try_clone()?, permit, has_begun: false })
    }

    pub fn open(&mut self) -> io::Result<()> {
        self.opened = true;
        self.permit
            .as_ref()
            .map_or_else(|| (&self.gate).write_all(&[GO]), |permit| permit.send(()).map_err(io::Error::other))
    }

    pub fn close(&mut self) {
        self.permit = None;
        let _ = self.gate.shutdown(Shutdown::Write);
    }
}

pub fn command(words: &[OsString]) -> process::Command {
    let mut command = process::Command::new(&words[0]);
    command.args(&words[1..]);
    command
}

/// An exit status as a shell would give it.
pub fn code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

/// The launcher's own side.
pub fn launch(Launch { gate, runs, command: words }: Launch) -> Result<ExitCode> {
    let (mut gate, mut order) = (UnixStream::connect(gate)?, [0]);
    if gate.read(&mut order)? == 0 {
        return Ok(ExitCode::FAILURE);
    }
    let (mut command, is_stepwise) = (command(&words), order == [STEP]);
    let cannot_run = |error: io::Error| {
        terminal::say(format_args!("cannot run {}: {error}", words[0].display()));
        Ok(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }.into())
    };
    if is_stepwise {
        command.stdout(io::stderr());
    } else if runs == 0 {
        return cannot_run(command.exec());
    }
    gate.set_nonblocking(!is_stepwise)?;
    for done in 1.. {
        match command.status() {
            Ok(status) if status.success() => {}
            Ok(status) => return Ok(code(status).into()),
            Err(error) => return cannot_run(error),
        }
        let goes_on = match is_stepwise {
            true => gate.write_all(&order).and_then(|()| gate.read_exact(&mut order)).is_ok(),
            false => done < runs && gate.read(&mut order).is_err(),
        };
        if !goes_on {
            break;
        }
    }
    Ok(ExitCode::SUCCESS)
}
