//! `rprofctl attach` and `rprofctl run`: store the records as they come, then report on them.

use std::{ffi::OsString, process::ExitCode, time::Duration};

use anyhow::{Result, bail};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use rprofd_proto::v1::{RecordRequest, record::Kind};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::timeout,
};

use crate::{
    arguments::{Attach, Output, Place, Run},
    chorus::Chorus,
    daemon::Daemon,
    destination::Destination,
    kokkos_tool,
    launcher::{self, Launcher},
    progress::Progress,
    terminal,
};

pub async fn attach(place: &Place, attach: Attach) -> Result<ExitCode> {
    if attach.detach {
        return super::spool::detach(place, attach.request(), attach.recording.output.format).await;
    }
    record_running(Daemon::reach_all(place).await?, attach.request(), &attach.recording.output).await
}

pub async fn record_running(daemons: Vec<Daemon>, request: RecordRequest, output: &Output) -> Result<ExitCode> {
    let outcome = record(&daemons, request, output, None).await;
    for daemon in daemons {
        daemon.leave().await;
    }
    outcome.map(|()| ExitCode::SUCCESS)
}

pub async fn run(place: &Place, Run { recording, end_to_end, runs, command }: Run) -> Result<ExitCode> {
    let (runs, daemon) = (if end_to_end { runs } else { 0 }, Daemon::reach_local(place).await?);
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
    daemon: Daemon,
    request: RecordRequest,
    output: &Output,
    mut launcher: Launcher,
) -> Result<ExitCode> {
    let outcome = record(std::slice::from_ref(&daemon), request, output, Some(&mut launcher)).await;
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

async fn record(
    daemons: &[Daemon],
    request: RecordRequest,
    output: &Output,
    launcher: Option<&mut Launcher>,
) -> Result<()> {
    let mut destination = Destination::new(output, daemons.iter().all(|daemon| daemon.host.is_none()));
    let outcome = receive(daemons, request, &mut destination, launcher).await;
    destination.report(outcome)
}

async fn receive(
    daemons: &[Daemon],
    request: RecordRequest,
    destination: &mut Destination<'_>,
    mut launcher: Option<&mut Launcher>,
) -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (mut progress, mut stopping) = (Progress::new(), false);
    let mut chorus = tokio::select! {
        chorus = Chorus::open(daemons, &request) => chorus?,
        _ = interrupt.recv() => bail!("interrupted before the recording began"),
        _ = terminate.recv() => bail!("terminated before the recording began"),
    };
    let started = chorus.next().await?;
    progress.suspend(|| destination.add(started))?;
    launcher.iter_mut().try_for_each(|launcher| launcher.open())?;
    loop {
        let command_ends = async { launcher.as_mut()?.child.wait().await.ok() };
        let record = tokio::select! {
            record = chorus.next() => Some(record?),
            // What the command leaves running is not waited for.
            Some(_) = command_ends, if !stopping => None,
            _ = interrupt.recv() => if stopping { bail!("interrupted") } else { None },
            _ = terminate.recv() => {
                launcher.iter().for_each(|launcher| forward_termination(launcher));
                None
            }
        };
        let Some(record) = record else {
            stopping = true;
            chorus.stop();
            continue;
        };
        let is_last = matches!(record, Kind::Finished(_));
        progress.note(&record);
        destination.add(record)?;
        if is_last {
            return Ok(());
        }
        progress.update(&destination.profile);
    }
}
