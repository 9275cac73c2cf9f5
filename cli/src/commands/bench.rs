//! `rprofctl bench`: times repeated runs, with or without collectors.

use std::{
    ffi::OsString,
    io,
    process::ExitCode,
    thread,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, anyhow, ensure};
use rprofd_proto::v1::{Finished, Process, Run, Started, Warning, finished::Reason, record::Kind};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::timeout,
};

use super::record::{record_launched, record_running, start_launcher};
use crate::{
    arguments::{Bench, ConnectionOptions},
    daemon::Daemon,
    debug_files::debuginfod,
    job_task::name_profile_by_rank,
    jvm::PerfMapRequests,
    launcher,
    record_sink::RecordSink,
};

/// The shell commands of `--prepare` and `--cleanup`.
struct LaunchHooks {
    prepare: Option<OsString>,
    cleanup: Option<OsString>,
}

impl LaunchHooks {
    /// Runs `launch` between the two shell commands. The clean-up runs even if the launch fails.
    fn around<T>(&self, launch: impl FnOnce() -> Result<T>) -> Result<T> {
        let run_script = |script: &Option<OsString>, option: &str| {
            let Some(script) = script else { return Ok(()) };
            let status =
                launcher::command(&["sh".into(), "-c".into(), script.clone()]).stdout(io::stderr()).status()?;
            ensure!(status.success(), "the command of {option} failed ({status})");
            Ok(())
        };
        run_script(&self.prepare, "--prepare")?;
        let launched = launch();
        let cleaned = run_script(&self.cleanup, "--cleanup");
        let value = launched?;
        cleaned?;
        Ok(value)
    }
}

pub async fn bench(connection: &ConnectionOptions, mut options: Bench) -> Result<ExitCode> {
    name_profile_by_rank(&mut options.output);
    let mut request = options.request();
    options.output.format.check_before_recording(request.collectors())?;
    let hooks = LaunchHooks { prepare: options.prepare.clone(), cleanup: options.cleanup.clone() };
    // The benchmark itself counts as one collector.
    if options.times_each_launch() && request.collectors().len() == 1 {
        return time_launches(&options, &hooks, request.duration_ns).await.map(|()| ExitCode::SUCCESS);
    }
    if options.command.is_empty() {
        if connection.host.is_empty() {
            debuginfod::fetch_for_processes(&mut request);
        }
        let daemons = vec![Daemon::connect_or_start(connection).await?];
        return record_running(daemons, request, &options.output, PerfMapRequests::default()).await;
    }
    let daemon = Daemon::connect_local(connection).await?;
    let launches = if options.times_each_launch() { options.dry_runs + options.runs } else { 1 };
    let (request, mut launcher) = start_launcher(request, &options.command, 0).await?;
    let mut driver = launcher.driver()?;
    let driver_thread = thread::spawn(move || -> Result<()> {
        for _ in 0..launches {
            if !driver.may_start() || !hooks.around(|| Ok(driver.launch()))? {
                break;
            }
        }
        Ok(())
    });
    let status = record_launched(daemon, request, &options.output, launcher, PerfMapRequests::default()).await?;
    driver_thread.join().map_err(|_| anyhow!("the thread that paces the launches has failed"))?.map(|()| status)
}

/// Times each launch in the client, since without a collector a daemon has nothing to do. A `limit_ns` of zero means no
/// time limit.
async fn time_launches(options: &Bench, hooks: &LaunchHooks, limit_ns: u64) -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let (mut sink, began) = (RecordSink::new(&options.output, true), Instant::now());
    let (program, unix_time_ns) = (&options.command[0], SystemTime::UNIX_EPOCH.elapsed()?.as_nanos() as u64);
    let command = options.command.join(" ".as_ref()).to_string_lossy().into_owned();
    let mut launch = |number: u32| {
        let start = began.elapsed();
        let status = launcher::command(&options.command).stdout(io::stderr()).status();
        let duration_ns = (began.elapsed() - start).as_nanos() as u64;
        let status = status.with_context(|| format!("cannot run {}", program.display()))?;
        ensure!(status.success(), "{} failed ({status})", program.display());
        if number == 1 {
            sink.add(Kind::Started(Started { unix_time_ns, collectors: vec!["bench".into()], ..Started::default() }))?;
            sink.add(Kind::Process(Process { command: command.clone(), ..Process::default() }))?;
        }
        let (dry, start_ns) = (number <= options.dry_runs, start.as_nanos() as u64);
        sink.add(Kind::Run(Run { number, dry, start_ns, duration_ns }))
    };
    let (mut outcome, mut reason) = (Ok(()), Reason::Settled);
    for number in 1..=options.dry_runs + options.runs {
        if number > 1 && limit_ns != 0 && began.elapsed().as_nanos() as u64 >= limit_ns {
            reason = Reason::Duration;
            break;
        }
        outcome = hooks.around(|| launch(number));
        // Ctrl-C reaches the command too, so a failure of the interrupted command is not reported.
        if timeout(Duration::from_millis(1), interrupt.recv()).await.is_ok() {
            outcome = Ok(());
            reason = Reason::Stopped;
        }
        if outcome.is_err() || reason == Reason::Stopped {
            break;
        }
    }
    let measured_runs = sink.profile.runs.durations.len();
    if measured_runs < options.runs as usize {
        let message = format!("the benchmark ended after {measured_runs} of {} runs", options.runs);
        sink.add(Kind::Warning(Warning::new("too_few_runs", message)))?;
    }
    let finished = Finished { reason: reason.into(), elapsed_ns: began.elapsed().as_nanos() as u64 };
    let outcome = outcome.and_then(|()| sink.add(Kind::Finished(finished)));
    sink.report(outcome)
}
