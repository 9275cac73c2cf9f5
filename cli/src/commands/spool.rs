//! `rprofctl attach --detach`, `recordings`, `stop` and `fetch`: recordings that live on the daemon.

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
    arguments::{Fetch, Place, Summary},
    daemon::Daemon,
    destination::Destination,
    formats::{Format, words::size},
    terminal::{self, plain},
};

async fn entries(daemon: &mut Daemon) -> Result<Vec<Entry>> {
    Ok(daemon.client.recordings(RecordingsRequest {}).await?.into_inner().entries)
}

async fn is_running(daemon: &mut Daemon, id: u64) -> Result<bool> {
    Ok(entries(daemon).await?.iter().any(|entry| entry.recording == id && entry.state() == State::Running))
}

/// Prints the id alone, for scripts.
pub async fn detach(place: &Place, request: RecordRequest, format: Format) -> Result<ExitCode> {
    let id = Daemon::reach_service(place).await?.client.detach(request).await?.into_inner().recording;
    terminal::say(format_args!(
        "recording {id} has begun; `rprofctl stop {id}` ends it, and `rprofctl fetch {id}` gets its profile"
    ));
    terminal::print(if matches!(format, Format::Json) {
        format!("{}\n", json!({"id": id}))
    } else {
        format!("{id}\n")
    })?;
    Ok(ExitCode::SUCCESS)
}

pub async fn recordings(place: &Place, format: Summary) -> Result<ExitCode> {
    let entries = entries(&mut Daemon::reach_service(place).await?).await?;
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
            (entry.pids.first().map_or("-".to_owned(), u32::to_string), plain(&entry.collectors.join("+")));
        format!(
            "{:>4} {:>6}  {:<9} {start:<20} {bytes:>9}  {collectors} of {pid} {}\n",
            entry.recording,
            entry.uid,
            state(entry),
            plain(&entry.command)
        )
    };
    terminal::print(match format {
        Summary::Json => format!("{:#}\n", entries.iter().map(object).collect::<Value>()),
        Summary::Text => {
            "  id    uid  state     started                   size\n".to_owned()
                + &entries.iter().map(line).collect::<String>()
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

/// Returns once the targets have been let go.
pub async fn stop(place: &Place, id: u64) -> Result<ExitCode> {
    let mut daemon = Daemon::reach_service(place).await?;
    daemon.client.stop(StopRequest { recording: id }).await?;
    while is_running(&mut daemon, id).await? {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn fetch(place: &Place, Fetch { id, remove, output }: Fetch) -> Result<ExitCode> {
    let mut daemon = Daemon::reach_service(place).await?;
    if is_running(&mut daemon, id).await? {
        ensure!(!remove, "recording {id} is still running; stop it before it is removed");
        terminal::say(format_args!("recording {id} is still running; this is what it has so far"));
    }
    let mut destination = Destination::new(&output, daemon.host.is_none());
    let receive = async {
        let mut records = daemon.client.fetch(FetchRequest { recording: id }).await?.into_inner();
        while let Some(record) = records.message().await? {
            record.kind.into_iter().try_for_each(|record| destination.add(record))?;
        }
        Ok(())
    };
    let outcome = receive.await;
    destination.report(outcome)?;
    if remove {
        daemon.client.remove(RemoveRequest { recording: id }).await?;
    }
    Ok(ExitCode::SUCCESS)
}
