//! Takes the place of the client for a detached recording, and writes its records to the spool.

use std::{fs::File, io};

use prost::Message;
use rprofd_proto::{
    file::Writer,
    v1::{Record, Started, Warning, record::Kind},
};
use tokio::sync::oneshot;
use tonic::Status;

use super::{recordings::Running, spool::Spool, work::MAX_REQUESTS};
use crate::{error::Attempt, recording::Outlet};

/// Returns why it has stopped early, if it has. After an error nothing more may be written, or all of the file would
/// look damaged.
fn write_all(spool: &Spool, owner: u32, mut records: Outlet, writer: &mut Writer<File>) -> io::Result<Option<Warning>> {
    // What may be written before the spool is measured again, even if every other recording writes as much.
    let mut credit = 0u64;
    while let Some(record) = records.blocking_next() {
        let record = match record {
            Ok(record) => record,
            Err(status) => return Ok(Some(Warning::new("recording_failed", status.message()))),
        };
        let bytes = record.encoded_len() as u64;
        let measure = || spool.room(owner, bytes).map(|room| room / (2 * MAX_REQUESTS as u64));
        credit = match credit.checked_sub(bytes).map_or_else(measure, Ok) {
            Ok(credit) => credit,
            Err(error) => {
                return Ok(Some(Warning::new("spool_full", format!("the recording was ended, because {error}"))));
            }
        };
        writer.write(&record)?;
    }
    Ok(None)
}

/// Writes a recording until it ends, and tells `started` how it began. If nobody hears that, nobody knows of the
/// recording, so it is stopped.
pub fn store(
    spool: &Spool,
    id: u64,
    running: &Running,
    mut records: Outlet,
    started: oneshot::Sender<Result<Started, Status>>,
) {
    let begin = |first: Option<Result<Record, Status>>| {
        let first = first.ok_or(Status::internal("the recording has vanished"))??;
        let Some(Kind::Started(started)) = first.kind.clone() else {
            return Err(Status::internal("the recording has no start"));
        };
        let (entry, mut writer) = spool.create(id, running.owner)?;
        writer.write(&first).to("write to the spool")?;
        Ok((started, entry, writer))
    };
    let (entry, mut writer) = match begin(records.blocking_next()) {
        Err(status) => return drop(started.send(Err(status))),
        Ok((first, entry, writer)) => {
            started.send(Ok(first)).unwrap_or_else(|_| running.handle.stop());
            (entry, writer)
        }
    };
    let written = write_all(spool, running.owner, records, &mut writer).and_then(|warning| match warning {
        None => spool.complete(entry),
        Some(warning) => writer.write(&Kind::Warning(warning).into()),
    });
    if let Err(error) = written {
        tracing::error!(id, "the recording was ended, because the spool cannot be written: {error}");
    }
}
