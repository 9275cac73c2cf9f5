//! The uprobes that are in place. Each is bound to one process, and the kernel removes it if the daemon dies.

use std::{
    collections::HashMap,
    io,
    os::fd::OwnedFd,
    thread::{self, JoinHandle},
};

use rprofd_code::Source;
use tokio::sync::OwnedSemaphorePermit;

use super::{Group, Site};
use crate::{
    parser::Module,
    process::Process,
    sys::bpf::{Uprobe, UprobeProgram},
};

/// The most threads that one call of [`Links::close`] starts.
const MAX_CLOSERS: usize = 256;

/// Identifies a group's probes in one module of one process.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub struct LinkKey {
    pub group: Group,
    pub pid: u32,
    pub module: u32,
}

#[derive(Default)]
pub struct Links {
    open: HashMap<LinkKey, (Vec<OwnedFd>, OwnedSemaphorePermit)>,
    /// Closing a link waits for the kernel's readers, so each is closed on a thread of its own.
    closing: Vec<JoinHandle<()>>,
}

impl Links {
    pub fn contains(&self, key: &LinkKey) -> bool {
        self.open.contains_key(key)
    }

    /// Attaches probes, which count against a quota for as long as `permit` lives. Returns the address of each site that
    /// the kernel would not probe, with the reason.
    pub fn attach(
        &mut self,
        (key, permit): (LinkKey, OwnedSemaphorePermit),
        program: &UprobeProgram,
        process: &Process,
        module: &Module,
        sites: &[Site],
    ) -> Vec<(u64, io::Error)> {
        let Source::File(file) = module.source() else { return Vec::new() };
        let attach = |sites: &[Site]| {
            let offsets = module.file_offsets(&sites.iter().map(|site| site.address).collect::<Vec<_>>());
            let locate = |(site, offset): (&Site, Option<u64>)| {
                let semaphore = site.semaphore.map_or(Some(0), |address| module.file_offsets(&[address]).pop()?)?;
                let cookie = u64::from(site.id) << 32 | u64::from(site.action.0);
                Some(Uprobe { offset: offset?, semaphore, cookie })
            };
            let probes: Vec<Uprobe> = sites.iter().zip(offsets).filter_map(locate).collect();
            program.attach(file, process.pid, &probes, sites[0].on_return)
        };
        let (on_return, others): (Vec<Site>, Vec<Site>) = sites.iter().partition(|site| site.on_return);
        let (mut links, mut refused, mut pending) = (Vec::new(), Vec::new(), vec![&others[..], &on_return]);
        while let Some(sites) = pending.pop() {
            match (!sites.is_empty()).then(|| attach(sites)) {
                None => {}
                Some(Ok(more)) => links.extend(more),
                Some(Err(_)) if !process.is_alive() => break,
                Some(Err(error)) if sites.len() == 1 => refused.push((sites[0].address, error)),
                // One bad site fails the whole call, so the bad sites are found by bisection.
                Some(Err(_)) => pending.extend(<[_; 2]>::from(sites.split_at(sites.len() / 2))),
            }
        }
        // The kernel found the process by its id, which meant the right process only if that is still alive.
        if !process.is_alive() {
            return Vec::new();
        }
        self.open.insert(key, (links, permit));
        refused
    }

    pub fn close(&mut self, unwanted: impl Fn(&LinkKey) -> bool) {
        self.closing.retain(|thread| !thread.is_finished());
        let mut links: Vec<OwnedFd> =
            self.open.extract_if(|key, _| unwanted(key)).flat_map(|(_, (links, _))| links).collect();
        let each = links.len().div_ceil(MAX_CLOSERS);
        while !links.is_empty() {
            let part = links.split_off(links.len().saturating_sub(each));
            // If no thread can be had, the links are closed right here.
            self.closing.extend(thread::Builder::new().stack_size(64 << 10).spawn(move || drop(part)));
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
