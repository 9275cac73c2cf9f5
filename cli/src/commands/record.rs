//! `rprofctl attach` and `rprofctl run`: store the records as they come, then report on them.

use std::{ffi::OsString, path::Path, process::ExitCode, time::Duration};

use anyhow::{Context, Result, anyhow};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use rprofd_proto::v1::{RecordRequest, StopRequest, record::Kind};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::timeout,
};

use crate::{
    arguments::{Attach, Output, Run},
    daemon::Daemon,
    kokkos_tool,
    launcher::{self, Launcher},
    progress::Progress,
    store::Destination,
    terminal,
};

pub async fn attach(socket: Option<&Path>, Attach { pids, recording }: Attach) -> Result<ExitCode> {
    let mut daemon = Daemon::reach(socket).await?;
    let outcome = record(&mut daemon, RecordRequest { pids, ..recording.request() }, &recording.output, None).await;
    daemon.leave().await;
    outcome.map(|()| ExitCode::SUCCESS)
}

pub async fn run(socket: Option<&Path>, Run { recording, end_to_end, runs, command }: Run) -> Result<ExitCode> {
    let (runs, daemon) = (if end_to_end { runs } else { 0 }, Daemon::reach(socket).await?);
    let (mut request, launcher) = start_launcher(recording.request(), &command, runs).await?;
    request.causal.iter_mut().for_each(|causal| causal.end_to_end_runs = runs);
    record_launched(daemon, request, &recording.output, launcher).await
}

/// Returns the request that records the launcher.
pub async fn start_launcher(
    mut request: RecordRequest,
    command: &[OsString],
    runs: u32,
) -> Result<(RecordRequest, Launcher)> {
    let variables = request.kokkos.as_mut().map(kokkos_tool::arrange).transpose()?.unwrap_or_default();
    let launcher = Launcher::start(command, runs, variables).await?;
    Ok((RecordRequest { pids: vec![launcher.pid], children: true, launching: true, ..request }, launcher))
}

/// Waits for the command too, and passes on its status.
pub async fn record_launched(
    mut daemon: Daemon,
    request: RecordRequest,
    output: &Output,
    mut launcher: Launcher,
) -> Result<ExitCode> {
    let outcome = record(&mut daemon, request, output, Some(&mut launcher)).await;
    launcher.close();
    daemon.leave().await;
    let own_status = outcome.map_or_else(|error| terminal::fail(&error), |()| ExitCode::SUCCESS);

    // One that is on its way out needs no mention.
    if launcher.opened && timeout(Duration::from_millis(200), launcher.child.wait()).await.is_err() {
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

pub async fn record(
    daemon: &mut Daemon,
    request: RecordRequest,
    output: &Output,
    launcher: Option<&mut Launcher>,
) -> Result<()> {
    let mut destination = Destination::new(output);
    let outcome = receive(daemon, request, &mut destination, launcher).await;
    destination.report(outcome)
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
        let is_last = matches!(record, Kind::Finished(_));
        progress.note(&record);
        if let Kind::Started(started) = &record {
            recording = Some(started.recording);
            progress.suspend(|| destination.add(record))?;
            launcher.iter_mut().try_for_each(|launcher| launcher.open())?;
        } else {
            destination.add(record)?;
        }
        if is_last {
            return Ok(());
        }
        progress.update(&destination.profile);
    }
}
