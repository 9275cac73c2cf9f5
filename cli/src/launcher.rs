//! Starts a command so that it can be recorded from its first instruction. A copy of rprofctl waits at a gate until
//! the daemon has attached, and only then becomes the command. The command inherits nothing of this.

use std::{
    env,
    ffi::OsString,
    io::{self, Read},
    os::unix::{
        net::UnixStream,
        process::{CommandExt, ExitStatusExt},
    },
    path::PathBuf,
    process::{self, ExitCode, ExitStatus},
};

use anyhow::{Context, Result, bail};
use tokio::{
    io::AsyncWriteExt,
    net::UnixListener,
    process::{Child, Command},
};

use crate::{arguments::Launch, terminal};

pub const COMMAND: &str = "__launch";

pub struct Launcher {
    pub child: Child,
    pub pid: u32,
    /// A byte opens it. Once it is closed, no further run starts.
    gate: Option<tokio::net::UnixStream>,
    pub opened: bool,
}

impl Launcher {
    /// With no `runs`, the launcher becomes the command; otherwise it runs the command that often.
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
        Ok(Self { child, pid, gate: Some(gate), opened: false })
    }

    pub async fn open(&mut self) -> io::Result<()> {
        self.opened = true;
        match &mut self.gate {
            Some(gate) => gate.write_all(&[1]).await,
            None => Ok(()),
        }
    }

    pub fn close(&mut self) {
        self.gate = None;
    }
}

/// An exit status as a shell would give it.
pub fn code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

/// The launcher's own side.
pub fn launch(Launch { gate, runs, command: words }: Launch) -> Result<ExitCode> {
    let mut gate = UnixStream::connect(gate)?;
    if gate.read(&mut [0])? == 0 {
        return Ok(ExitCode::FAILURE);
    }
    let mut command = process::Command::new(&words[0]);
    command.args(&words[1..]);
    let cannot_run = |error: io::Error| {
        terminal::say(format_args!("cannot run {}: {error}", words[0].display()));
        Ok(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }.into())
    };
    if runs == 0 {
        return cannot_run(command.exec());
    }
    gate.set_nonblocking(true)?;
    for _ in (0..runs).take_while(|_| gate.read(&mut [0]).is_err()) {
        match command.status() {
            Ok(status) if status.success() => {}
            Ok(status) => return Ok(code(status).into()),
            Err(error) => return cannot_run(error),
        }
    }
    Ok(ExitCode::SUCCESS)
}
