//! Sends a recording's records, warnings and counts of lost events to the client. Sending never blocks,
//! so a slow client cannot hold a target up.

use std::{
    collections::{BTreeMap, HashSet},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use rprofd_proto::v1::{Lost, Record, Warning, record::Kind};
use tokio::sync::{
    OwnedSemaphorePermit, Semaphore,
    mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
};
use tokio_stream::{Stream, StreamExt};
use tonic::Status;

use crate::trust::Account;

/// Further warnings of one kind are only counted.
const MAX_WARNINGS_OF_A_KIND: usize = 20;

type Item = Result<Record, Status>;
/// A record that waits for the client, with the permits for the memory that it takes up.
type Queued = (Item, Option<[OwnedSemaphorePermit; 2]>);

/// The other end of a [`Sink`]. Dropping the stream ends the recording.
pub struct RecordStream {
    first: Option<Item>,
    receiver: UnboundedReceiver<Queued>,
}

impl RecordStream {
    /// Waits for the first record. Fails if the recording fails before it has started.
    pub async fn await_start(&mut self) -> Result<(), Status> {
        self.first = self.next().await.transpose()?.map(Ok);
        Ok(())
    }

    pub fn blocking_next(&mut self) -> Option<Item> {
        self.receiver.blocking_recv().map(|(item, _)| item)
    }
}

impl Stream for RecordStream {
    type Item = Item;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Item>> {
        match self.first.take() {
            Some(first) => Poll::Ready(Some(first)),
            None => self.receiver.poll_recv(context).map(|next| next.map(|(item, _)| item)),
        }
    }
}

pub struct Sink {
    stream: UnboundedSender<Queued>,
    /// The bytes that may still wait for the client.
    backlog_room: Arc<Semaphore>,
    account: Arc<Account>,
    /// The records that were made before the recording had started, which it may yet fail to do.
    before_start: Option<Vec<Kind>>,
    /// By kind, the messages that have been sent.
    warned: BTreeMap<String, HashSet<String>>,
    lost: Lost,
    reported: Lost,
}

impl Sink {
    pub fn new(account: Arc<Account>) -> (Self, RecordStream) {
        let ((stream, receiver), backlog_room) = (unbounded_channel(), Arc::new(Semaphore::new(account.backlog_bytes)));
        let (warned, lost, reported) = Default::default();
        (
            Self { stream, backlog_room, account, before_start: Some(Vec::new()), warned, lost, reported },
            RecordStream { first: None, receiver },
        )
    }

    pub fn account(&self) -> &Arc<Account> {
        &self.account
    }

    /// Returns a function that sends how the recording has ended. That record is exempt from the limit on the backlog.
    pub fn final_sender(&self) -> impl FnOnce(Item) + use<> {
        let stream = self.stream.clone();
        move |item| drop(stream.send((item, None)))
    }

    /// Sends `first`, then the records that were made before the start.
    pub fn open_with(&mut self, first: Kind) {
        let before_start = self.before_start.take().unwrap_or_default();
        [first].into_iter().chain(before_start).for_each(|record| self.send(record));
    }

    pub fn send(&mut self, record: Kind) {
        if let Some(before_start) = &mut self.before_start {
            return before_start.push(record);
        }
        let bytes = 2 * record.encoded_len() + size_of::<Queued>();
        let own = Arc::clone(&self.backlog_room).try_acquire_many_owned(bytes as u32).ok();
        let permits = own.and_then(|own| Some([own, self.account.buffers.take(bytes).ok()?]));
        let kept = match record {
            // These kinds are always sent: later records are of no use without them, and there are only so many.
            Kind::Started(_) | Kind::Lost(_) | Kind::Warning(_) | Kind::Candidate(_) | Kind::Point(_) => Some(record),
            Kind::Module(_) => Some(record),
            _ if permits.is_some() => Some(record),
            _ => {
                self.count_loss("client_slow");
                record.definitions()
            }
        };
        if let Some(record) = kept {
            let _ = self.stream.send((Ok(record.into()), permits));
        }
    }

    pub fn warn(&mut self, kind: &str, message: impl Into<String>) {
        self.send_warning(Warning::new(kind, message));
    }

    /// Sends a warning, unless the same one has been sent before.
    pub fn send_warning(&mut self, warning: Warning) {
        let messages = self.warned.entry(warning.kind.clone()).or_default();
        if messages.contains(&warning.message) {
            return;
        }
        if messages.len() < MAX_WARNINGS_OF_A_KIND {
            messages.insert(warning.message.clone());
            self.send(Kind::Warning(warning));
        } else {
            self.count_loss("warnings");
        }
    }

    /// Reports a thread for which a perf event could not be opened.
    pub fn report_unsampled_thread(&mut self, error: &std::io::Error) {
        self.count_loss("threads_unsampled");
        self.warn("threads_unsampled", format!("some threads cannot be sampled: {error}"));
    }

    /// Counts one event that was lost. `cause` is its key in the report.
    pub fn count_loss(&mut self, cause: &str) {
        self.count_losses(cause, 1);
    }

    pub fn count_losses(&mut self, cause: &str, count: u64) {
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

    /// Whether the client has gone.
    pub fn is_closed(&self) -> bool {
        self.stream.is_closed()
    }
}

#[cfg(test)]
mod tests {
    use rprofd_proto::v1::{
        Samples,
        samples::{Stack, Thread},
    };

    use super::*;
    use crate::{config::Config, trust::Accounts};

    #[test]
    fn backlogs_share_a_quota_and_definitions_outlast_it() {
        let mut config = Config::default();
        (config.quota.memory_mb, config.quota.recordings) = (8, 1);
        let account = Accounts::new(&config).of(1);
        let [(mut first, unread), (mut second, mut stream)] = [(); 2].map(|()| Sink::new(Arc::clone(&account)));
        let samples = Samples {
            stacks: vec![Stack { id: 1, ..Stack::default() }],
            threads: vec![Thread { stacks: vec![1; 300_000], ..Thread::default() }],
            ..Samples::default()
        };
        first.open_with(Kind::Samples(samples.clone()));
        drop(first);
        second.open_with(Kind::Samples(samples.clone()));
        let mut next = || stream.blocking_next().unwrap().unwrap().kind.unwrap();
        assert!(next() == Kind::Samples(Samples { threads: Vec::new(), ..samples.clone() }));
        drop(unread);
        second.send(Kind::Samples(samples.clone()));
        assert!(next() == Kind::Samples(samples) && second.lost.events["client_slow"] == 1);
    }
}
