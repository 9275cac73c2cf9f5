//! The uprobes that are in place. Each is bound to one process, and the kernel removes it if the daemon dies.

use std::{
    collections::HashMap,
    io,
    os::fd::OwnedFd,
    thread::{self, JoinHandle},
};

use rprofd_code::{Module, Source};

use super::{Group, Site};
use crate::{
    sys::bpf::{Uprobe, attach_uprobes},
    target::Process,
};

/// A group's probes in one module of one process.
pub type Key = (Group, u32, u32);

#[derive(Default)]
pub struct Links {
    open: HashMap<Key, Vec<OwnedFd>>,
    /// Closing a link waits for the kernel's readers, so each is closed on a thread of its own.
    closing: Vec<JoinHandle<()>>,
}

impl Links {
    /// Does nothing if they are in place. Returns the sites that the kernel would not probe.
    pub fn attach(
        &mut self,
        key: Key,
        program: &OwnedFd,
        process: &Process,
        module: &Module,
        sites: &[Site],
    ) -> Vec<(u64, io::Error)> {
        let (Source::File(file), false) = (module.source(), self.open.contains_key(&key)) else { return Vec::new() };
        let attach = |sites: &[Site]| {
            let locate = |site: &Site| {
                let semaphore = site.semaphore.map_or(Some(0), |address| module.file_offset(address))?;
                Some(Uprobe { offset: module.file_offset(site.address)?, semaphore, cookie: site.action.0.into() })
            };
            attach_uprobes(program, file, process.pid, &sites.iter().filter_map(locate).collect::<Vec<_>>())
        };
        let mut refused = Vec::new();
        // One bad site fails them all, so then each is tried alone.
        let links = attach(sites).map(|link| vec![link]).unwrap_or_else(|_| {
            sites
                .chunks(1)
                .filter_map(|site| attach(site).map_err(|error| refused.push((site[0].address, error))).ok())
                .collect()
        });
        // The kernel went by its number, which was still its own if it lives now.
        if !process.is_alive() {
            return Vec::new();
        }
        self.open.insert(key, links);
        refused
    }

    pub fn close(&mut self, unwanted: impl Fn(&Key) -> bool) {
        self.closing.retain(|thread| !thread.is_finished());
        for link in self.open.extract_if(|key, _| unwanted(key)).flat_map(|(_, links)| links) {
            // If no thread can be had, the link is closed right here.
            self.closing.extend(thread::Builder::new().stack_size(64 << 10).spawn(move || drop(link)));
        }
    }
    pub fn await_closing(&mut self) {
        self.closing.drain(..).for_each(|thread| drop(thread.join()));
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        self.close(|_| true);
        self.await_closing();
    }
}
