//! Starts a command so that it can be recorded from its first instruction. The launcher is a second rprofctl process.
//! It waits on a control socket until the daemon has attached, and only then runs the command. The command does not
//! inherit the socket.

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

use crate::{arguments::Launch, sys::inherited, terminal};

/// The hidden command that makes rprofctl act as the launcher.
pub const COMMAND: &str = "__launch";

/// The control message that lets the launcher do all its runs without further messages.
const RUN_FREELY: u8 = 1;
/// The control message that asks for one run. The launcher sends the same byte back when the run has succeeded.
const RUN_ONCE: u8 = 2;

/// The client's handle on a launcher process.
pub struct Launcher {
    pub child: Child,
    pub pid: u32,
    /// The connection to the launcher. Once the socket is shut down, the launcher starts no further run.
    control_socket: UnixStream,
    /// Present if a [`LaunchDriver`] paces the runs. A message lets the driver begin, and dropping the sender tells the
    /// driver to end.
    start_signal: Option<mpsc::Sender<()>>,
    /// Whether the launcher has been allowed to run the command.
    pub is_released: bool,
}

/// Lets another thread of the client ask for the runs one at a time. The command's output then goes to standard error.
/// Dropping the driver ends the launcher.
pub struct LaunchDriver {
    control_socket: UnixStream,
    start_signal: mpsc::Receiver<()>,
    has_begun: bool,
}

impl LaunchDriver {
    /// Waits until the recording has begun, and returns whether the recording is still running.
    pub fn may_start(&mut self) -> bool {
        match std::mem::replace(&mut self.has_begun, true) {
            false => self.start_signal.recv().is_ok(),
            true => self.start_signal.try_recv() != Err(mpsc::TryRecvError::Disconnected),
        }
    }

    /// Runs the command once, waits for it, and returns whether it succeeded.
    pub fn launch(&mut self) -> bool {
        self.control_socket.write_all(&[RUN_ONCE]).and_then(|()| self.control_socket.read_exact(&mut [0])).is_ok()
    }
}

impl Drop for LaunchDriver {
    fn drop(&mut self) {
        let _ = self.control_socket.shutdown(Shutdown::Write);
    }
}

impl Launcher {
    /// Spawns a launcher, which waits for [`Self::release`]. If `runs` is zero, the launcher then execs the command;
    /// otherwise it runs the command `runs` times as a child. A [`Self::driver`] overrides `runs`.
    pub async fn start(command: &[OsString], runs: u32, variables: Vec<(&str, PathBuf)>) -> Result<Self> {
        let folder = tempfile::tempdir().context("cannot make a folder for the launcher")?;
        let path = folder.path().join("control");
        let listener = UnixListener::bind(&path)?;
        let mut child = Command::from(self::command(&[env::current_exe()?.into()]))
            .arg(COMMAND)
            .arg(&path)
            .arg(runs.to_string())
            .arg("--")
            .args(command)
            .envs(variables)
            .spawn()?;
        let pid = child.id().unwrap_or_default();
        let (control_socket, _) = tokio::select! {
            accepted = listener.accept() => accepted?,
            _ = child.wait() => bail!("the launcher ended early"),
        };
        let control_socket = control_socket.into_std()?;
        control_socket.set_nonblocking(false)?;
        Ok(Self { child, pid, control_socket, start_signal: None, is_released: false })
    }

    /// Hands the pacing of the runs to the returned driver.
    pub fn driver(&mut self) -> io::Result<LaunchDriver> {
        let (sender, start_signal) = mpsc::channel();
        self.start_signal = Some(sender);
        Ok(LaunchDriver { control_socket: self.control_socket.try_clone()?, start_signal, has_begun: false })
    }

    /// Lets the command start. Call this once the daemon has attached.
    pub fn release(&mut self) -> io::Result<()> {
        self.is_released = true;
        match &self.start_signal {
            Some(start_signal) => start_signal.send(()).map_err(io::Error::other),
            None => self.control_socket.write_all(&[RUN_FREELY]),
        }
    }

    /// Prevents any further run. A run that has started goes on.
    pub fn close(&mut self) {
        self.start_signal = None;
        let _ = self.control_socket.shutdown(Shutdown::Write);
    }
}

/// Returns a command that starts with the signal dispositions, signal mask and descriptors that rprofctl was given.
pub fn command(argv: &[OsString]) -> process::Command {
    let mut command = process::Command::new(&argv[0]);
    inherited::pass_to(command.args(&argv[1..]));
    command
}

/// Converts an exit status as a shell does: death by signal N gives 128 + N.
pub fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

/// The main function of the launcher process.
pub fn launch(Launch { control_socket, runs, command: argv }: Launch) -> Result<ExitCode> {
    let (mut control_socket, mut message) = (UnixStream::connect(control_socket)?, [0]);
    if control_socket.read(&mut message)? == 0 {
        return Ok(ExitCode::FAILURE);
    }
    let (mut command, is_driven) = (command(&argv), message == [RUN_ONCE]);
    let cannot_run = |error: io::Error| {
        terminal::print_diagnostic(format_args!("cannot run {}: {error}", argv[0].display()));
        Ok(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }.into())
    };
    if is_driven {
        command.stdout(io::stderr());
    } else if runs == 0 {
        return cannot_run(command.exec());
    }
    control_socket.set_nonblocking(!is_driven)?;
    for finished_runs in 1.. {
        match command.status() {
            Ok(status) if status.success() => {}
            Ok(status) => return Ok(exit_code(status).into()),
            Err(error) => return cannot_run(error),
        }
        // Without a driver the socket is non-blocking: a read fails while the client keeps the socket open, and
        // succeeds with no bytes once the client has shut it down.
        let runs_again = match is_driven {
            true => control_socket.write_all(&message).and_then(|()| control_socket.read_exact(&mut message)).is_ok(),
            false => finished_runs < runs && control_socket.read(&mut message).is_err(),
        };
        if !runs_again {
            break;
        }
    }
    Ok(ExitCode::SUCCESS)
}
