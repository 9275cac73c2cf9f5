//! The spool writer. It reads the records of a detached recording, as a client otherwise would, and writes them to the
//! spool.

use std::{fs::File, io};

use prost::Message;
use rprofd_proto::{
    file::Writer,
    v1::{Record, Started, Warning, record::Kind},
};
use tokio::sync::oneshot;
use tonic::Status;

use super::{recordings::Running, spool::Spool, workers::MAX_REQUESTS};
use crate::{error::Attempt, output::RecordStream};

/// Writes records until the recording ends. If the recording fails or the spool fills up first, returns a warning that
/// says so.
///
/// After an I/O error nothing more may be written to the file: a frame that follows a partial one would make the whole
/// file look damaged.
fn write_all(
    spool: &Spool,
    owner: u32,
    mut records: RecordStream,
    writer: &mut Writer<File>,
) -> io::Result<Option<Warning>> {
    // The bytes that may be written before the spool's free space is measured again. The number is small enough that
    // every other recording can write as much meanwhile.
    let mut unchecked_bytes = 0u64;
    while let Some(record) = records.blocking_next() {
        let record = match record {
            Ok(record) => record,
            Err(status) => return Ok(Some(Warning::new("recording_failed", status.message()))),
        };
        let bytes = record.encoded_len() as u64;
        let measure = || spool.bytes_left(owner, bytes).map(|left| left / (2 * MAX_REQUESTS as u64));
        unchecked_bytes = match unchecked_bytes.checked_sub(bytes).map_or_else(measure, Ok) {
            Ok(unchecked_bytes) => unchecked_bytes,
            Err(error) => {
                return Ok(Some(Warning::new("spool_full", format!("the recording was ended, because {error}"))));
            }
        };
        writer.write(&record)?;
    }
    Ok(None)
}

/// Writes a recording to the spool until it ends. Its `Started` record, or the error that kept it from starting, is
/// sent to `started`. If the client no longer waits for that, nobody knows the recording's id, so the recording is
/// stopped.
pub fn store(
    spool: &Spool,
    id: u64,
    running: &Running,
    mut records: RecordStream,
    started: oneshot::Sender<Result<Started, Status>>,
) {
    let create_file = |first: Option<Result<Record, Status>>| {
        let first = first.ok_or(Status::internal("the recording has vanished"))??;
        let Some(Kind::Started(started)) = first.kind.clone() else {
            return Err(Status::internal("the recording has no start"));
        };
        let (entry, mut writer) = spool.create(id, running.owner)?;
        writer.write(&first).to("write to the spool")?;
        Ok((started, entry, writer))
    };
    let (first, entry, mut writer) = match create_file(records.blocking_next()) {
        Ok(created) => created,
        Err(status) => {
            let _ = started.send(Err(status));
            return;
        }
    };
    if started.send(Ok(first)).is_err() {
        running.handle.stop();
    }
    let written = write_all(spool, running.owner, records, &mut writer).and_then(|warning| match warning {
        None => spool.complete(entry),
        Some(warning) => writer.write(&Kind::Warning(warning).into()),
    });
    if let Err(error) = written {
        tracing::error!(id, "the recording was ended, because the spool cannot be written: {error}");
    }
}
