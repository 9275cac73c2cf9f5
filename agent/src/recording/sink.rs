//! The way out for a recording's records. It never blocks, so a slow client cannot hold a target up.

use std::{
    collections::{BTreeMap, HashSet},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use rprofd_proto::v1::{Lost, Memory, OpenCl, Record, Samples, Trace, Warning, record::Kind};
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
/// It takes up its part of the backlog until it is dropped.
type Waiting = (Item, Option<[OwnedSemaphorePermit; 2]>);

/// The other end of a [`Sink`]. Dropping it ends the recording.
pub struct Outlet {
    first: Option<Item>,
    receiver: UnboundedReceiver<Waiting>,
}

impl Outlet {
    /// Fails if the recording does before it has started.
    pub async fn await_start(&mut self) -> Result<(), Status> {
        self.first = self.next().await.transpose()?.map(Ok);
        Ok(())
    }

    pub fn blocking_next(&mut self) -> Option<Item> {
        self.receiver.blocking_recv().map(|(item, _)| item)
    }
}

impl Stream for Outlet {
    type Item = Item;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Item>> {
        match self.first.take() {
            Some(first) => Poll::Ready(Some(first)),
            None => self.receiver.poll_recv(context).map(|next| next.map(|(item, _)| item)),
        }
    }
}

/// The part of a record that later ones refer to, if it has any.
fn definitions(record: Kind) -> Option<Kind> {
    let kept = match record {
        Kind::Samples(Samples { functions, stacks, .. }) => {
            Kind::Samples(Samples { functions, stacks, ..Samples::default() })
        }
        Kind::Trace(Trace { spans, nodes, .. }) => Kind::Trace(Trace { spans, nodes, ..Trace::default() }),
        Kind::Opencl(OpenCl { options, names, queues, .. }) => {
            Kind::Opencl(OpenCl { options, names, queues, ..OpenCl::default() })
        }
        Kind::Memory(Memory { source, objects, codes, .. }) if objects.len() + codes.len() > 0 => {
            Kind::Memory(Memory { source, objects, codes, ..Memory::default() })
        }
        _ => return None,
    };
    // Two bytes say only which kind it is.
    (kept.encoded_len() > 2).then_some(kept)
}

pub struct Sink {
    stream: UnboundedSender<Waiting>,
    /// The bytes that may still wait for the client.
    room: Arc<Semaphore>,
    account: Arc<Account>,
    /// What was made before the recording had started, which it may yet fail to do.
    early: Option<Vec<Kind>>,
    warned: BTreeMap<String, HashSet<String>>,
    lost: Lost,
    reported: Lost,
}

impl Sink {
    pub fn new(account: Arc<Account>) -> (Self, Outlet) {
        let ((stream, receiver), room) = (unbounded_channel(), Arc::new(Semaphore::new(account.backlog_bytes)));
        let (warned, lost, reported) = Default::default();
        (
            Self { stream, room, account, early: Some(Vec::new()), warned, lost, reported },
            Outlet { first: None, receiver },
        )
    }

    /// Sends how the recording has ended, for which there is always room.
    pub fn last_word(&self) -> impl FnOnce(Item) + use<> {
        let stream = self.stream.clone();
        move |item| drop(stream.send((item, None)))
    }

    /// Sends `first`, then everything that was held back.
    pub fn open_with(&mut self, first: Kind) {
        let early = self.early.take().unwrap_or_default();
        [first].into_iter().chain(early).for_each(|record| self.send(record));
    }

    pub fn send(&mut self, record: Kind) {
        if let Some(early) = &mut self.early {
            return early.push(record);
        }
        let bytes = 2 * record.encoded_len() + size_of::<Waiting>();
        let own = Arc::clone(&self.room).try_acquire_many_owned(bytes as u32).ok();
        let permits = own.and_then(|own| Some([own, self.account.buffers.take(bytes).ok()?]));
        let kept = match record {
            // Later records are of no use without these, and their numbers are bounded.
            Kind::Started(_) | Kind::Lost(_) | Kind::Warning(_) | Kind::Candidate(_) | Kind::Point(_) => Some(record),
            _ if permits.is_some() => Some(record),
            _ => {
                self.lose("client_slow");
                definitions(record)
            }
        };
        if let Some(record) = kept {
            let _ = self.stream.send((Ok(record.into()), permits));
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

#[cfg(test)]
mod tests {
    use rprofd_proto::v1::samples::{Stack, Thread};

    use super::*;
    use crate::{config::Config, trust::Accounts};

    #[test]
    fn backlogs_share_a_quota_and_definitions_outlast_it() {
        let mut config = Config::default();
        (config.quota.memory_mb, config.quota.recordings) = (8, 1);
        let account = Accounts::new(&config).of(1);
        let [(mut first, unread), (mut second, mut outlet)] = [(); 2].map(|()| Sink::new(Arc::clone(&account)));
        let samples = Samples {
            stacks: vec![Stack { id: 1, ..Stack::default() }],
            threads: vec![Thread { stacks: vec![1; 300_000], ..Thread::default() }],
            ..Samples::default()
        };
        first.open_with(Kind::Samples(samples.clone()));
        drop(first);
        second.open_with(Kind::Samples(samples.clone()));
        let mut next = || outlet.blocking_next().unwrap().unwrap().kind.unwrap();
        assert!(next() == Kind::Samples(Samples { threads: Vec::new(), ..samples.clone() }));
        drop(unread);
        second.send(Kind::Samples(samples.clone()));
        assert!(next() == Kind::Samples(samples) && second.lost.events["client_slow"] == 1);
    }
}
