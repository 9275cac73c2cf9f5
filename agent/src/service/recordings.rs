//! The recordings of the daemon: those that run, and those in the spool. A user sees only their own.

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
    recording::Handle,
};

/// The records of a profile that are read for its description.
const HEAD: usize = 100;

#[derive(Clone)]
pub struct Running {
    pub owner: u32,
    pub handle: Arc<Handle>,
    pub request: Arc<RecordRequest>,
}

pub struct Recordings {
    /// The last id, and what runs.
    table: Mutex<(u64, BTreeMap<u64, Running>)>,
    pub spool: Spool,
}

fn missing(id: u64) -> Error {
    Error::NotFound(format!("you have no recording {id}"))
}

impl Recordings {
    pub fn new(spool: Spool) -> Self {
        Self { table: Mutex::new((spool.entries().last().map_or(0, |entry| entry.id), BTreeMap::new())), spool }
    }

    fn table(&self) -> MutexGuard<'_, (u64, BTreeMap<u64, Running>)> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, running: Running) -> u64 {
        let (last, all) = &mut *self.table();
        *last += 1;
        all.insert(*last, running);
        *last
    }

    pub fn forget(&self, id: u64) {
        self.table().1.remove(&id);
    }

    pub fn stop_all(&self) {
        self.table().1.values().for_each(|running| running.handle.stop());
    }

    pub fn is_empty(&self) -> bool {
        self.table().1.is_empty()
    }

    pub fn running(&self, uid: u32, id: u64) -> Result<Running> {
        self.table().1.get(&id).filter(|running| uid == 0 || uid == running.owner).cloned().ok_or_else(|| missing(id))
    }

    pub fn spooled(&self, uid: u32, id: u64) -> Result<spool::Entry> {
        self.spool
            .entries()
            .into_iter()
            .find(|entry| entry.id == id && (uid == 0 || uid == entry.uid))
            .ok_or_else(|| missing(id))
    }

    pub fn list(&self, uid: u32) -> Vec<Entry> {
        let describe = |(&recording, running): (&u64, &Running)| {
            let (collectors, pids) = (running.request.collectors(), running.request.pids.clone());
            (recording, Entry { recording, uid: running.owner, collectors, pids, ..Entry::default() })
        };
        let mut all: BTreeMap<u64, Entry> = self.table().1.iter().map(describe).collect();
        for file in self.spool.entries().into_iter().filter(|file| uid == 0 || uid == file.uid) {
            let state = if file.is_whole { State::Finished } else { State::CutShort }.into();
            let entry =
                all.entry(file.id).or_insert(Entry { recording: file.id, uid: file.uid, state, ..Entry::default() });
            (entry.detached, entry.bytes, entry.pids) = (true, file.bytes, Vec::new());
            for record in
                self.spool.records(&file).into_iter().flatten().take(HEAD).filter_map(|record| record.ok()?.kind)
            {
                match record {
                    Kind::Started(started) => {
                        (entry.unix_time_ns, entry.collectors) = (started.unix_time_ns, started.collectors)
                    }
                    Kind::Process(process) => {
                        entry.pids.push(process.pid);
                        entry.command =
                            if entry.command.is_empty() { process.command } else { std::mem::take(&mut entry.command) };
                    }
                    _ => break,
                }
            }
        }
        all.into_values().filter(|entry| uid == 0 || uid == entry.uid).collect()
    }
}
