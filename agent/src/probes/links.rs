//! The uprobes that are in place. Each is bound to one process, and the kernel removes it if the daemon dies.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    os::fd::OwnedFd,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
};

use tokio::sync::OwnedSemaphorePermit;

use super::Group;

/// The most threads that are started to close the links of one process at once.
const MAX_CLOSERS: usize = 256;
const CLOSER_STACK_BYTES: usize = 64 << 10;

/// Identifies a group's probes in one module of one process.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub struct LinkKey {
    pub group: Group,
    pub pid: u32,
    pub module: u32,
}

#[derive(Default)]
struct OpenLinks {
    links: Vec<OwnedFd>,
    /// The probes count against a quota for as long as these live.
    permits: Vec<OwnedSemaphorePermit>,
    /// How many of the group's sites, counted from the first, have been attached or refused.
    sites_done: usize,
}

#[derive(Default)]
struct State {
    open: HashMap<LinkKey, OpenLinks>,
    revoked: HashSet<u32>,
    are_all_revoked: bool,
    /// The process of each [`Operation`] that is under way, by the operation's serial number.
    operations: BTreeMap<u64, u32>,
    last_serial: u64,
}

impl State {
    fn is_revoked(&self, pid: u32) -> bool {
        self.are_all_revoked || self.revoked.contains(&pid)
    }
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    operation_ended: Condvar,
}

/// Stands for links that are being created or closed, and so may be in a process without being listed as open.
struct Operation {
    shared: Arc<Shared>,
    serial: u64,
}

impl Drop for Operation {
    fn drop(&mut self) {
        self.shared.lock().operations.remove(&self.serial);
        self.shared.operation_ended.notify_all();
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn begin_operation(self: &Arc<Self>, state: &mut State, pid: u32) -> Operation {
        state.last_serial += 1;
        state.operations.insert(state.last_serial, pid);
        Operation { shared: Arc::clone(self), serial: state.last_serial }
    }

    /// Starts to close links. Closing one waits for the kernel's readers, so they are closed on many threads.
    fn close(self: &Arc<Self>, is_unwanted: impl Fn(&LinkKey) -> bool) {
        let mut state = self.lock();
        let mut by_pid: HashMap<u32, Vec<OwnedFd>> = HashMap::new();
        for (key, open) in state.open.extract_if(|key, _| is_unwanted(key)) {
            by_pid.entry(key.pid).or_default().extend(open.links);
        }
        let links_per_thread = by_pid.values().map(Vec::len).sum::<usize>().div_ceil(MAX_CLOSERS);
        let mut parts = Vec::new();
        for (pid, mut links) in by_pid {
            while !links.is_empty() {
                let part = links.split_off(links.len().saturating_sub(links_per_thread));
                // The fields of a tuple are dropped in order, so the operation outlasts the links.
                parts.push((part, self.begin_operation(&mut state, pid)));
            }
        }
        drop(state);
        for part in parts {
            // If no thread can be had, the links are closed right here.
            let _ = thread::Builder::new().stack_size(CLOSER_STACK_BYTES).spawn(move || drop(part));
        }
    }

    /// Waits for the operations that are now under way in the processes that `is_wanted`.
    fn await_operations(&self, is_wanted: impl Fn(u32) -> bool) {
        let state = self.lock();
        let last_serial = state.last_serial;
        let is_busy = |state: &mut State| state.operations.range(..=last_serial).any(|(_, &pid)| is_wanted(pid));
        drop(self.operation_ended.wait_while(state, is_busy));
    }
}

/// Takes a recording's probes out of processes, from any thread. It never waits for the parser.
#[derive(Clone)]
pub struct Revoker(Arc<Shared>);

impl Revoker {
    /// Blocks until the process has no probe left. It gets none again until [`super::Probes::forget_process`].
    pub fn revoke(&self, pid: u32) {
        self.0.lock().revoked.insert(pid);
        self.0.close(|key| key.pid == pid);
        self.0.await_operations(|other| other == pid);
    }

    /// Blocks until no process has a probe left. None gets one again.
    pub fn revoke_all(&self) {
        self.0.lock().are_all_revoked = true;
        self.0.close(|_| true);
        self.0.await_operations(|_| true);
    }
}

#[derive(Default)]
pub struct Links(Arc<Shared>);

impl Links {
    pub fn revoker(&self) -> Revoker {
        Revoker(Arc::clone(&self.0))
    }

    /// How many of the `total` sites of `key` have yet to be attached. A process that is revoked lacks none.
    pub fn sites_missing(&self, key: &LinkKey, total: usize) -> usize {
        let state = self.0.lock();
        if state.is_revoked(key.pid) {
            return 0;
        }
        total.saturating_sub(state.open.get(key).map_or(0, |open| open.sites_done))
    }

    /// Keeps the links that `create` makes for the next `site_count` sites of `key`, unless the process is revoked.
    /// A [`Revoker`] may have to wait for `create`, which therefore must not use the parser.
    pub fn extend(
        &self,
        key: LinkKey,
        site_count: usize,
        permit: OwnedSemaphorePermit,
        create: impl FnOnce() -> Vec<OwnedFd>,
    ) {
        let mut state = self.0.lock();
        if state.is_revoked(key.pid) {
            return;
        }
        let operation = self.0.begin_operation(&mut state, key.pid);
        drop(state);
        let links = create();
        let mut state = self.0.lock();
        if state.is_revoked(key.pid) {
            drop(state);
            drop(links);
        } else {
            let open = state.open.entry(key).or_default();
            open.links.extend(links);
            open.permits.push(permit);
            open.sites_done += site_count;
            drop(state);
        }
        drop(operation);
    }

    /// Starts to close links, and does not wait for that.
    pub fn close(&self, is_unwanted: impl Fn(&LinkKey) -> bool) {
        self.0.close(is_unwanted);
    }

    /// Closes the links of a process, and ends its revocation.
    pub fn forget_process(&self, pid: u32) {
        self.close(|key| key.pid == pid);
        self.0.lock().revoked.remove(&pid);
    }

    pub fn await_closing(&self) {
        self.0.await_operations(|_| true);
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        self.revoker().revoke_all();
    }
}

#[cfg(test)]
mod tests {
    use std::{io::Read, os::unix::net::UnixStream, sync::mpsc};

    use tokio::sync::Semaphore;

    use super::*;

    const KEY: LinkKey = LinkKey { group: Group(1), pid: 7, module: 1 };

    fn permit() -> OwnedSemaphorePermit {
        Arc::new(Semaphore::new(1)).try_acquire_owned().unwrap()
    }

    /// A descriptor that stands for a link, and a function that tells whether it has been closed.
    fn fake_link() -> (OwnedFd, impl Fn() -> bool) {
        let (link, peer) = UnixStream::pair().unwrap();
        peer.set_nonblocking(true).unwrap();
        (link.into(), move || (&peer).read(&mut [0]).is_ok())
    }

    #[test]
    fn a_revoked_process_gets_no_probe_until_it_is_forgotten() {
        let (links, (link, is_closed)) = (Links::default(), fake_link());
        links.extend(KEY, 1, permit(), || vec![link]);
        links.revoker().revoke(KEY.pid + 1);
        assert!(!is_closed());
        links.revoker().revoke(KEY.pid);
        assert!(is_closed());
        links.extend(KEY, 1, permit(), || panic!("a probe was attached"));
        assert_eq!(links.sites_missing(&KEY, 1), 0);
        links.forget_process(KEY.pid);
        assert_eq!(links.sites_missing(&KEY, 1), 1);
    }

    #[test]
    fn revoking_waits_for_an_attach_in_flight() {
        let (links, (link, is_closed)) = (Links::default(), fake_link());
        let (revoker, (began, has_begun)) = (links.revoker(), mpsc::channel());
        let revoking = thread::spawn(move || {
            has_begun.recv().unwrap();
            revoker.revoke(KEY.pid);
            is_closed()
        });
        links.extend(KEY, 1, permit(), || {
            began.send(()).unwrap();
            while links.sites_missing(&KEY, 1) != 0 {
                thread::yield_now();
            }
            vec![link]
        });
        assert!(revoking.join().unwrap());
    }
}
