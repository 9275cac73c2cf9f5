//! The table of the daemon's recordings, both running and in the spool. Root sees all of them, and any other user only
//! their own.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use rprofd_proto::v1::{
    RecordRequest,
    record::Kind,
    recordings_response::{Entry, State},
};

use super::spool::{self, Spool};
use crate::{
    error::{Error, Result},
    handle::Handle,
};

/// The most records that are read from the start of a spooled profile to describe it.
const MAX_DESCRIBING_RECORDS: usize = 100;

/// A recording that has not ended yet.
#[derive(Clone)]
pub struct Running {
    /// The user id of whoever started the recording.
    pub owner: u32,
    pub handle: Arc<Handle>,
    pub request: Arc<RecordRequest>,
}

struct Table {
    /// The id of the latest recording. When the daemon starts, it is the highest id in the spool.
    last_id: u64,
    running: BTreeMap<u64, Running>,
}

pub struct Recordings {
    table: Mutex<Table>,
    pub spool: Spool,
}

fn not_found(id: u64) -> Error {
    Error::NotFound(format!("you have no recording {id}"))
}

impl Recordings {
    pub fn new(spool: Spool) -> Self {
        let last_id = spool.entries().last().map_or(0, |entry| entry.id);
        Self { table: Mutex::new(Table { last_id, running: BTreeMap::new() }), spool }
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds a running recording, and returns its new id.
    pub fn add(&self, running: Running) -> u64 {
        let table = &mut *self.table();
        table.last_id += 1;
        table.running.insert(table.last_id, running);
        table.last_id
    }

    pub fn remove_running(&self, id: u64) {
        self.table().running.remove(&id);
    }

    pub fn stop_all(&self) {
        for running in self.table().running.values() {
            running.handle.stop();
        }
    }

    pub fn any_running(&self) -> bool {
        !self.table().running.is_empty()
    }

    /// Returns the running recording `id`, if the user `uid` may see it.
    pub fn find_running(&self, uid: u32, id: u64) -> Result<Running> {
        self.table()
            .running
            .get(&id)
            .filter(|running| uid == 0 || uid == running.owner)
            .cloned()
            .ok_or_else(|| not_found(id))
    }

    /// Returns the spool's entry for recording `id`, if the user `uid` may see it.
    pub fn find_spooled(&self, uid: u32, id: u64) -> Result<spool::Entry> {
        self.spool
            .entries()
            .into_iter()
            .find(|entry| entry.id == id && (uid == 0 || uid == entry.uid))
            .ok_or_else(|| not_found(id))
    }

    /// Describes each recording that the user `uid` may see, in the order of their ids.
    pub fn list(&self, uid: u32) -> Vec<Entry> {
        let describe = |(&recording, running): (&u64, &Running)| {
            let (collectors, pids) = (running.request.collectors(), running.request.pids.clone());
            (recording, Entry { recording, uid: running.owner, collectors, pids, ..Entry::default() })
        };
        let mut all: BTreeMap<u64, Entry> = self.table().running.iter().map(describe).collect();
        for file in self.spool.entries().into_iter().filter(|file| uid == 0 || uid == file.uid) {
            let state = if file.is_complete { State::Finished } else { State::CutShort }.into();
            let entry =
                all.entry(file.id).or_insert(Entry { recording: file.id, uid: file.uid, state, ..Entry::default() });
            entry.detached = true;
            entry.bytes = file.bytes;
            entry.pids.clear();
            for record in self
                .spool
                .records(&file)
                .into_iter()
                .flatten()
                .take(MAX_DESCRIBING_RECORDS)
                .filter_map(|record| record.ok()?.kind)
            {
                match record {
                    Kind::Started(started) => {
                        entry.unix_time_ns = started.unix_time_ns;
                        entry.collectors = started.collectors;
                    }
                    Kind::Process(process) => {
                        entry.pids.push(process.pid);
                        if entry.command.is_empty() {
                            entry.command = process.command;
                        }
                    }
                    _ => break,
                }
            }
        }
        all.into_values().filter(|entry| uid == 0 || uid == entry.uid).collect()
    }
}
