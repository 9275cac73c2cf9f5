//! `rprofctl attach` and `rprofctl run`: store the records as they come, then report on them.

use std::{fs::File, path::Path, process::ExitCode};

use anyhow::{Context, Result, anyhow};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use rprofd_proto::{
    file::Writer,
    v1::{RecordRequest, StopRequest, record::Kind},
};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    arguments::{Attach, Recording, Run},
    daemon::Daemon,
    kokkos_tool,
    launcher::{self, Launcher},
    profile::Profile,
    progress::Progress,
    store, terminal,
};

pub async fn attach(socket: Option<&Path>, Attach { pids, recording }: Attach) -> Result<ExitCode> {
    let mut daemon = Daemon::reach(socket).await?;
    let outcome = record(&mut daemon, RecordRequest { pids, ..recording.request() }, &recording, None).await;
    daemon.leave().await;
    outcome.map(|()| ExitCode::SUCCESS)
}

pub async fn run(socket: Option<&Path>, Run { recording, end_to_end, runs, command }: Run) -> Result<ExitCode> {
    let runs = if end_to_end { runs } else { 0 };
    let mut daemon = Daemon::reach(socket).await?;
    let mut request = RecordRequest { children: true, launching: true, ..recording.request() };
    let variables = request.kokkos.as_mut().map(kokkos_tool::arrange).transpose()?.unwrap_or_default();
    let mut launcher = Launcher::start(&command, runs, variables).await?;
    request.pids = vec![launcher.pid];
    request.causal.iter_mut().for_each(|causal| causal.end_to_end_runs = runs);

    let outcome = record(&mut daemon, request, &recording, Some(&mut launcher)).await;
    launcher.close();
    daemon.leave().await;
    let own_status = outcome.map_or_else(|error| terminal::fail(&error), |()| ExitCode::SUCCESS);

    if launcher.opened && launcher.child.try_wait()?.is_none() {
        terminal::say("the recording has ended; waiting for the command");
    }
    let mut terminate = signal(SignalKind::terminate())?;
    let status = loop {
        tokio::select! {
            status = launcher.child.wait() => break status?,
            _ = terminate.recv() => forward_termination(&launcher),
        }
    };
    Ok(if status.success() || !launcher.opened { own_status } else { launcher::code(status).into() })
}

/// Ctrl-C reaches the command by itself, through the terminal. SIGTERM does not.
fn forward_termination(launcher: &Launcher) {
    if let Some(pid) = launcher.child.id() {
        let _ = kill(Pid::from_raw(pid as i32), Signal::SIGTERM);
    }
}

/// Where records go. If the disk fails, the rest is still reported from memory.
struct Destination<'a> {
    path: &'a Path,
    file: Option<std::io::Result<Writer<File>>>,
    profile: Profile,
}

impl Destination<'_> {
    fn add(&mut self, record: Kind) {
        if let Some(Ok(writer)) = &mut self.file
            && let Err(error) = writer.write(&record.clone().into())
        {
            self.file = Some(Err(error));
        }
        self.profile.add(record);
    }
}

async fn record(
    daemon: &mut Daemon,
    request: RecordRequest,
    options: &Recording,
    launcher: Option<&mut Launcher>,
) -> Result<()> {
    let mut destination = Destination { path: &options.output, file: None, profile: Profile::default() };
    let outcome = receive(daemon, request, &mut destination, launcher).await;
    let Destination { path, file: Some(file), mut profile } = destination else { return outcome };
    profile.close(path);
    // After a failure, whatever was measured is still worth having. A command that never ran leaves nothing to say.
    if (outcome.is_ok() && !profile.processes.is_empty()) || profile.has_measurements() {
        options.format.print(&profile)?;
    }
    outcome?;
    file.map(drop).with_context(|| format!("cannot write all of {}", path.display()))
}

async fn receive(
    daemon: &mut Daemon,
    request: RecordRequest,
    destination: &mut Destination<'_>,
    mut launcher: Option<&mut Launcher>,
) -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut progress = Progress::new();
    let mut records = daemon.client.record(request).await?.into_inner();
    let (mut recording, mut stopping) = (None, false);
    loop {
        let command_ends = async { launcher.as_mut()?.child.wait().await.ok() };
        let record = tokio::select! {
            record = records.message() => Some(record?.ok_or(anyhow!("rprofd ended the recording without a word"))?),
            // What the command leaves running is not waited for.
            Some(_) = command_ends, if !stopping && recording.is_some() => None,
            _ = interrupt.recv() => if stopping { return Err(anyhow!("interrupted")) } else { None },
            _ = terminate.recv() => {
                launcher.iter().for_each(|launcher| forward_termination(launcher));
                None
            }
        };
        let Some(record) = record else {
            stopping = true;
            // It may have ended by itself meanwhile, and the stream tells how.
            let _ = daemon
                .client
                .stop(StopRequest { recording: recording.context("interrupted before the recording began")? })
                .await;
            continue;
        };
        let Some(record) = record.kind else { continue };
        if let Kind::Started(started) = &record {
            recording = Some(started.recording);
            let file = progress.suspend(|| store::create(destination.path));
            destination.file =
                Some(Writer::new(file.with_context(|| format!("cannot write {}", destination.path.display()))?));
            if let Some(launcher) = &mut launcher {
                launcher.open().await?;
            }
        }
        let is_last = matches!(record, Kind::Finished(_));
        progress.note(&record);
        destination.add(record);
        if is_last {
            return Ok(());
        }
        progress.update(&destination.profile);
    }
}
