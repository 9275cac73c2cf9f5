//! `rprofctl attach --detach`, `recordings`, `stop` and `fetch`: the commands for recordings that the daemon stores in
//! its spool.

use std::{
    process::ExitCode,
    time::{Duration, SystemTime},
};

use anyhow::{Result, ensure};
use rprofd_proto::v1::{
    FetchRequest, RecordRequest, RecordingsRequest, RemoveRequest, StopRequest,
    recordings_response::{Entry, State},
};
use serde_json::{Value, json};

use crate::{
    arguments::{ConnectionOptions, Fetch, TextOrJson},
    daemon::Daemon,
    formats::{self, Format, humanise::size},
    proofs::Proofs,
    record_sink::RecordSink,
    terminal::{self, escape_controls},
};

async fn entries(daemon: &mut Daemon) -> Result<Vec<Entry>> {
    Ok(daemon.client.recordings(RecordingsRequest {}).await?.into_inner().entries)
}

async fn is_running(daemon: &mut Daemon, id: u64) -> Result<bool> {
    Ok(entries(daemon).await?.iter().any(|entry| entry.recording == id && entry.state() == State::Running))
}

/// Starts a detached recording. Standard output gets only the recording's id, for scripts.
pub async fn detach(connection: &ConnectionOptions, request: RecordRequest, format: Format) -> Result<ExitCode> {
    let mut daemon = Daemon::connect_to_service(connection).await?;
    let proofs = Proofs::for_recording(&daemon, &request);
    let request = RecordRequest { memory_descriptors: proofs.descriptors(), ..request };
    let id = daemon.client.detach(request).await?.into_inner().recording;
    terminal::print_diagnostic(format_args!(
        "recording {id} has begun; `rprofctl stop {id}` ends it, and `rprofctl fetch {id}` gets its profile"
    ));
    terminal::print(if format.name == formats::json::FORMAT.name {
        format!("{}\n", json!({"id": id}))
    } else {
        format!("{id}\n")
    })?;
    Ok(ExitCode::SUCCESS)
}

pub async fn recordings(connection: &ConnectionOptions, format: TextOrJson) -> Result<ExitCode> {
    let entries = entries(&mut Daemon::connect_to_service(connection).await?).await?;
    let state = |entry: &Entry| entry.state().as_str_name().trim_start_matches("STATE_").to_lowercase();
    let object = |entry: &Entry| {
        json!({
            "id": entry.recording, "uid": entry.uid, "state": state(entry), "detached": entry.detached, "collectors": entry.collectors,
            "pids": entry.pids, "command": entry.command, "started": entry.unix_time_ns as f64 / 1e9, "bytes": entry.bytes,
        })
    };
    let line = |entry: &Entry| {
        let start = SystemTime::UNIX_EPOCH + Duration::from_nanos(entry.unix_time_ns);
        let [start, bytes] = [humantime::format_rfc3339_seconds(start).to_string(), size(entry.bytes)]
            .map(|text| if entry.detached { text } else { "-".to_owned() });
        let (pid, collectors) =
            (entry.pids.first().map_or("-".to_owned(), u32::to_string), escape_controls(&entry.collectors.join("+")));
        format!(
            "{:>4} {:>6}  {:<9} {start:<20} {bytes:>9}  {collectors} of {pid} {}\n",
            entry.recording,
            entry.uid,
            state(entry),
            escape_controls(&entry.command)
        )
    };
    terminal::print(match format {
        TextOrJson::Json => format!("{:#}\n", entries.iter().map(object).collect::<Value>()),
        TextOrJson::Text => {
            "  id    uid  state     started                   size\n".to_owned()
                + &entries.iter().map(line).collect::<String>()
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

/// Stops a recording, and returns once the daemon has detached from its targets.
pub async fn stop(connection: &ConnectionOptions, id: u64) -> Result<ExitCode> {
    let mut daemon = Daemon::connect_to_service(connection).await?;
    daemon.client.stop(StopRequest { recording: id }).await?;
    while is_running(&mut daemon, id).await? {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(ExitCode::SUCCESS)
}

/// Downloads a detached recording into a profile file, and prints its summary.
pub async fn fetch(connection: &ConnectionOptions, Fetch { id, remove, output }: Fetch) -> Result<ExitCode> {
    let mut daemon = Daemon::connect_to_service(connection).await?;
    if is_running(&mut daemon, id).await? {
        ensure!(!remove, "recording {id} is still running; stop it before it is removed");
        terminal::print_diagnostic(format_args!("recording {id} is still running; this is what it has so far"));
    }
    let mut sink = RecordSink::new(&output, daemon.host.is_none());
    let receive = async {
        let mut records = daemon.client.fetch(FetchRequest { recording: id }).await?.into_inner();
        while let Some(record) = records.message().await? {
            if let Some(record) = record.kind {
                sink.add(record)?;
            }
        }
        Ok(())
    };
    let outcome = receive.await;
    sink.report(outcome)?;
    if remove {
        daemon.client.remove(RemoveRequest { recording: id }).await?;
    }
    Ok(ExitCode::SUCCESS)
}
