//! The way out for a recording's records. It never blocks, so a slow client cannot hold a target up.

use std::collections::{BTreeMap, HashSet};

use rprofd_proto::v1::{Lost, Record, Warning, record::Kind};
use tokio::sync::mpsc::{Sender, error::TrySendError};
use tonic::Status;

/// Records that may wait for the client.
pub const BACKLOG: usize = 1 << 16;
/// Further warnings of one kind are only counted.
const MAX_WARNINGS_OF_A_KIND: usize = 20;

pub struct Sink {
    stream: Sender<Result<Record, Status>>,
    /// What was made before the recording had started, which it may yet fail to do.
    early: Option<Vec<Kind>>,
    warned: BTreeMap<String, HashSet<String>>,
    lost: Lost,
    reported: Lost,
}

impl Sink {
    pub fn new(stream: Sender<Result<Record, Status>>) -> Self {
        Self {
            stream,
            early: Some(Vec::new()),
            warned: BTreeMap::new(),
            lost: Lost::default(),
            reported: Lost::default(),
        }
    }

    /// Sends `first`, then everything that was held back.
    pub fn open_with(&mut self, first: Kind) {
        let early = self.early.take().unwrap_or_default();
        [first].into_iter().chain(early).for_each(|record| self.send(record));
    }

    pub fn send(&mut self, record: Kind) {
        if let Some(early) = &mut self.early {
            early.push(record);
        } else if let Err(TrySendError::Full(_)) = self.stream.try_send(Ok(record.into())) {
            self.lose("client_slow");
        }
    }

    /// Says each thing once.
    pub fn warn(&mut self, warning: Warning) {
        let said = self.warned.entry(warning.kind.clone()).or_default();
        if said.contains(&warning.message) {
            return;
        }
        if said.len() < MAX_WARNINGS_OF_A_KIND {
            said.insert(warning.message.clone());
            self.send(Kind::Warning(warning));
        } else {
            self.lose("warnings");
        }
    }

    pub fn lose(&mut self, cause: &str) {
        self.lose_many(cause, 1);
    }

    pub fn lose_many(&mut self, cause: &str, count: u64) {
        *self.lost.events.entry(cause.to_owned()).or_default() += count;
    }

    /// Sends the totals of lost events, with those that the kernel counts, if they have changed.
    pub fn report_losses(&mut self, in_kernel: [(&str, u64); 2]) {
        self.lost.events.extend(in_kernel.map(|(cause, total)| (cause.to_owned(), total)));
        if self.lost != self.reported {
            self.reported = self.lost.clone();
            self.send(Kind::Lost(self.lost.clone()));
        }
    }

    pub fn is_closed(&self) -> bool {
        self.stream.is_closed()
    }
}
