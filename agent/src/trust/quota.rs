//! What each user may have of the daemon at once. Root has only the daemon's own limits.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{
    config::{Config, Quota},
    error::{Error, Result},
    parser,
};

/// Records that wait for a slow client take no more than this.
const MAX_BACKLOG: u64 = 256 << 20;

/// Something that is counted. A permit gives its part back when it is dropped.
pub struct Allowance {
    what: &'static str,
    limit: usize,
    left: Arc<Semaphore>,
}

impl Allowance {
    fn new(what: &'static str, limit: usize) -> Self {
        Self { what, limit, left: Arc::new(Semaphore::new(limit.min(Semaphore::MAX_PERMITS))) }
    }

    pub fn take(&self, count: usize) -> Result<OwnedSemaphorePermit> {
        let Self { what, limit, left } = self;
        let refusal = |_| {
            Error::Limit(format!(
                "your quota of {limit} {what} at once is used up; the operator sets it in rprofd.toml"
            ))
        };
        Arc::clone(left).try_acquire_many_owned(count.try_into().unwrap_or(u32::MAX)).map_err(refusal)
    }
}

pub struct Account {
    /// Recordings, and other requests while they are at work.
    pub recordings: Allowance,
    pub probes: Allowance,
    pub connections: Allowance,
    /// Backlogs, which can outlive their recordings, and the rings of perf events.
    pub buffers: Allowance,
    /// For each recording.
    pub parser: parser::Limits,
    pub backlog_bytes: usize,
    requests_per_second: u32,
    /// When the requests so far will have been paid for.
    paid_at: Mutex<Instant>,
}

impl Account {
    /// A second's worth may come at once.
    pub fn charge_request(&self) -> Result<()> {
        let (mut paid_at, now, second) =
            (self.paid_at.lock().unwrap_or_else(PoisonError::into_inner), Instant::now(), Duration::from_secs(1));
        let next = second
            .checked_div(self.requests_per_second)
            .map(|cost| now.max(*paid_at) + cost)
            .filter(|&next| next <= now + second);
        let refusal = || {
            Error::Limit(format!("your quota of {} requests a second is used up; slow down", self.requests_per_second))
        };
        next.map(|next| *paid_at = next).ok_or_else(refusal)
    }
}

pub struct Accounts {
    quota: Quota,
    parser: crate::config::Parser,
    by_user: Mutex<HashMap<u32, Arc<Account>>>,
}

impl Accounts {
    pub fn new(config: &Config) -> Self {
        Self { quota: config.quota, parser: config.parser, by_user: Mutex::default() }
    }

    pub fn of(&self, uid: u32) -> Arc<Account> {
        let open = || {
            let (many, share) =
                (usize::MAX, self.quota.memory_mb.saturating_mul(1 << 20) / self.quota.recordings.max(1) as u64);
            let unlimited = Quota {
                recordings: many,
                probes: many,
                memory_mb: 0,
                requests_per_second: u32::MAX,
                connections: many,
            };
            let (quota, share) = if uid == 0 { (unlimited, u64::MAX) } else { (self.quota, share) };
            let backlog = MAX_BACKLOG.min(share / 8);
            Arc::new(Account {
                recordings: Allowance::new("recordings", quota.recordings),
                probes: Allowance::new("probes", quota.probes),
                connections: Allowance::new("connections", quota.connections),
                buffers: Allowance::new("bytes of buffers", (backlog as usize).saturating_mul(quota.recordings)),
                parser: parser::Limits {
                    time: Duration::from_secs_f64(self.parser.seconds),
                    memory_bytes: self.parser.memory_mb.saturating_mul(1 << 20).min(share - backlog),
                },
                backlog_bytes: backlog as usize,
                requests_per_second: quota.requests_per_second,
                paid_at: Mutex::new(Instant::now()),
            })
        };
        Arc::clone(self.by_user.lock().unwrap_or_else(PoisonError::into_inner).entry(uid).or_insert_with(open))
    }
}
