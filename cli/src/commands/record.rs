//! `rprofctl attach` and `rprofctl run`: store the records of a recording as they arrive, then print a summary.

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
    arguments::{Attach, ConnectionOptions, Output, Run},
    daemon::Daemon,
    debug_files::debuginfod,
    job_task::name_profile_by_rank,
    jvm::{self, PerfMapRequests},
    kokkos_tool,
    launcher::{self, Launcher},
    multi_host::MultiHostStream,
    record_sink::RecordSink,
    status_line::StatusLine,
    terminal,
};

pub async fn attach(connection: &ConnectionOptions, mut attach: Attach) -> Result<ExitCode> {
    let (mut request, is_local) = (attach.request(), connection.host.is_empty());
    attach.recording.output.format.check_before_recording(request.collectors())?;
    let may_ask_jvms = is_local && !attach.recording.no_jvm_attach;
    if is_local {
        debuginfod::fetch_for_processes(&mut request);
    }
    if attach.detach {
        if may_ask_jvms {
            jvm::ask_once(&request);
        }
        return super::spool::detach(connection, request, attach.recording.output.format).await;
    }
    name_profile_by_rank(&mut attach.recording.output);
    let daemons = Daemon::connect_all(connection).await?;
    let jvms = PerfMapRequests::start(&request, may_ask_jvms);
    record_running(daemons, request, &attach.recording.output, jvms).await
}

/// Records processes that are already running, and disconnects from the daemons.
pub async fn record_running(
    daemons: Vec<Daemon>,
    request: RecordRequest,
    output: &Output,
    jvms: PerfMapRequests,
) -> Result<ExitCode> {
    let outcome = record(&daemons, request, output, None, jvms).await;
    for daemon in daemons {
        daemon.disconnect().await;
    }
    outcome.map(|()| ExitCode::SUCCESS)
}

pub async fn run(
    connection: &ConnectionOptions,
    Run { mut recording, end_to_end, runs, command }: Run,
) -> Result<ExitCode> {
    recording.output.format.check_before_recording(recording.request().collectors())?;
    name_profile_by_rank(&mut recording.output);
    let (runs, daemon) = (if end_to_end { runs } else { 0 }, Daemon::connect_local(connection).await?);
    let (mut request, launcher) = start_launcher(recording.request(), &command, runs).await?;
    if let Some(causal) = &mut request.causal {
        causal.end_to_end_runs = runs;
    }
    let jvms = PerfMapRequests::start(&request, !recording.no_jvm_attach);
    record_launched(daemon, request, &recording.output, launcher, jvms).await
}

/// Starts a launcher for `command`. Returns the launcher, and `request` aimed at the launcher and its descendants.
pub async fn start_launcher(
    mut request: RecordRequest,
    command: &[OsString],
    runs: u32,
) -> Result<(RecordRequest, Launcher)> {
    let variables = request.kokkos.as_mut().map(kokkos_tool::configure).transpose()?.unwrap_or_default();
    debuginfod::fetch_for_program(&mut request, &command[0]);
    let launcher = Launcher::start(command, runs, variables).await?;
    Ok((RecordRequest { pids: vec![launcher.pid], children: true, launching: true, ..request }, launcher))
}

/// Records a launched command, and waits for the command to exit. Returns the command's exit status if it failed, and
/// otherwise the recording's.
pub async fn record_launched(
    daemon: Daemon,
    request: RecordRequest,
    output: &Output,
    mut launcher: Launcher,
    jvms: PerfMapRequests,
) -> Result<ExitCode> {
    let outcome = record(std::slice::from_ref(&daemon), request, output, Some(&mut launcher), jvms).await;
    launcher.close();
    daemon.disconnect().await;
    let recording_status = outcome.map_or_else(|error| terminal::report_error(&error), |()| ExitCode::SUCCESS);

    // The message is skipped for a command that is about to exit anyway.
    if launcher.is_released && timeout(Duration::from_millis(200), launcher.child.wait()).await.is_err() {
        terminal::print_diagnostic("the recording has ended; waiting for the command");
    }
    let mut terminate = signal(SignalKind::terminate())?;
    let status = loop {
        tokio::select! {
            status = launcher.child.wait() => break status?,
            _ = terminate.recv() => forward_termination(&launcher),
        }
    };
    Ok(if status.success() || !launcher.is_released { recording_status } else { launcher::exit_code(status).into() })
}

/// Sends SIGTERM to the launched command. Ctrl-C needs no forwarding, because the terminal sends it to the command too.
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
    jvms: PerfMapRequests,
) -> Result<()> {
    let mut sink = RecordSink::new(output, daemons.iter().all(|daemon| daemon.host.is_none()));
    let outcome = receive(daemons, request, &mut sink, launcher, jvms).await;
    sink.report(outcome)
}

/// Starts the recording, releases the launcher, and passes records to `sink` until `Finished`. SIGTERM, the first
/// Ctrl-C and the command's exit each ask the daemons to stop; Ctrl-C while stopping gives up at once.
async fn receive(
    daemons: &[Daemon],
    request: RecordRequest,
    sink: &mut RecordSink<'_>,
    mut launcher: Option<&mut Launcher>,
    mut jvms: PerfMapRequests,
) -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (mut status_line, mut stopping) = (StatusLine::new(launcher.is_some()), false);
    let mut stream = tokio::select! {
        stream = MultiHostStream::open(daemons, &request) => stream?,
        _ = interrupt.recv() => bail!("interrupted before the recording began"),
        _ = terminate.recv() => bail!("terminated before the recording began"),
    };
    let started = stream.next().await?;
    status_line.suspend(|| sink.add(started))?;
    if let Some(launcher) = &mut launcher {
        launcher.release()?;
    }
    loop {
        let command_ends = async { launcher.as_mut()?.child.wait().await.ok() };
        let record = tokio::select! {
            record = stream.next() => Some(record?),
            // The recording ends with the command, even if descendants of the command are still running.
            Some(_) = command_ends, if !stopping => None,
            _ = interrupt.recv() => if stopping { bail!("interrupted") } else { None },
            _ = terminate.recv() => {
                if let Some(launcher) = &launcher {
                    forward_termination(launcher);
                }
                None
            }
        };
        let Some(record) = record else {
            stopping = true;
            stream.stop();
            continue;
        };
        let is_last = matches!(record, Kind::Finished(_));
        status_line.print_if_urgent(&record);
        jvms.observe(&record);
        sink.add(record)?;
        if is_last {
            return Ok(());
        }
        status_line.update(&sink.profile);
    }
}
