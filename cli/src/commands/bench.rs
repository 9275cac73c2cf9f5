//! `rprofctl bench`.

use std::{
    ffi::OsString,
    io,
    process::{Command, ExitCode},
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
    arguments::{Bench, Place},
    daemon::Daemon,
    destination::Destination,
    launcher,
};

/// The shell commands around each launch.
struct Frame([Option<OsString>; 2]);

impl Frame {
    fn around<T>(&self, launch: impl FnOnce() -> Result<T>) -> Result<T> {
        let shell = |script: &Option<OsString>, option: &str| {
            let Some(script) = script else { return Ok(()) };
            let status = Command::new("sh").arg("-c").arg(script).stdout(io::stderr()).status()?;
            ensure!(status.success(), "the command of {option} failed ({status})");
            Ok(())
        };
        shell(&self.0[0], "--prepare")?;
        let (launched, cleaned) = (launch(), shell(&self.0[1], "--cleanup"));
        launched.and_then(|launched| cleaned.map(|()| launched))
    }
}

pub async fn bench(place: &Place, options: Bench) -> Result<ExitCode> {
    let (request, frame) = (options.request(), Frame([options.prepare.clone(), options.cleanup.clone()]));
    if options.by_launch() && request.collectors().len() == 1 {
        return time_launches(&options, &frame, request.duration_ns).await.map(|()| ExitCode::SUCCESS);
    }
    if options.command.is_empty() {
        return record_running(vec![Daemon::reach(place).await?], request, &options.output).await;
    }
    let daemon = Daemon::reach_local(place).await?;
    let launches = if options.by_launch() { options.dry_runs + options.runs } else { 1 };
    let (request, mut launcher) = start_launcher(request, &options.command, 0).await?;
    let mut steps = launcher.steps()?;
    let driver = thread::spawn(move || -> Result<()> {
        for _ in 0..launches {
            if !steps.may_start() || !frame.around(|| Ok(steps.launch()))? {
                break;
            }
        }
        Ok(())
    });
    let status = record_launched(daemon, request, &options.output, launcher).await?;
    driver.join().map_err(|_| anyhow!("the thread that paces the launches has failed"))?.map(|()| status)
}

/// With no collector there is nothing for a daemon to do.
async fn time_launches(options: &Bench, frame: &Frame, limit_ns: u64) -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let (mut destination, began) = (Destination::new(&options.output, true), Instant::now());
    let (program, unix_time_ns) = (&options.command[0], SystemTime::UNIX_EPOCH.elapsed()?.as_nanos() as u64);
    let command = options.command.join(" ".as_ref()).to_string_lossy().into_owned();
    let mut launch = |number: u32| {
        let start = began.elapsed();
        let status = launcher::command(&options.command).stdout(io::stderr()).status();
        let duration_ns = (began.elapsed() - start).as_nanos() as u64;
        let status = status.with_context(|| format!("cannot run {}", program.display()))?;
        ensure!(status.success(), "{} failed ({status})", program.display());
        if number == 1 {
            destination.add(Kind::Started(Started {
                unix_time_ns,
                collectors: vec!["bench".into()],
                ..Started::default()
            }))?;
            destination.add(Kind::Process(Process { command: command.clone(), ..Process::default() }))?;
        }
        let (dry, start_ns) = (number <= options.dry_runs, start.as_nanos() as u64);
        destination.add(Kind::Run(Run { number, dry, start_ns, duration_ns }))
    };
    let (mut outcome, mut reason) = (Ok(()), Reason::Settled);
    for number in 1..=options.dry_runs + options.runs {
        if (1..=began.elapsed().as_nanos() as u64).contains(&limit_ns) && number > 1 {
            reason = Reason::Duration;
            break;
        }
        outcome = frame.around(|| launch(number));
        // Ctrl-C has reached the command too, so its failure needs no mention.
        if timeout(Duration::from_millis(1), interrupt.recv()).await.is_ok() {
            (outcome, reason) = (Ok(()), Reason::Stopped);
        }
        if outcome.is_err() || reason == Reason::Stopped {
            break;
        }
    }
    let done = destination.profile.runs.durations.len();
    if done < options.runs as usize {
        let message = format!("the benchmark ended after {done} of {} runs", options.runs);
        destination.add(Kind::Warning(Warning::new("too_few_runs", message)))?;
    }
    let finished = Finished { reason: reason.into(), elapsed_ns: began.elapsed().as_nanos() as u64 };
    let outcome = outcome.and_then(|()| destination.add(Kind::Finished(finished)));
    destination.report(outcome)
}
