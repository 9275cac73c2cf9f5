//! Replaces a small ring buffer of events with the largest one as soon as it begins to fill. A thread of its own does
//! that, because the ring fills just when the recording's thread is busy with something else, such as a large module.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread::{self, JoinHandle},
};

use aya::maps::{ArrayOfMaps, Map, MapData, RingBuf};
use aya_obj::generated::bpf_map_type::BPF_MAP_TYPE_RINGBUF;
use nix::{
    errno::Errno,
    sys::{
        epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout},
        eventfd::{EfdFlags, EventFd},
    },
};
use rprofd_shared::event::MAX_RING_BYTES;

use crate::{
    error::{Attempt, Result},
    sys::ring_backlog::RingBacklog,
};

/// The ring is replaced once one part of it in this many is full.
const FULL_PART: usize = 8;
const QUIT_TOKEN: u64 = 1;

type Ring = RingBuf<MapData>;

pub struct RingGrowth {
    /// The larger ring, from when the programs write only to that.
    larger: Arc<Mutex<Option<Ring>>>,
    quit: EventFd,
    thread: Option<JoinHandle<()>>,
}

impl RingGrowth {
    /// Watches `ring`, which has `bytes`. The programs prefer a ring in `slot` to that one.
    pub fn watch(ring: BorrowedFd, bytes: usize, mut slot: ArrayOfMaps<MapData>) -> io::Result<Self> {
        let (backlog, quit) = (RingBacklog::map(ring)?, EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?);
        let wakeups = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        // The programs wake the ring's readers each time that another sixteenth of it has filled.
        wakeups.add(ring, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0))?;
        wakeups.add(quit.as_fd(), EpollEvent::new(EpollFlags::EPOLLIN, QUIT_TOKEN))?;
        let larger = Arc::new(Mutex::new(None));
        let shared = Arc::clone(&larger);
        let watch = move || {
            while backlog.bytes() < bytes / FULL_PART {
                let mut woken = [EpollEvent::empty()];
                if !matches!(wakeups.wait(&mut woken, EpollTimeout::NONE), Ok(_) | Err(Errno::EINTR))
                    || woken[0].data() == QUIT_TOKEN
                {
                    return;
                }
            }
            if let Err(error) = install_larger_ring(&mut slot, &shared) {
                tracing::warn!("{error}");
            }
        };
        Ok(Self { larger, quit, thread: Some(thread::Builder::new().spawn(watch)?) })
    }

    /// The larger ring, if there is one now. The ring is not replaced while the guard is held.
    pub fn larger_ring(&self) -> MutexGuard<'_, Option<Ring>> {
        self.larger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn install_larger_ring(slot: &mut ArrayOfMaps<MapData>, larger: &Mutex<Option<Ring>>) -> Result<()> {
    let action = "enlarge the ring buffer of events";
    let definition = aya_obj::Map::new_from_params(BPF_MAP_TYPE_RINGBUF as u32, 0, 0, MAX_RING_BYTES as u32, 0);
    let map = MapData::create(definition, "LARGER_EVENTS", None).to(action)?;
    let same_map = MapData::from_fd(map.fd().as_fd().try_clone_to_owned().to(action)?).to(action)?;
    let ring = Ring::try_from(Map::RingBuf(map)).to(action)?;
    let mut larger = larger.lock().unwrap_or_else(PoisonError::into_inner);
    // The kernel returns from this only once every program that may have seen the empty slot has finished.
    slot.set(0, &same_map, 0).to(action)?;
    *larger = Some(ring);
    Ok(())
}

impl Drop for RingGrowth {
    fn drop(&mut self) {
        let _ = self.quit.write(1);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
