//! Quotas: how much of the daemon's resources each user may have at once. Root is bound only by the daemon's own
//! limits.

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

/// The most bytes of one recording's records that may wait for a slow client.
const MAX_BACKLOG_BYTES: u64 = 256 << 20;

/// A user's quota of one resource.
pub struct Allowance {
    /// The name of the resource, for the message of an error.
    resource: &'static str,
    limit: usize,
    left: Arc<Semaphore>,
}

impl Allowance {
    fn new(resource: &'static str, limit: usize) -> Self {
        Self { resource, limit, left: Arc::new(Semaphore::new(limit.min(Semaphore::MAX_PERMITS))) }
    }

    /// Takes `count` units of the resource, or fails if fewer are left. Dropping the permit gives the units back.
    pub fn take(&self, count: usize) -> Result<OwnedSemaphorePermit> {
        let Self { resource, limit, left } = self;
        let refusal = |_| {
            Error::Limit(format!(
                "your quota of {limit} {resource} at once is used up; the operator sets it in rprofd.toml"
            ))
        };
        Arc::clone(left).try_acquire_many_owned(count.try_into().unwrap_or(u32::MAX)).map_err(refusal)
    }
}

/// The quotas of one user, which all of that user's connections and recordings share.
pub struct Account {
    /// The quota of recordings. Other requests count too, for as long as they have a worker thread.
    pub recordings: Allowance,
    pub probes: Allowance,
    pub connections: Allowance,
    /// The quota of bytes for the ring buffers of perf events, and for records that wait for a slow client. Such
    /// records can outlive their recording.
    pub buffers: Allowance,
    /// The limits of each recording's parser process.
    pub parser_limits: parser::Limits,
    /// The most bytes of records that may wait for a slow client, in each recording.
    pub backlog_bytes: usize,
    requests_per_second: u32,
    /// The state of the rate limit: the time at which the requests so far would end if they came at exactly the allowed
    /// rate.
    rate_limited_until: Mutex<Instant>,
}

impl Account {
    /// Counts one request against the user's rate limit, or fails if that would exceed the limit. A burst of one
    /// second's worth of requests is allowed.
    pub fn charge_request(&self) -> Result<()> {
        const SECOND: Duration = Duration::from_secs(1);
        let mut rate_limited_until = self.rate_limited_until.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        match SECOND.checked_div(self.requests_per_second).map(|interval| now.max(*rate_limited_until) + interval) {
            Some(next) if next <= now + SECOND => {
                *rate_limited_until = next;
                Ok(())
            }
            _ => Err(Error::Limit(format!(
                "your quota of {} requests a second is used up; slow down",
                self.requests_per_second
            ))),
        }
    }
}

/// The account of each user who has connected.
pub struct Accounts {
    quota: Quota,
    parser: crate::config::Parser,
    by_user: Mutex<HashMap<u32, Arc<Account>>>,
}

impl Accounts {
    pub fn new(config: &Config) -> Self {
        Self { quota: config.quota, parser: config.parser, by_user: Mutex::default() }
    }

    /// Returns the account of the user `uid`, which is created on first use.
    pub fn of(&self, uid: u32) -> Arc<Account> {
        let create = || {
            let bytes_per_recording =
                self.quota.memory_mb.saturating_mul(1 << 20) / self.quota.recordings.max(1) as u64;
            let unlimited = Quota {
                recordings: usize::MAX,
                probes: usize::MAX,
                memory_mb: 0,
                requests_per_second: u32::MAX,
                connections: usize::MAX,
            };
            let (quota, bytes_per_recording) =
                if uid == 0 { (unlimited, u64::MAX) } else { (self.quota, bytes_per_recording) };
            let backlog = MAX_BACKLOG_BYTES.min(bytes_per_recording / 8);
            let reply_bytes = self.parser.reply_mb.saturating_mul(1 << 20).min(bytes_per_recording / 8);
            // While a reply is decoded, the daemon holds it in both forms.
            let parser_bytes = bytes_per_recording - backlog - 2 * reply_bytes;
            Arc::new(Account {
                recordings: Allowance::new("recordings", quota.recordings),
                probes: Allowance::new("probes", quota.probes),
                connections: Allowance::new("connections", quota.connections),
                buffers: Allowance::new("bytes of buffers", (backlog as usize).saturating_mul(quota.recordings)),
                parser_limits: parser::Limits {
                    time: Duration::from_secs_f64(self.parser.seconds),
                    memory_bytes: self.parser.memory_mb.saturating_mul(1 << 20).min(parser_bytes),
                    reply_bytes: reply_bytes as usize,
                },
                backlog_bytes: backlog as usize,
                requests_per_second: quota.requests_per_second,
                rate_limited_until: Mutex::new(Instant::now()),
            })
        };
        Arc::clone(self.by_user.lock().unwrap_or_else(PoisonError::into_inner).entry(uid).or_insert_with(create))
    }
}
