//! Lets every target go before the daemon stops on SIGTSTP. A tracer that is stopped would freeze its tracees.

use std::{
    io,
    sync::{Arc, Mutex, Weak, atomic::Ordering},
    time::Duration,
};

use nix::sys::signal::{Signal, raise};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{sleep, timeout},
};

use super::{Shared, handle::Command, lock};

const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// The daemon stops after this long even if a target is still traced. The watchdog then deals with that.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

static RECORDINGS: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

pub(super) fn register(shared: &Arc<Shared>) {
    let mut recordings = lock(&RECORDINGS);
    recordings.retain(|recording| recording.strong_count() > 0);
    recordings.push(Arc::downgrade(shared));
}

/// Tells every recording whether the daemon is about to stop, and returns whether any of them still traces a thread.
fn set_suspended(is_suspended: bool) -> bool {
    let mut has_tracees = false;
    for shared in lock(&RECORDINGS).iter().filter_map(Weak::upgrade) {
        shared.is_suspended.store(is_suspended, Ordering::SeqCst);
        shared.handle.send(Command::Wake);
        has_tracees |= shared.heartbeats.any_has_tracees();
    }
    has_tracees
}

/// Installs the handler. Call this inside the runtime.
pub fn release_targets_on_sigtstp() -> io::Result<()> {
    let mut stop_requests = signal(SignalKind::from_raw(libc::SIGTSTP))?;
    let mut continues = signal(SignalKind::from_raw(libc::SIGCONT))?;
    tokio::spawn(async move {
        while stop_requests.recv().await.is_some() {
            // A SIGCONT from before this request says nothing about it.
            let _ = timeout(Duration::ZERO, continues.recv()).await;
            let release = async {
                while set_suspended(true) {
                    sleep(POLL_INTERVAL).await;
                }
            };
            let _ = timeout(RELEASE_TIMEOUT, release).await;
            if timeout(POLL_INTERVAL, continues.recv()).await.is_err() {
                let _ = raise(Signal::SIGSTOP);
            }
            set_suspended(false);
        }
    });
    Ok(())
}
